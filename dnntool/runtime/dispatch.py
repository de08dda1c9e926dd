"""Choosing an implementation, and building it through the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from time import perf_counter
from typing import TYPE_CHECKING

from dnntool.model import Problem, build
from dnntool.runtime.cache import primitive_cache
from dnntool.runtime.errors import InvalidArguments, Rejection, Unimplemented, source_location
from dnntool.runtime.implementation import Implementation, Refusal, Skip
from dnntool.runtime.observers import hooks

if TYPE_CHECKING:
    from dnntool.runtime.engine import Engine

Wanted = str | type[Implementation] | None
Outcome = Implementation | Rejection

_REASONS_SHOWN = 6


def try_each(
    engine: Engine,
    classes: Iterable[type[Implementation]],
    problem: Problem,
    hint: Implementation | None,
) -> Iterator[Outcome]:
    for cls in classes:
        impl = cls(engine, problem, hint)
        try:
            impl.accept()
        except Refusal as refusal:
            yield Rejection(impl.name, str(refusal), problem, refusal.location)
        else:
            yield impl


def walk(
    engine: Engine, problem: Problem, hint: Implementation | None, forced: Wanted = None
) -> Iterator[Outcome]:
    request = _request(engine, problem, hint)
    if hint is None and build.needs_workspace(problem) and not problem.is_forward:
        hint = search(engine, build.forward_of(problem), None, None, None)
    if isinstance(forced, type):
        outcomes = try_each(engine, [forced], problem, hint)
    else:
        outcomes = engine.candidates(problem, hint)
    accepted = 0
    for outcome in outcomes:
        if isinstance(outcome, Rejection):
            _announce(engine, outcome)
        else:
            outcome.cache_key = request, forced if isinstance(forced, type) else accepted
            accepted += 1
        yield outcome


def search(
    engine: Engine, problem: Problem, hint: Implementation | None, wanted: Wanted, skip: Skip | None
) -> Implementation:
    rejections = []
    for outcome in walk(engine, problem, hint, wanted):
        if isinstance(outcome, Rejection):
            rejections.append(outcome)
            continue
        if isinstance(wanted, str) and not _is_called(outcome.name, wanted):
            reason: str | None = f"skipping: {wanted} was asked for"
        else:
            reason = skip(outcome) if skip else None
        if not reason:
            return outcome
        location = source_location(getattr(skip, "__code__", search.__code__))
        rejections.append(Rejection(outcome.name, reason, problem, location))
        _announce(engine, rejections[-1])
    raise Unimplemented(_failure(engine, problem, wanted, rejections), rejections)


def _is_called(name: str, wanted: str) -> bool:
    return wanted in (name, name.partition("+")[0])


def _announce(engine: Engine, rejection: Rejection) -> None:
    for hook in hooks.rejected:
        hook(engine, rejection)


def _failure(engine: Engine, problem: Problem, wanted: Wanted, rejections: list[Rejection]) -> str:
    head = f"the {engine.name} engine has no implementation"
    if isinstance(wanted, str):
        named = [r for r in rejections if _is_called(r.impl, wanted)]
        if not named:
            names = ", ".join(dict.fromkeys(r.impl for r in rejections if r.impl)) or "none"
            return f"{head} {wanted!r} of {problem.kind}; it has {names}"
        rejections = named
    if not rejections:
        return f"{head} of {problem.kind}"
    # The last candidates are the most general, so their reasons say the most.
    telling = [r for r in rejections if r.reason != "bad propagation kind"] or rejections
    reasons = map(str, telling[-_REASONS_SHOWN:])
    return f"{head} for this {problem.kind} ({'; '.join(reasons)})"


def _request(engine: Engine, problem: Problem, hint: Implementation | None) -> object:
    # The text tells `any` from a layout that was once chosen for it, which equality does not.
    forward = hint and (str(hint.problem), hint.name)
    return engine.identity, str(problem), forward


def create(
    engine: Engine,
    what: Problem | Implementation,
    hint: Implementation | None,
    wanted: Wanted,
    blob: bytes | None,
) -> tuple[Implementation, str]:
    """The built implementation and its cache state. A cached problem is not searched again."""
    if isinstance(what, Implementation):
        if not engine.same_device(what.engine):
            raise InvalidArguments(f"{what.name} was dispatched on {what.engine!r}, not {engine!r}")
        return _build(engine, what, blob)
    impl = None
    if not isinstance(wanted, str):
        impl = primitive_cache.peek((_request(engine, what, hint), wanted or 0))
    return _build(engine, impl or search(engine, what, hint, wanted, None), blob)


def _build(
    engine: Engine, impl: Implementation, blob: bytes | None, nested: bool = False
) -> tuple[Implementation, str]:
    state = "cache_hit"

    def build_once() -> Implementation:
        nonlocal state
        state = "cache_miss"
        for name, inner in impl.nested.items():
            impl.nested[name], inner_state = _build(engine, inner, None, nested=True)
            if inner_state in ("kernel_cache_hit", "nested_primitive_cache_hit"):
                state = "nested_primitive_cache_hit"
        impl.build()
        if engine.is_loading_blob:
            state = "persistent_cache_hit"
        elif impl.kernel_cache_hit:
            state = "kernel_cache_hit"
        return impl

    start = perf_counter()
    with nullcontext() if blob is None else engine.loading_blob(impl, blob):
        built, _ = primitive_cache.get(impl.cache_key, build_once)
    end = perf_counter()
    for hook in hooks.created:
        hook(built, state, nested, start, end)
    return built, state
