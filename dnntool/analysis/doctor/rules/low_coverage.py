"""Little of the run is spent in oneDNN, so its kernels are not where to look."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, TimeOutside, cite, named
from dnntool.analysis.coverage import Coverage, coverage
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.phases import Phases
from dnntool.analysis.steps.modules import has_scopes, module_tree
from dnntool.analysis.steps.parts import has_operators
from dnntool.analysis.units import counted, duration, percent
from dnntool.model import Evidence, Finding

_LOW, _NOTABLE = 0.2, 0.35  # between them it is mentioned, but does not outrank real savings
_LEAST_MS = 100
_START_UP_MS = 20_000  # importing a framework and loading a model may take this long
_SHUT_DOWN_MS = 2000
_BYPASSED = 0.01  # of the run; below it, a few calls say nothing about the program
_PRINT_MS = 0.02  # what writing one line may cost
_END = pl.col("start") + pl.col("ms")
_REMEDY = """Profile the whole program first: torch.profiler, the TensorFlow profiler or py-spy.
PyTorch runs f32 linear layers, attention and, on one thread, 1x1 convolutions outside oneDNN. \
For a PyTorch program, `dnntool run -- CMD` records the whole step, with those operators."""


def rule(case: Case) -> Iterator[Finding]:
    never_executed = list(_never_executed(case))
    yield from never_executed
    # Calls that print no line are not time elsewhere, and recorded steps have rules of their own.
    is_logged = case.totals.is_empty() or case.totals["op"].is_in(["exec", "graph_exec"]).any()
    if never_executed or not is_logged or _has_sampled_steps(case):
        return
    whole = coverage(case.trace)
    if whole is None:
        if case.kernels.height:
            case.notes.append(
                "The log has no timestamps, so oneDNN's share of the run is unknown. "
                "Record with `dnntool run -- CMD`, or add ONEDNN_VERBOSE_TIMESTAMP=1."
            )
        return
    if whole.share >= _NOTABLE:
        return
    measured, is_steady, events = _without_start_up(case, whole)
    if (share := _share(measured, events)) < _NOTABLE:
        yield _finding(case, measured, is_steady=is_steady, is_costed=share < _LOW)
    elif case.trace.has_timestamps:
        yield from _before_and_after(case, whole)


def _has_sampled_steps(case: Case) -> bool:
    return has_operators(case.trace) and not case.trace.whole.steps.is_empty()


def _share(measured: Coverage, events: int) -> float:
    """Returns oneDNN's share without the cost of logging, or 1 if little time is outside."""
    if measured.wall_ms - measured.inside_ms < _LEAST_MS:
        return 1.0
    return measured.inside_ms / max(measured.wall_ms - events * _PRINT_MS, 1e-9)


def _before_and_after(case: Case, whole: Coverage) -> Iterator[Finding]:
    """Judges the time before the first call and after the last, when the calls are dense."""
    unseen = (whole.wall_ms - whole.span_ms) / whole.sources.height
    if unseen < _LEAST_MS or whole.wall_ms < 2 * whole.span_ms:
        return
    last_call = case.trace.events.select(_END.max()).item()
    after = (case.trace.scopes.filter(kind="wall").select(_END.max()).item() or 0) - last_call
    # A loop that runs to the program's end is its work, and what came before is start-up.
    is_start_up = case.phases.found and after < max(_SHUT_DOWN_MS, unseen / 2)
    if unseen > _START_UP_MS or (whole.share < _BYPASSED and not is_start_up):
        yield _finding(case, whole, is_steady=False, is_costed=not is_start_up)
    else:
        case.notes.append(
            f"Not judged: {duration(unseen)} before the first call and after the last."
        )


def _finding(case: Case, measured: Coverage, *, is_steady: bool, is_costed: bool) -> Finding:
    outside = measured.wall_ms - measured.inside_ms
    pause_ms, pause = _longest_pause(case)
    return TimeOutside(
        "low-coverage",
        f"only {percent(measured.share)} of the {'steady state' if is_steady else 'run'} is spent "
        f"in oneDNN; {duration(outside)} of {duration(measured.wall_ms)} go elsewhere",
        _REMEDY,
        cost_ms=outside if is_costed else 0.0,
        share=1 - measured.share if is_costed else 0.0,
        evidence=(*_bypassing(case), *pause),
        details={"share_of": "run", "coverage": measured.share, "outside_ms": outside},
        recurring_ms=outside - pause_ms if is_steady and is_costed else 0.0,
    )


def _without_start_up(case: Case, whole: Coverage) -> tuple[Coverage, bool, int]:
    """Returns the coverage of the main loop if there is one, whether there is, and its events."""
    trace = case.trace
    if not trace.has_timestamps:
        return whole, False, trace.events.height
    # Between two loops, a program loads or compiles something.
    loops = sorted(case.phases.loops, key=lambda loop: loop.iteration_ms * loop.iterations)
    steady = Phases(tuple({loop.source: loop for loop in loops}.values()))
    part = steady.apply(trace.but(scopes=trace.scopes.clear()))
    return coverage(part) or whole, steady.found, part.events.height


def _bypassing(case: Case) -> Iterator[Evidence]:
    if not has_scopes(case.trace):
        return
    tree = module_tree(case.trace).drop_nulls("wall_ms")
    parents = tree["module"].str.replace(r"\.?[^.]*$", "").implode()
    leaves = tree.filter(~pl.col("module").is_in(parents), calls=0)
    for module, ms in leaves.top_k(3, by="wall_ms").select("module", "wall_ms").rows():
        yield Evidence(f"{module} takes {duration(ms)} and never calls oneDNN")


def _longest_pause(case: Case) -> tuple[float, list[Evidence]]:
    events = case.trace.events.lazy().filter(pl.col("source") == case.trace.events["source"][0])
    busy_until = _END.cum_max().shift()
    pauses = events.with_columns(pause=pl.col("start") - busy_until).filter(case.phases.is_steady)
    longest = pauses.filter(pl.col("pause") > 0).top_k(1, by="pause").collect()
    for row in longest.join(case.trace.signatures, on="sig").iter_rows(named=True):
        text = f"the longest pause, {duration(row['pause'])}, comes before {named(row)}"
        return row["pause"], [Evidence(text, row["line"], row["source"], row["sig"])]
    return 0.0, []


def _never_executed(case: Case) -> Iterator[Finding]:
    """Reports compute primitives that were created but ran through a path that logs nothing."""
    heavy = case.first_builds.filter(is_compute_heavy(), op="create")
    if heavy.is_empty() or case.kernels["calls"].sum() < 10:
        return
    if case.kernels.filter(is_compute_heavy()).height:
        return
    yield Finding(
        "low-coverage",
        f"{counted(heavy.height, 'compute primitive')} were created but print no exec line, "
        "so most of the work is missing from this log",
        "OpenVINO runs them without oneDNN's profiling: use its own counters (benchmark_app -pc).\n"
        "`dnntool replay LOG --engine onednn` times the logged problems on this machine.",
        evidence=tuple(cite(heavy.with_columns(cost_ms="ms"), _created)),
        details={"never_executed": heavy.height},
    )


def _created(row: Row) -> str:
    return f"{named(row)}: created, never seen to run"
