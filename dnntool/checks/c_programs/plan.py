"""Decides, in the worker, how a C program can show a finding."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dnntool.checks import findings
from dnntool.checks.c_programs.demonstration import Demonstration, Pass, Placement
from dnntool.checks.findings import CheckFinding
from dnntool.checks.stress.families import FAMILIES, Drawer
from dnntool.checks.stress.harder_inputs import NARROWED, narrowed
from dnntool.checks.stress.rig import in_place_pair
from dnntool.errors import DnntoolError
from dnntool.execute.verify.compare import limits, steps_at
from dnntool.execute.verify.outputs import Expected
from dnntool.execute.verify.rounding import computes_exactly
from dnntool.execute.verify.tolerance import stored_tolerance
from dnntool.model import Problem, build, kinds
from dnntool.runtime import Engine, Implementation, Unimplemented, get_engine
from dnntool.runtime.arrays import Array, convert
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged, with_runtime_dims

_HANG_S = 60
_CALLS_FOR_POISON = 4
_CALLS_FOR_A_RACE, _BYTES_FOR_A_RACE = (50, 20_000), 1 << 30  # as many as move these bytes
_ALIGNMENT = 64


def program_files(finding: CheckFinding, name: str) -> dict[str, bytes]:
    """Return the files of the program for a finding that has an origin. Raises DnntoolError."""
    origin = finding.origin
    assert origin and origin.seed is not None
    engine = get_engine(origin.engine, lib=origin.lib, isa=origin.isa, threads=origin.threads)
    problem = Problem.parse(origin.problem)
    impl = _dispatched(engine, problem, origin.impl)
    request = impl.request if impl else with_runtime_dims(problem.as_requested())
    sized = request.but(shape=problem.shape)
    description = textwrap.wrap(f"{finding.rule}: {finding.message}", 96)
    description += ["", f"{origin.impl or 'dispatch'} in {engine.banner}, {origin.isa}"]
    description += [origin.problem, origin.benchdnn]
    environment = {"OMP_NUM_THREADS": str(origin.threads), "ONEDNN_MAX_CPU_ISA": origin.isa.upper()}
    main, way = Pass(request, sized, origin.impl), finding.way or ""
    shown = Demonstration(
        name,
        tuple(description),
        "memory",
        main,
        _forward(problem, impl),
        environment,
        placement="UNALIGNED" if "unaligned" in way else "AT_END",
        in_place=in_place_pair(impl.problem) if impl and "in place" in way else None,
        starts_on_zeros="addresses" in way,
        limit=_HANG_S,
    )
    shown = _for_rule(shown, finding, problem)
    # Tame values make no difference to a fault that is not about values.
    if shown.method in ("values", "stable", "padding") or finding.family in FAMILIES:
        shown = replace(shown, inputs=_inputs(problem, origin.seed, finding))
    if shown.method == "values":
        shown = _with_expected(shown, finding, problem)
    return engine.c_program(shown)  # type: ignore[attr-defined]


def _dispatched(engine: Engine, problem: Problem, name: str) -> Implementation | None:
    """Find the kernel again. Without a name, the fault was in dispatch, which is not repeated."""
    if not name:
        return None
    try:
        return dispatch_logged(engine, problem, impl=name)[0]
    except Unimplemented:
        raise DnntoolError(f"{name} is not a kernel of the library") from None


def _forward(problem: Problem, impl: Implementation | None) -> Pass | None:
    if problem.is_forward or kinds.of(problem.kind).has_weights_pass:
        return None
    if impl and impl.hint:
        return Pass(impl.hint.request, impl.hint.request, impl.hint.name)
    forward = build.forward_of(problem.as_requested())
    return Pass(forward, forward, "")


def _for_rule(shown: Demonstration, finding: CheckFinding, problem: Problem) -> Demonstration:
    match finding:
        case findings.OutOfBounds() if shown.placement != "UNALIGNED":
            return replace(shown, placement=_placement(finding))
        case findings.GapWritten() | findings.NonzeroPadding():
            return replace(shown, method="padding", output=finding.buffer)
        case findings.Mismatch() | findings.BiasedRounding():
            return replace(shown, method="values", output=finding.buffer)
        case findings.Nondeterministic():
            callers = 2 if "concurrent" in (finding.way or "") else 1
            calls = int(np.clip(_BYTES_FOR_A_RACE // (problem.nbytes or 1), *_CALLS_FOR_A_RACE))
            repeated = replace(shown, method="stable", limit=calls, callers=callers)
            return replace(repeated, output=finding.buffer)
        case findings.UninitialisedRead():
            return replace(shown, method="stable", output=finding.output, limit=_CALLS_FOR_POISON)
        case findings.UnwrittenOutput():
            return replace(shown, method="stable", output=finding.buffer, limit=_CALLS_FOR_POISON)
        case findings.StackOverLimit():
            return replace(shown, method="stack", limit=finding.allowed)
        case findings.FloatStateChanged():
            return replace(shown, method="float_state")
        case findings.MemoryGrowth():
            return replace(shown, method="growth", limit=finding.bytes_per_call)
        case findings.Stopped() | findings.OutOfBounds():
            return shown
    raise DnntoolError(f"a program cannot show {finding.rule} here")


def _placement(finding: findings.OutOfBounds) -> Placement:
    if finding.side == "before":
        return "AT_START"
    is_in_slack = finding.side == "after" and finding.distance < -finding.size % _ALIGNMENT
    return "AT_VERY_END" if is_in_slack and finding.access != "write" else "AT_END"


def _inputs(problem: Problem, seed: int, finding: CheckFinding) -> Mapping[str, Array]:
    inputs = make_inputs(problem, seed)
    if finding.family and finding.family in FAMILIES:
        inputs = Drawer(problem, inputs, seed).inputs(finding.family) or inputs
    return narrowed(problem, inputs) if NARROWED in (finding.way or "") else inputs


@np.errstate(all="ignore")
def _with_expected(shown: Demonstration, finding: CheckFinding, problem: Problem) -> Demonstration:
    """Add the right values, and the error that `check` allows at each."""
    assert shown.inputs is not None
    family, name = FAMILIES.get(finding.family or ""), shown.output
    judge = Expected(problem, shown.inputs, errors_align=bool(family and family.errors_align))
    exact, bound = judge.outputs[name], judge.bound(name, shown.main.impl)
    tolerance = stored_tolerance(problem, name)
    (low, high), dtype = limits(tolerance.dtype), tolerance.dtype
    if isinstance(finding, findings.BiasedRounding):  # only points that have one right value
        if family and family.has_few_bits and computes_exactly(problem):
            bound = np.zeros_like(exact)
        least, most = (convert(exact + side * bound, dtype).astype(float) for side in (-1, 1))
        return replace(shown, expected=least, allowed=np.where(least == most, 0, np.inf))
    allowed = bound + tolerance.absolute + tolerance.relative * np.abs(exact)
    allowed = allowed + tolerance.steps * steps_at(exact, dtype)
    # A type's largest value and infinity are both right for what is larger, and NaN is no integer.
    is_open = np.isfinite(exact) & (np.abs(exact) + allowed > high) & (dtype[0] not in "su")
    is_open |= np.isnan(exact) & (dtype[0] in "su")
    allowed = np.where(is_open, np.inf, np.where(np.isfinite(exact), allowed, 0))
    expected = np.clip(exact, low, high) if dtype[0] in "su" else exact
    return replace(shown, expected=expected, allowed=np.nextafter(allowed.astype("f4"), np.inf))
