"""Shows the calls of a model that do not go through `model(...)`, such as `model.generate(...)`."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

Around = Callable[[Any, str, Callable[[], Any], tuple[Any, ...], dict[str, Any]], Any]


class Methods:
    """Wraps methods in their classes. `around(model, name, run, args, kwargs)` makes each call."""

    def __init__(self, around: Around) -> None:
        self._around = around
        self._wrapped: dict[tuple[type, str], tuple[Any, Any]] = {}

    def watch_generate(self, parent: Any, name: str, child: Any) -> None:
        """Wraps `generate` while a model is being put together."""
        self._wrap(type(parent), "generate")

    def watch_callers(self) -> None:
        """Wraps the `forward` or `generate` that the script called directly to get here."""
        frame: Any = sys._getframe()
        while frame := frame.f_back:
            if frame.f_code.co_name in ("forward", "generate"):
                owner = frame.f_locals.get("self")
                if isinstance(owner, torch.nn.Module):
                    self._wrap(type(owner), frame.f_code.co_name)

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        """Restores the classes for a while, so that a copy of one has no wrapper."""
        for (owner, name), (original, _) in self._wrapped.items():
            setattr(owner, name, original)
        try:
            yield
        finally:
            for (owner, name), (_, wrapper) in self._wrapped.items():
                setattr(owner, name, wrapper)

    def _wrap(self, kind: type, name: str) -> None:
        owner = next((each for each in kind.__mro__ if name in vars(each)), None)
        if owner is None or (owner, name) in self._wrapped:
            return
        original, around = vars(owner)[name], self._around
        if not inspect.isfunction(original) or inspect.isgeneratorfunction(
            inspect.unwrap(original)
        ):
            return

        @functools.wraps(original)
        def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                return original(model, *args, **kwargs)
            return around(model, name, lambda: original(model, *args, **kwargs), args, kwargs)

        self._wrapped[owner, name] = original, wrapper
        setattr(owner, name, wrapper)
