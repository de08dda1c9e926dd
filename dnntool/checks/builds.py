"""Tells which of several builds of a library have a fault."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dnntool.runtime import Engine


def build_names(engines: Sequence[Engine]) -> list[str]:
    """Return a name for each engine: its version, and its position too if two have the same."""
    banners = [engine.banner for engine in engines]
    return [
        f"{banner} (#{number})" if banners.count(banner) > 1 else banner
        for number, banner in enumerate(banners, start=1)
    ]
