"""Format tags: `aBcd16b`, and their familiar names such as `nChw16c`."""

from __future__ import annotations

import re
from functools import lru_cache
from string import ascii_lowercase
from typing import NamedTuple

from dnntool.errors import NotationError

_TAG = re.compile(r"([a-zA-Z]{1,12})((?:[1-9]\d{0,5}[a-z]){0,12})", re.ASCII)
_FAMILIES = (ascii_lowercase[:12], "ncdhw", "goidhw", "x", "tnc", "ldigo", "ldsnc")


class Blocking(NamedTuple):
    order: tuple[int, ...]  # dimensions, outermost first
    blocks: tuple[tuple[int, int], ...]  # (dimension, size), outermost first


def plain(rank: int) -> str:
    return ascii_lowercase[:rank]


def channels_last(rank: int) -> str:
    return f"a{plain(rank)[2:]}b" if rank > 2 else plain(rank)


@lru_cache(maxsize=4096)
def blocking(tag: str) -> Blocking:
    found = _TAG.fullmatch(tag)
    if not found or "".join(sorted(found[1].lower())) != plain(len(found[1])):
        raise NotationError(f"{tag[:80]!r} is not a format tag such as abcd or aBcd16b")
    blocks = re.findall(r"(\d+)([a-z])", found[2])
    if {letter.upper() for _, letter in blocks} != set(filter(str.isupper, found[1])):
        raise NotationError(f"in format tag {tag!r} the capitals and the blocks do not match")
    return Blocking(
        tuple(ascii_lowercase.index(letter) for letter in found[1].lower()),
        tuple((ascii_lowercase.index(letter), int(size)) for size, letter in blocks),
    )


def rank_of(tag: str) -> int | None:
    """Return a tag's number of dimensions, or None for `any`, `*` and other text."""
    try:
        return len(blocking(tag).order)
    except NotationError:
        return None


def _rename(tag: str, old: str, new: str) -> str:
    return tag.translate(str.maketrans(old + old.upper(), new + new.upper()))


@lru_cache(maxsize=4096)
def from_name(name: str) -> str:
    """Turn a name such as `nhwc` into its tag, `acdb`. Other text is returned unchanged."""
    found = _TAG.fullmatch(name)
    if found and rank_of(name) is None:
        used = set(found[1].lower())
        for family in _FAMILIES[1:]:
            letters = "".join(letter for letter in family if letter in used)
            if len(letters) == len(found[1]):
                tag = _rename(name, letters, plain(len(letters)))
                return tag if rank_of(tag) else name
    return name


def familiar_name(tag: str, *, weights: bool = False, grouped: bool = False) -> str:
    """Turn `acdb` into `nhwc`, or `ohwi` for weights. A rank with no such name keeps its tag."""
    rank = rank_of(tag)
    lead = ("goi" if grouped else "oi") if weights else "nc"
    if rank is None or not 0 <= rank - len(lead) <= 3:
        return tag
    return _rename(tag, plain(rank), lead + "dhw"[3 - (rank - len(lead)) :])
