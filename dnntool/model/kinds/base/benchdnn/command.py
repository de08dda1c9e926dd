"""A benchdnn command while it is written from a problem."""

from dataclasses import dataclass, field

from dnntool.errors import DnntoolError
from dnntool.model.kinds.base.assembly import number_text
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem
from dnntool.model.shape import format_dims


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
        if values.count("") < len(values):
            self.words.append(f"--{option}=" + ":".join(map(spelled, values)))

    def aux(self, key: str) -> str:
        return dict(self.problem.aux).get(key, "")

    def logged(self, *names: str) -> MemoryDesc | None:
        """Return the first descriptor that the line has under one of `names`."""
        present = {name: desc for name, desc in self.problem.descs if not desc.is_absent}
        return next((present[name] for name in names if name in present), None)

    def tensor(self, role: str) -> MemoryDesc:
        """Return an argument or its gradient. The role `data` is the first logged tensor."""
        if role == "dst" and (fused := self.logged("src_fused")):
            return fused  # what a depthwise post-op reads
        if role != "data":
            return self.problem.tensor(role)
        slots = [arg for arg in self.problem.arguments.values() if arg.slot is not None]
        if not slots:
            raise NoReproducer("the line describes no tensor")
        return min(slots, key=lambda arg: arg.slot or 0).desc

    def sources(self) -> list[MemoryDesc]:
        arguments = self.problem.arguments
        if sources := [arg.desc for name, arg in arguments.items() if name.startswith("src")]:
            return sources
        raise NoReproducer("the line describes no source")

    def tag(self, desc: MemoryDesc) -> str:
        """Return the tag that the program asked for, which may be `any`."""
        return "any" if desc.was_any else self.definite_tag(desc, default="any")

    def definite_tag(self, *descs: MemoryDesc, default: str = "abx") -> str:
        """Return the first tag that is not `any`: benchdnn needs one for the forward source."""
        for desc in descs:
            if not desc.is_any:
                if desc.strides and not desc.was_any:
                    self.notes.append("benchdnn cannot take these strides: dense tensors are used")
                return desc.tag
        return default


def strides_of(desc: MemoryDesc) -> str:
    """Return the strides if the program chose them and the layout has no blocks, else ''."""
    return format_dims(desc.strides) if desc.tag.islower() and not desc.was_any else ""


def spelled(value: object) -> str:
    # To benchdnn the + of 1e+06 would end a list item.
    return number_text(value).replace("e+", "e") if isinstance(value, float) else str(value)
