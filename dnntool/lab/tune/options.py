"""The ways to run one problem: every implementation, and the changes open to a user."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dnntool.lab.tune.result import PACKED, TRANSPOSED
from dnntool.model import MemoryDesc, Problem, kinds, layout
from dnntool.runtime import Engine, EngineSpec, Implementation, InvalidArguments, Unimplemented
from dnntool.runtime.requests import dispatch_logged

_DATA = ("src", "dst", "diff_src", "diff_dst")
_WEIGHTS = ("weights", "diff_weights")


@dataclass(frozen=True)
class Variant:
    """A change that needs another engine or other inputs, such as a fix that `why` proved."""

    change: str
    tradeoff: str | None
    engine: EngineSpec
    problem: Problem


@dataclass(frozen=True)
class Task:
    """All that a worker needs to know about one problem."""

    engine: EngineSpec
    problem: Problem
    logged_impl: str
    held: dict[str, MemoryDesc]
    has_constant_weights: bool
    threads: int
    other_threads: tuple[int, ...]
    seed: int
    working_set: int = 0  # see `WeightUse.working_set`
    is_mkl: bool = False
    variants: tuple[Variant, ...] = ()


@dataclass(frozen=True)
class Option:
    impl: Implementation
    threads: int
    held: dict[str, MemoryDesc]  # how the program keeps each argument; others need no reorder
    change: str | None = None
    tradeoff: str | None = None  # see `result.TRADEOFFS`: the user's decision, not a free win

    def descs(self, sized: Problem) -> dict[str, MemoryDesc]:
        """Return the kernel's descriptors, with runtime dimensions taken from `sized`."""
        return {
            name: sized[name] if argument.desc.has_runtime_dims else argument.desc
            for name, argument in self.impl.problem.arguments.items()
        }

    def reordered(self, sized: Problem) -> list[str]:
        descs = self.descs(sized)
        return [name for name, held in self.held.items() if not held.same_layout(descs[name])]


def pick(engine: Engine, task: Task) -> tuple[Option, str]:
    """Return what the engine chooses for the logged request, and a note if that had to differ."""
    problem = _with_own_scratchpad(task.problem)
    with engine.using_threads(task.threads):
        first, note = dispatch_logged(engine, problem, task.logged_impl)
    held = Option(first, task.threads, {}).descs(problem) | task.held
    if "weights" in held and "weights" not in task.held and _is_packed(problem["weights"]):
        del held["weights"]  # the program packs them once already, and can for any layout
    return Option(first, task.threads, held), note


def options(engine: Engine, task: Task) -> tuple[list[Option], str]:
    """Return the distinct options, the engine's pick first, and a note on the pick."""
    problem = _with_own_scratchpad(task.problem)
    picked, note = pick(engine, task)
    with engine.using_threads(task.threads):
        changes = list(_changes(engine, picked, problem, task))
        if task.is_mkl:  # a program that calls MKL has no say in oneDNN's kernels or threads
            return [picked, *(each for each in changes if each.change == PACKED)], note
        found = [(picked, 0), *_implementations(engine, picked, problem)]
        found += ((option, 0) for option in changes)
    found += ((option, 0) for option in _thread_counts(engine, picked, task))

    distinct: dict[object, Option] = {}
    for option, nth in found:
        reorders = tuple((name, option.held[name]) for name in option.reordered(problem))
        key = option.impl.name, nth, option.impl.problem, option.threads, frozenset(reorders)
        distinct.setdefault(key, option)
    return list(distinct.values()), note


def _with_own_scratchpad(problem: Problem) -> Problem:
    return problem.but(attrs=problem.attrs.but(scratchpad="library"))


def _is_packed(weights: MemoryDesc) -> bool:
    return weights.was_any or weights.is_any or bool(weights.has_layout and weights.blocking.blocks)


