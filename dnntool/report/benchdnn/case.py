"""One benchdnn case under construction."""

from dataclasses import dataclass, field

from dnntool.errors import DnntoolError
from dnntool.model import MemoryDesc, Problem
from dnntool.model.shape import format_dims

_DIRECTIONS = {
    "forward_training": "FWD_D",
    "forward_inference": "FWD_I",
    "forward_scoring": "FWD_I",
    "backward_data": "BWD_D",
    "backward_weights": "BWD_W",
    "backward": "BWD_DW",
}


class NoReproducer(DnntoolError):
    """benchdnn cannot run this line. The message says why."""


@dataclass
class Case:
    problem: Problem
    notes: list[str]
    words: list[str] = field(default_factory=list)

    def add(self, option: str, *values: object) -> None:
        """`--option=a:b`, unless every value is empty."""
        if any(value != "" for value in values):
            self.words.append(f"--{option}=" + ":".join(map(spelled, values)))

    def aux(self, key: str) -> str:
        return dict(self.problem.aux).get(key, "")

    def direction(self, option: str = "dir") -> None:
        if self.problem.prop not in _DIRECTIONS:
            raise NoReproducer(f"the direction {self.problem.prop[:40]} is not understood")
        self.add(option, _DIRECTIONS[self.problem.prop])

    def algorithm(self) -> None:
        self.add("alg", self.problem.alg.removeprefix(f"{self.problem.kind}_"))

    def tensor(self, name: str) -> MemoryDesc:
        """An argument, or its gradient where the pass has only that."""
        return self.problem[name if name in self.problem.arguments else f"diff_{name}"]

    def tag(self, desc: MemoryDesc) -> str:
        """What the program asked for."""
        return "any" if desc.was_any else self.chosen_tag(desc)

    def chosen_tag(self, desc: MemoryDesc) -> str:
        if desc.strides and not desc.was_any:
            self.notes.append("benchdnn cannot take these strides: dense tensors are used")
        return desc.tag

    def layouts(self, **by_option: MemoryDesc) -> None:
        """For drivers that take either a tag or strides for each tensor."""
        for option, desc in by_option.items():
            if not strides_of(desc):
                self.add(option, self.tag(desc))
        self.add("strides", *map(strides_of, by_option.values()))


def strides_of(desc: MemoryDesc) -> str:
    """Empty unless the program chose them and they describe the layout without blocks."""
    return format_dims(desc.strides) if desc.tag.islower() and not desc.was_any else ""


def spelled(value: object) -> str:
    # To benchdnn the + of 1e+06 would end a list item.
    return f"{value:g}".replace("e+", "e") if isinstance(value, float) else str(value)
