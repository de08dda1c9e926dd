"""In-order streams."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Executor
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dnntool.runtime.call import Call
    from dnntool.runtime.engine import Engine


class Stream:
    """Runs primitives in the order given. On the host each is done when execute returns."""

    is_asynchronous = False

    def __init__(self, engine: Engine, pool: Executor | None = None) -> None:
        self.engine = engine
        self.pool = pool  # the user's threads, for `Call.parallel`
        self.before_execute: list[Callable[[Call], object]] = []
        self.after_execute: list[Callable[[Call], object]] = []  # called after errors too

    def wait(self) -> None:
        """Return when everything submitted has finished."""
