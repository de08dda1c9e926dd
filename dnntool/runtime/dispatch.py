"""Chooses an implementation for a problem, and builds it through the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from time import perf_counter

from dnntool.model import Problem, build
from dnntool.runtime.cache import Cache
from dnntool.runtime.errors import InvalidArguments, Rejection, Unimplemented, source_location
from dnntool.runtime.observers import hooks
from dnntool.runtime.primitive import BaseEngine, Implementation, Skip
from dnntool.runtime.primitive.descriptor import Refusal

Wanted = str | type[Implementation] | None
Candidate = Implementation | Rejection

_REASONS_SHOWN = 6

primitive_cache: Cache[Implementation] = Cache()


def try_each(
    engine: BaseEngine,
    classes: Iterable[type[Implementation]],
    problem: Problem,
    hint: Implementation | None,
) -> Iterator[Candidate]:
    for cls in classes:
        impl = cls(engine, problem, hint)
        try:
            impl.accept()
        except Refusal as refusal:
            yield Rejection(impl.name, str(refusal), problem, refusal.location)
        else:
            yield impl


def walk(
    engine: BaseEngine, problem: Problem, hint: Implementation | None, forced: Wanted = None
) -> Iterator[Candidate]:
    request = _request(engine, problem, hint)
    if hint is None and build.needs_workspace(problem) and not problem.is_forward:
        hint = search(engine, build.forward_of(problem), None, None, None)
    if isinstance(forced, type):
        candidates = try_each(engine, [forced], problem, hint)
    else:
        candidates = engine.candidates(problem, hint)
    accepted = 0
    for candidate in candidates:
        if isinstance(candidate, Rejection):
            _announce(engine, candidate)
        else:
            candidate.cache_key = request, forced if isinstance(forced, type) else accepted
            accepted += 1
        yield candidate


def search(
    engine: BaseEngine,
    problem: Problem,
    hint: Implementation | None,
    wanted: Wanted,
    skip: Skip | None,
) -> Implementation:
    rejections = []
    for candidate in walk(engine, problem, hint, wanted):
        if isinstance(candidate, Rejection):
            rejections.append(candidate)
            continue
        if isinstance(wanted, str) and not _is_called(candidate.name, wanted):
            reason: str | None = f"skipping: {wanted} was asked for"
        else:
            reason = skip(candidate) if skip else None
        if not reason:
            return candidate
        location = source_location(getattr(skip, "__code__", search.__code__))
        rejections.append(Rejection(candidate.name, reason, problem, location))
        _announce(engine, rejections[-1])
    raise Unimplemented(_failure(engine, problem, wanted, rejections), rejections)


def _is_called(name: str, wanted: str) -> bool:
    return wanted in (name, name.partition("+")[0])


def _announce(engine: BaseEngine, rejection: Rejection) -> None:
    for hook in hooks.rejected:
        hook(engine, rejection)


def _failure(
    engine: BaseEngine, problem: Problem, wanted: Wanted, rejections: list[Rejection]
) -> str:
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


def _request(engine: BaseEngine, problem: Problem, hint: Implementation | None) -> object:
    # The key is text: problems compare equal even if only one's layouts were chosen for `any`.
    forward = hint and (str(hint.problem), hint.name)
    return engine.identity, str(problem), forward


def create(
    engine: BaseEngine,
    what: Problem | Implementation,
    hint: Implementation | None,
    wanted: Wanted,
    blob: bytes | None,
) -> tuple[Implementation, str]:
    """Returns the built implementation and its cache state. A cached problem skips dispatch."""
    if isinstance(what, Implementation):
        if not engine.same_device(what.engine):
            raise InvalidArguments(f"{what.name} was dispatched on {what.engine!r}, not {engine!r}")
        return _build(engine, what, blob)
    impl = None
    if not isinstance(wanted, str):
        impl = primitive_cache.peek((_request(engine, what, hint), wanted or 0))
    return _build(engine, impl or search(engine, what, hint, wanted, None), blob)


def _build(
    engine: BaseEngine, impl: Implementation, blob: bytes | None, nested: bool = False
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
