"""A problem while it is read from a benchdnn command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from string import ascii_lowercase
from typing import Any

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.memory import MemoryDesc
from dnntool.model.shape import Dims, Shape

Descs = list[tuple[str, MemoryDesc]]  # under the names that a log gives them


class NotRead(NotationError):
    """A benchdnn problem is malformed, or asks for what dnntool does not model."""


@dataclass
class Draft:
    """What the descriptor and the options have said so far. Tensors go by their role."""

    kind: str
    given: Mapping[str, str]  # the options as they were written
    prop: str = "undef"
    shape: Shape = field(default_factory=lambda: Shape(""))
    rank: int = 0  # of the source
    has_groups: bool = False
    types: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    strides: dict[str, Dims] = field(default_factory=dict)
    aux: dict[str, str] = field(default_factory=dict)
    attrs: dict[str, Any] = field(default_factory=dict)  # fields of Attributes
    details: dict[str, dict[str, Any]] = field(default_factory=dict)  # more fields of a MemoryDesc

    @property
    def is_forward(self) -> bool:
        return not self.prop.startswith("backward")

    def desc(self, role: str, rank: int | None = None) -> MemoryDesc:
        """Return a tensor's descriptor without dimensions, which the problem fills in."""
        tag = full_tag(self.tags.get(role, "any"), self.rank if rank is None else rank)
        return MemoryDesc((), self.types[role], tag, **self.details.get(role, {}))

    def following(self, role: str, leader: str) -> MemoryDesc:
        """Return a tensor that is asked for as `any`, and so takes the layout of `leader`."""
        desc = MemoryDesc((), self.types[role], self.desc(leader).tag)
        return desc if desc.is_any else desc.but(props="a")

    def data_descs(self) -> Descs:
        """Return the descriptors of a kind that logs `data` and `diff`."""
        descs = [("data", self.desc("data"))]
        if not self.is_forward:
            descs.append(("diff", self.following("data", "data")))
        return descs

    def source_descs(self) -> Descs:
        count = sum(role.startswith("src") for role in self.types)
        return [*(("src", self.desc(f"src{n}")) for n in range(count)), ("dst", self.desc("dst"))]


@lru_cache(maxsize=1024)
def full_tag(text: str, rank: int) -> str:
    """Turn `axb`, `nhwc` or `aBx16b` into the tag for `rank` dimensions."""
    if text in ("any", "undef"):
        return "any"
    tag = layout.from_name(text)
    if "x" in tag:  # x stands for the dimensions after the last one that is named
        letters = ascii_lowercase[:12]
        start = max([1, *(letters.index(letter) for letter in tag if letter in letters)]) + 1
        tag = tag.replace("x", letters[start:rank], 1)
        tag = re.sub(rf"[0-9]*[{letters[rank:]}#]", "", tag, flags=re.IGNORECASE)
    if layout.rank_of(tag) != rank:
        raise NotRead(f"{text[:40]} is not a tag for {rank} dimensions")
    return tag


def number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise NotRead(f"{text[:40]!r} is not a number") from None


def whole(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,18}", text):
        raise NotRead(f"{text[:40]!r} is not a whole number")
    return int(text)


def truth(text: str) -> bool:
    if text.lower() not in ("true", "1", "false", "0"):
        raise NotRead(f"{text[:40]!r} is neither true nor false")
    return text.lower() in ("true", "1")