def _implementations(
    engine: Engine, picked: Option, problem: Problem
) -> Iterator[tuple[Option, int]]:
    """Yield each implementation, with its number among those of the same name and layouts."""
    requests = [picked.impl.request]
    if not any(argument.desc.has_runtime_dims for argument in requests[0].arguments.values()):
        requests.append(problem)  # with the logged layouts, others may accept
    references = set()  # slow, and much the same in any layout
    for request in requests:
        seen: Counter[object] = Counter()
        for impl in engine.offers(request):
            if impl.name in references:
                continue
            if impl.is_reference:
                references.add(impl.name)
            yield replace(picked, impl=impl), seen[impl.name, impl.problem]
            seen[impl.name, impl.problem] += 1


def _thread_counts(engine: Engine, picked: Option, task: Task) -> Iterator[Option]:
    for threads in task.other_threads:
        try:
            with engine.using_threads(threads):
                impl = engine.dispatch(picked.impl.request)
        except (Unimplemented, InvalidArguments):  # some builds have a fixed count
            continue
        change = "1 thread" if threads == 1 else f"{threads} threads"
        yield Option(impl, threads, picked.held, change, "threads")


def _changes(engine: Engine, picked: Option, problem: Problem, task: Task) -> Iterator[Option]:
    """Yield the engine's first choice for each request that a program could make instead."""
    asked, words = picked.impl.request, []
    if any(argument.desc.has_runtime_dims for argument in asked.arguments.values()):
        aux = tuple(item for item in problem.aux if "runtime" not in item[0])
        asked, words = problem.as_requested().but(aux=aux), ["static shapes"]
    can_pack = task.has_constant_weights and "weights" in asked.arguments
    for request, change, held in _requests(asked, picked, task):
        try:
            impl = engine.dispatch(request)
        except Unimplemented:
            continue
        tradeoff = "precision" if change == ["bf16"] else None
        yield Option(impl, task.threads, held, " + ".join(words + change) or None, tradeoff)
        is_left_as_kept = change == [TRANSPOSED] or (task.is_mkl and not change)
        if can_pack and "weights" in held and not is_left_as_kept:
            packed = {name: desc for name, desc in held.items() if name != "weights"}
            named = [] if change == ["any weights"] else change  # packing implies it
            label = " + ".join([*words, *named, PACKED])
            yield Option(impl, task.threads, packed, label, tradeoff)


def _requests(
    asked: Problem, picked: Option, task: Task
) -> Iterator[tuple[Problem, list[str], dict[str, MemoryDesc]]]:
    def present(names: tuple[str, ...]) -> list[str]:
        return [n for n in names if n in asked.arguments and asked.arguments[n].slot is not None]

    data, held = present(_DATA), picked.held
    yield asked, [], held
    if kinds.of(asked.kind).multiplies_weights:
        if asked.kind == "matmul" and task.has_constant_weights and "weights" in held:
            other = {"ab": "ba", "ba": "ab"}.get(held["weights"].tag)
            if other and not task.is_mkl:
                turned = held["weights"].with_tag(other)
                yield asked.with_descs(weights=turned), [TRANSPOSED], held | {"weights": turned}
        asked = asked.with_descs(**dict.fromkeys(present(_WEIGHTS), "any"))
        yield asked, ["any weights"], held
        opened = asked.with_descs(**dict.fromkeys(data, "any"))
        yield opened, ["any layouts"], held
        tensors = [*data, *present(_WEIGHTS)]
        if all(asked[name].dtype == "f32" for name in tensors):
            # Mixed precision casts f32 weights on every call, even those that were packed once.
            masters = {n: MemoryDesc.plain(task.problem[n].dims, "f32") for n in present(_WEIGHTS)}
            narrow = {name: opened[name].but(dtype="bf16") for name in tensors}
            yield opened.with_descs(**narrow), ["bf16"], masters | held
    if kinds.of(asked.kind).is_spatial and len(asked[data[0]].dims) > 2:
        tag = layout.channels_last(len(asked[data[0]].dims))
        last = asked.with_descs(**dict.fromkeys(data, tag))
        yield last, ["channels-last"], held
        if any(name in task.held for name in data):
            # The program converts these on every call anyway; kept so, it need not.
            kept = held | {name: held[name].with_tag(tag) for name in data}
            yield last, ["channels-last throughout"], kept
