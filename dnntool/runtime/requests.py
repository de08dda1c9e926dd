"""Dispatches a logged problem on an engine the way the logged program asked for it."""

from __future__ import annotations

from collections.abc import Iterator

from dnntool.model import RUNTIME_DIM, MemoryDesc, Problem, Shape, kinds
from dnntool.model.impl import ASKED, is_reference
from dnntool.runtime.engine import Engine
from dnntool.runtime.errors import Unimplemented
from dnntool.runtime.primitive import Implementation


def dispatch_logged(
    engine: Engine,
    problem: Problem,
    logged_impl: str = "",
    *,
    impl: str | type[Implementation] | None = None,
) -> tuple[Implementation, str]:
    """Return the implementation, and a note if the request had to differ from the logged one.

    Layouts that were `any` are `any` again, and so are runtime dimensions. Blocked layouts belong
    to one version and CPU, so they are given up if they leave only a reference kernel.
    """
    if logged_impl == ASKED:  # the problem was written down, so no other will do
        return engine.dispatch(with_runtime_dims(problem.as_requested()), impl=impl), ""
    wants_fast = impl is None and not is_reference(problem.kind, logged_impl)
    slow: list[tuple[Implementation, str]] = []
    errors: list[Unimplemented] = []
    for request, note, beats_reference in _requests(problem):
        if slow and not beats_reference:
            continue
        try:
            found = engine.dispatch(request, impl=impl)
        except Unimplemented as error:
            errors.append(error)
            continue
        if not (found.is_reference and wants_fast):
            return found, note
        slow.append((found, note))
    if slow:
        return slow[0]
    raise errors[-1]


def _requests(problem: Problem) -> Iterator[tuple[Problem, str, bool]]:
    asked = problem.as_requested()
    deferred = with_runtime_dims(asked)
    yield deferred, "", False
    if deferred is not asked:
        asked = asked.but(aux=tuple(item for item in asked.aux if "runtime" not in item[0]))
        yield asked, "runtime dimensions were fixed at creation", False
    if problem.kind == "reorder":
        return
    fixed = {
        name: argument.desc
        for name, argument in asked.arguments.items()
        if argument.slot is not None and argument.desc.has_layout
    }
    blocked = [name for name, desc in fixed.items() if desc.blocking.blocks]
    weights = [name for name in blocked if name.endswith("weights")]
    for names in dict.fromkeys(map(tuple, [weights, blocked, fixed])):
        if names:
            opened = {name: _opened(problem, fixed[name]) for name in names}
            note = f"the logged layout of {', '.join(names)} was not kept"
            yield asked.with_descs(**opened), note, set(names) <= set(blocked)


def _opened(problem: Problem, desc: MemoryDesc) -> MemoryDesc:
    """Return `desc` with layout `any` if the kind may choose its own, else with a plain layout."""
    if kinds.of(problem.kind).multiplies_weights:
        return desc.with_tag("any")
    return MemoryDesc.plain(desc.dims, desc.dtype)


def with_runtime_dims(problem: Problem) -> Problem:
    """Put `*` back for the sizes that an exec line's masks say were unknown at creation."""
    aux = dict(problem.aux)
    masks = (aux.get("runtime_dims_masks") or aux.get("runtime-dim-mask") or "").split(":")
    if not all(mask.isdecimal() for mask in masks) or len(masks) > len(problem.shape.tensors):
        return problem
    tensors = (
        [RUNTIME_DIM if int(mask[-9:]) >> dim & 1 else size for dim, size in enumerate(dims)]
        for mask, dims in zip(masks, problem.shape.tensors, strict=False)
    )
    return problem.but(shape=Shape.of_tensors(*tensors))


def refusal_reason(error: Exception) -> str:
    """Say why a problem did not run. If all candidates give one reason, return just that."""
    rejections = error.rejections if isinstance(error, Unimplemented) else ()
    reasons = {rejection.reason for rejection in rejections} - {"bad propagation kind"}
    if len(reasons) == 1 and not min(reasons).startswith("skipping"):
        return reasons.pop()
    return str(error) or "out of memory"
