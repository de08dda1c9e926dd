"""Checks one graph file on one engine."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from dnntool.checks.findings import GraphMismatch
from dnntool.checks.graph.fused import Fused
from dnntool.checks.graph.inputs import graph_inputs
from dnntool.checks.graph.model import CannotRun
from dnntool.checks.graph.parse import located, read_graph
from dnntool.checks.graph.plan import make_plan
from dnntool.checks.graph.runners import (
    Announce,
    Choice,
    Diverged,
    OnEngine,
    Tensors,
)
from dnntool.checks.graph.watch import Watch
from dnntool.checks.results import Checked
from dnntool.checks.settings import EVERY_IMPLEMENTATION
from dnntool.runtime import Engine, Unimplemented, trial


def check_graph(
    path: str | Path,
    engine: Engine,
    *,
    impl: Choice = None,
    seed: int = 0,
    memory_limit: int | None = None,
    step: Announce = lambda text: None,
    watch: Watch | None = None,
) -> Checked:
    """Check a graph in this process. `step` is called before each piece of work.

    Raises GraphError if the file is malformed or has an unknown op.
    """
    step("reference: reading the graph")
    graph = read_graph(path)
    try:
        with located(str(path)):
            plan = make_plan(graph)
        plan.require_room(memory_limit or trial.memory_limit())
        unfused = OnEngine(plan, step, engine, impl, watch or Watch(), notes=list(plan.notes))
        return _run(str(path), unfused, seed)
    except CannotRun as reason:
        return Checked(str(path), reason=str(reason))
    except Unimplemented as reason:
        return Checked(str(path), reason=f"there is no reference for it: {reason}")


def _run(name: str, unfused: OnEngine, seed: int) -> Checked:
    graph, engine = unfused.plan.graph, unfused.engine
    unfused.announce("reference: drawing the inputs")
    tensors = Tensors(graph, graph_inputs(unfused.plan, seed))
    # A library's partitions would pass by the kernels that the user has asked for.
    partitions = None if unfused.impl or engine.registered else getattr(engine, "partitions", None)
    fused = partitions and Fused(partitions, unfused, seed)
    try:
        if fused:
            fused.run(graph, tensors)
        else:
            for op in graph.ops:
                unfused.run(op, tensors)
    except Diverged as first:
        return Checked(
            name, first.impl, (_finding(first),), ("reference",), notes=tuple(unfused.notes)
        )
    if unfused.refusals:
        more = len(unfused.refusals) - 1
        also = f" (and {more} more)" if more else ""
        raise CannotRun(f"the engine cannot run {unfused.refusals[0]}{also}")
    if unfused.impl not in (None, EVERY_IMPLEMENTATION) and not unfused.forced:
        raise CannotRun(f"{getattr(unfused.impl, 'name', unfused.impl)} takes none of its ops")
    counts = {"partition": fused.compared if fused else 0, "primitive": unfused.compared}
    impl = ", ".join(f"{n} {what}{'s' if n > 1 else ''}" for what, n in counts.items() if n)
    notes = (*unfused.notes, *(fused.notes if fused else ()))
    return Checked(name, impl, ran=("reference",), notes=notes)


def _finding(first: Diverged) -> GraphMismatch:
    op = {"id": first.op.id, "kind": first.op.kind, "name": first.op.name}
    primitive = str(first.problem) if first.problem else None
    message = f"{first.op} is the first to diverge. In {first.buffer!r}, {first.comparison}"
    return replace(GraphMismatch(first.buffer, first.comparison, op, primitive), message=message)
