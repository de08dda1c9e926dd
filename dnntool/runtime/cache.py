"""The thread-safe LRU cache behind primitives and kernels."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.settings import number_setting

T = TypeVar("T")

DEFAULT_CAPACITY = 1024


class Cache(Generic[T]):
    """An LRU cache. Threads that ask for one key share one build; failures are not cached."""

    def __init__(self) -> None:
        self._capacity: int | None = None  # as in oneDNN, the variable is read on first use
        self._entries: OrderedDict[object, T] = OrderedDict()
        self._building: dict[object, Future[None]] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def capacity(self) -> int:
        """The most entries that are kept. A capacity of 0 turns the cache off."""
        if self._capacity is None:
            self._capacity = number_setting("PRIMITIVE_CACHE_CAPACITY", DEFAULT_CAPACITY)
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

    def peek(self, key: object) -> T | None:
        with self._lock:
            return self._entries.get(key)

    def get(self, key: object, build: Callable[[], T]) -> tuple[T, bool]:
        """Returns the value, built if need be, and whether it was already cached."""
        if not self.capacity:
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
        while len(self._entries) > self.capacity:
            self._entries.popitem(last=False)
