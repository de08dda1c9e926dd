"""The thread-safe LRU cache behind primitives and kernels."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Generic, TypeVar

from dnntool.runtime.errors import InvalidArguments

if TYPE_CHECKING:
    from dnntool.runtime.implementation import Implementation

T = TypeVar("T")

DEFAULT_CAPACITY = 1024


def setting(name: str) -> str | None:
    """One of oneDNN's environment variables, under its current or its former prefix."""
    return os.environ.get(f"ONEDNN_{name}") or os.environ.get(f"DNNL_{name}")


class Cache(Generic[T]):
    """Threads that ask for one key at once wait for a single build. Failures are not kept."""

    def __init__(self) -> None:
        text = (setting("PRIMITIVE_CACHE_CAPACITY") or "").strip()
        self._capacity = int(text) if text.isdecimal() else DEFAULT_CAPACITY
        self._entries: OrderedDict[Hashable, T] = OrderedDict()
        self._building: dict[Hashable, Future[None]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def capacity(self) -> int:
        """0 turns the cache off."""
        return self._capacity

    @capacity.setter
    def capacity(self, entries: int) -> None:
        if entries < 0:
            raise InvalidArguments(f"a cache cannot have a capacity of {entries}")
        with self._lock:
            self._capacity = entries
            self._evict()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def peek(self, key: Hashable) -> T | None:
        with self._lock:
            return self._entries.get(key)

    def get(self, key: Hashable, build: Callable[[], T]) -> tuple[T, bool]:
        """The value, and whether it was there already."""
        if not self._capacity:
            return build(), False
        while True:
            with self._lock:
                if key in self._entries:
                    self._entries.move_to_end(key)
                    return self._entries[key], True
                if (other := self._building.get(key)) is None:
                    mine = self._building[key] = Future()
                    break
            other.result()
        try:
            value = build()
            with self._lock:
                self._entries[key] = value
                self._evict()
            return value, False
        finally:
            with self._lock:
                del self._building[key]
            mine.set_result(None)

    def _evict(self) -> None:
        while len(self._entries) > self._capacity:
            self._entries.popitem(last=False)


primitive_cache: Cache[Implementation] = Cache()
