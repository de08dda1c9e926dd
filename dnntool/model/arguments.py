"""The tensors that a primitive reads and writes."""

from dataclasses import dataclass
from typing import Literal

from dnntool.model.memory import MemoryDesc

Role = Literal["in", "out", "inout"]


@dataclass(frozen=True)
class Argument:
    name: str
    desc: MemoryDesc
    role: Role  # inout: a destination under a sum post-op
    slot: int | None = None  # the entry of `Problem.descs` that sets its type and layout

    @property
    def is_read(self) -> bool:
        return self.role != "out"

    @property
    def is_written(self) -> bool:
        return self.role != "in"


def quantized_argument(logged: str, names: dict[str, Argument]) -> str:
    """Return the argument that an attribute's `src0`, `wei` or `msrc1` refers to."""
    name = {"wei": "weights", "src": "src0"}.get(logged, logged.removeprefix("m"))
    return "src" if name == "src0" and name not in names else name
