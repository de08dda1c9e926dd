"""Helpers with which each kind writes the options of its benchdnn driver."""

from dataclasses import dataclass, field

from dnntool.errors import DnntoolError
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import Shape, format_dims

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
class Command:
    """The options of one benchdnn command under construction, and notes on what differs."""

    problem: Problem
    notes: list[str]
    words: list[str] = field(default_factory=list)

    def add(self, option: str, *values: object) -> None:
        """Add `--option=a:b`, unless every value is empty."""
        if any(value != "" for value in values):
            self.words.append(f"--{option}=" + ":".join(map(spelled, values)))

    def aux(self, key: str) -> str:
        return dict(self.problem.aux).get(key, "")

    def direction(self, option: str = "dir") -> None:
        if self.problem.prop not in _DIRECTIONS:
            raise NoReproducer(f"the direction {self.problem.prop[:40]} is not understood")
        self.add(option, _DIRECTIONS[self.problem.prop])

    def algorithm(self) -> None:
        self.add("alg", self.problem.short_alg)

    def tag(self, desc: MemoryDesc) -> str:
        """Return the tag that the program asked for, which may be `any`."""
        return "any" if desc.was_any else self.chosen_tag(desc)

    def chosen_tag(self, desc: MemoryDesc) -> str:
        if desc.strides and not desc.was_any:
            self.notes.append("benchdnn cannot take these strides: dense tensors are used")
        return desc.tag

    def layouts(self, **by_option: MemoryDesc) -> None:
        """Add either a tag or strides for each tensor."""
        for option, desc in by_option.items():
            if not strides_of(desc):
                self.add(option, self.tag(desc))
        self.add("strides", *map(strides_of, by_option.values()))

    def definite_tag(self, *descs: MemoryDesc) -> str:
        """Return the first tag that is not `any`: benchdnn needs one for the forward source."""
        return next((self.chosen_tag(desc) for desc in descs if not desc.is_any), "abx")

    def tensors(self, *names: str) -> list[MemoryDesc]:
        return [self.problem.tensor(name) for name in names]

    def sources(self) -> list[MemoryDesc]:
        return [arg.desc for name, arg in self.problem.arguments.items() if name.startswith("src")]

    def one_tensor(self, *, takes_strides: bool = False) -> MemoryDesc:
        """Add the direction, and the type and layout of the first logged tensor for all."""
        slots = [arg for arg in self.problem.arguments.values() if arg.slot is not None]
        if not slots:
            raise NoReproducer("the line describes no tensor")
        desc = min(slots, key=lambda arg: arg.slot or 0).desc
        self.direction()
        self.add("dt", desc.dtype)
        if takes_strides and strides_of(desc):
            self.add("strides", strides_of(desc), strides_of(desc))
        else:
            self.add("tag", self.definite_tag(desc))
        return desc

    def source_and_destination(self) -> tuple[MemoryDesc, MemoryDesc]:
        src, dst = self.problem.tensor("src"), self.problem.tensor("dst")
        self.add("sdt", src.dtype)
        self.add("ddt", dst.dtype)
        self.add("stag", self.definite_tag(src, dst))
        self.add("dtag", self.tag(dst))
        return src, dst

    def many_sources(self, *, one_type: bool) -> list[MemoryDesc]:
        sources, dst = self.sources(), self.problem.tensor("dst")
        if not sources:
            raise NoReproducer("the line describes no source")
        self.add("sdt", *(desc.dtype for desc in (sources[:1] if one_type else sources)))
        self.add("ddt", dst.dtype)
        self.add("stag", *map(self.definite_tag, sources))
        self.add("dtag", self.tag(dst))
        return sources

    def windows(self, head: str) -> str:
        """Return the logged shape, without the height of 1 that old versions add to 1-D data."""
        shape, rank = self.problem.shape, len(self.problem.tensor("src").dims) - 2
        if rank == len(shape.axes):
            return shape.text
        return Shape.of_windows(head, shape.axes[-rank:]).text

    def dims(self, *descs: MemoryDesc) -> str:
        return Shape.of_tensors(*(desc.dims for desc in descs)).text

    def named_dims(self, desc: MemoryDesc, prefix: str = "", suffix: str = "") -> str:
        if not 2 <= len(desc.dims) <= 5:
            raise NoReproducer("this benchdnn driver takes 2 to 5 dimensions")
        return Shape.of_data(desc.dims, prefix, suffix).text


def strides_of(desc: MemoryDesc) -> str:
    """Return the strides if the program chose them and the layout has no blocks, else ''."""
    return format_dims(desc.strides) if desc.tag.islower() and not desc.was_any else ""


def spelled(value: object) -> str:
    # To benchdnn the + of 1e+06 would end a list item.
    return f"{value:g}".replace("e+", "e") if isinstance(value, float) else str(value)
