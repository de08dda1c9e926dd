"""Named regions of a program. They go into the log as lines of dnntool's own.

`run --modules` loads this into the user's Python, so it needs only the standard library.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import ContextDecorator, contextmanager
from typing import Any, NamedTuple, Protocol

from dnntool.capture import own_lines
from dnntool.capture.clock import now
from dnntool.capture.usage import Usage, usage, write_step
from dnntool.trace.formats.own_writer import span_line


class ScopeKind(NamedTuple):
    """The kind of step that a named scope is, for the sampler."""

    name: str


class StepSampler(Protocol):
    def begin(self, kind: Hashable) -> None: ...

    def end(self, kind: Hashable) -> None: ...


class _Open(NamedTuple):
    owner: object
    name: str
    prefix: str  # of the modules inside it
    start: float
    used: Usage | None = None  # set if the scope may be a step


class _OpenScopes(threading.local):
    def __init__(self) -> None:
        self.scopes: list[_Open] = []  # innermost last
        self.inherited = 0  # how many of them were open at a fork, and may never end here
        self.has_named_layers = False


_opened = _OpenScopes()
_recordings = 0
_samplers: list[StepSampler] = []  # of nested recordings; the last one counts


def is_recording() -> bool:
    """Returns whether scopes are written: in `profile`, or while oneDNN logs timestamps."""
    return bool(_recordings) or all(
        os.environ.get(name, "") not in ("", "0", "none")
        for name in ("ONEDNN_VERBOSE", "ONEDNN_VERBOSE_TIMESTAMP")
    )


@contextmanager
def recording() -> Iterator[None]:
    global _recordings
    _recordings += 1
    depth = len(_opened.scopes)
    try:
        yield
    finally:
        if len(_opened.scopes) > depth:  # left open by Ctrl-C
            end(_opened.scopes[depth].owner)
        own_lines.flush()
        _recordings -= 1


@contextmanager
def sampled_by(sampler: StepSampler) -> Iterator[None]:
    """Tells `sampler` of each named scope that may be a step."""
    _samplers.append(sampler)
    try:
        yield
    finally:
        _samplers.remove(sampler)


def prefix() -> str:
    """Returns the prefix that this thread's open scopes put before the names of modules."""
    return _opened.scopes[-1].prefix if _opened.scopes else ""


def has_named_layers() -> bool:
    """Returns whether a scope was named inside a module. Its name then needs the module's."""
    return _opened.has_named_layers


def begin(owner: object, name: str) -> None:
    """Opens a module's scope. Unlike a named scope, it adds no prefix to the scopes inside it."""
    outer = prefix()
    _opened.scopes.append(_Open(owner, outer + name, outer, now()))


def end(owner: object) -> None:
    """Ends the scope that `owner` opened, and any inside it that were left open."""
    scopes = _opened.scopes
    if not (scopes and (scopes[-1].owner is owner or any(s.owner is owner for s in scopes))):
        return
    while True:
        ended = scopes.pop()
        used = ended.used and usage()
        stop = used.time if used else now()
        own_lines.add(span_line("scope", own_lines.this_thread(), ended.name, ended.start, stop))
        if ended.used and used:
            write_step("scope", ended.name, ended.used, used)
            for sampler in _samplers[-1:]:
                sampler.end(ScopeKind(ended.name))
        if ended.owner is owner:
            break
    if len(scopes) <= _opened.inherited and ended.used:
        own_lines.secure()


class scope(ContextDecorator):
    """Names the calls of a `with` block or a function. Nested names are joined by dots.

    Outside a model, each time that it is entered counts as a step.
    """

    def __init__(self, name: str) -> None:
        self.name = str(name)

    def __enter__(self) -> None:
        if not is_recording():
            return
        outer = _opened.scopes[-1] if _opened.scopes else None
        name = f"{outer.name}.{self.name}" if outer else self.name
        if outer and not outer.used:
            _opened.has_named_layers = True
            inside = f"{name}." if isinstance(outer.owner, scope) else outer.prefix
            _opened.scopes.append(_Open(self, name, inside, now()))
            return
        for sampler in _samplers[-1:]:
            sampler.begin(ScopeKind(name))
        used = usage()
        _opened.scopes.append(_Open(self, name, f"{name}.", used.time, used))

    def __exit__(self, *exception: Any) -> None:
        end(self)


def _after_fork() -> None:
    _opened.inherited = len(_opened.scopes)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
