"""Little of the run is spent in oneDNN, so its kernels are not where to look."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, TimeOutside, cite, named
from dnntool.analysis.coverage import Coverage, coverage
from dnntool.analysis.identity import is_compute_heavy
from dnntool.analysis.phases import Phases
from dnntool.analysis.steps.modules import has_scopes, module_tree
from dnntool.analysis.units import counted, duration, percent
from dnntool.model import Evidence, Finding

_LOW, _NOTABLE = 0.2, 0.35  # between them it is mentioned, but does not outrank real savings
_LEAST_MS = 100
_START_UP_MS = 20_000  # importing a framework and loading a model may take this long
_PRINT_MS = 0.02  # what writing one line may cost
_REMEDY = """Profile the whole program first: torch.profiler, the TensorFlow profiler or py-spy.
PyTorch runs f32 linear layers, attention and, on one thread, 1x1 convolutions outside oneDNN; \
bf16 or torch.compile sends more of them in. \
`dnntool run --modules -- CMD` shows which layers bypass it."""


def rule(case: Case) -> Iterator[Finding]:
    yield from _never_executed(case)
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
    measured, what, events = _without_start_up(case, whole)
    outside = measured.wall_ms - measured.inside_ms
    share = measured.inside_ms / max(measured.wall_ms - events * _PRINT_MS, 1e-9)
    if share >= _NOTABLE or outside < _LEAST_MS:
        return
    yield TimeOutside(
        "low-coverage",
        f"only {percent(measured.share)} of {what} is spent in oneDNN; "
        f"{duration(outside)} of {duration(measured.wall_ms)} go elsewhere",
        _REMEDY,
        cost_ms=outside if share < _LOW else 0.0,
        share=1 - measured.share if share < _LOW else 0.0,
        evidence=(*_bypassing(case), *_longest_pause(case)),
        details={"share_of": "run", "coverage": measured.share, "outside_ms": outside},
    )


def _without_start_up(case: Case, whole: Coverage) -> tuple[Coverage, str, int]:
    trace = case.trace
    unseen = (whole.wall_ms - whole.span_ms) / whole.sources.height
    if unseen > _START_UP_MS or not trace.has_timestamps:
        return whole, "the run", trace.events.height
    # Between two loops, a program loads or compiles something.
    loops = sorted(case.phases.loops, key=lambda loop: loop.iteration_ms * loop.iterations)
    steady = Phases(tuple({loop.source: loop for loop in loops}.values()))
    part = steady.apply(trace.but(scopes=trace.scopes.clear()))
    what = "the steady state" if steady.found else "the run"
    return coverage(part) or whole, what, part.events.height


def _bypassing(case: Case) -> Iterator[Evidence]:
    if not has_scopes(case.trace):
        return
    tree = module_tree(case.trace).drop_nulls("wall_ms")
    parents = tree["module"].str.replace(r"\.?[^.]*$", "").implode()
    leaves = tree.filter(~pl.col("module").is_in(parents), calls=0)
    for module, ms in leaves.top_k(3, by="wall_ms").select("module", "wall_ms").rows():
        yield Evidence(f"{module} takes {duration(ms)} and never calls oneDNN")


def _longest_pause(case: Case) -> Iterator[Evidence]:
    events = case.trace.events.lazy().filter(pl.col("source") == case.trace.events["source"][0])
    busy_until = (pl.col("start") + pl.col("ms")).cum_max().shift()
    pauses = events.with_columns(pause=pl.col("start") - busy_until).filter(case.phases.is_steady)
    longest = pauses.filter(pl.col("pause") > 0).top_k(1, by="pause").collect()
    for row in longest.join(case.trace.signatures, on="sig").iter_rows(named=True):
        text = f"the longest pause, {duration(row['pause'])}, comes before {named(row)}"
        yield Evidence(text, row["line"], row["source"], row["sig"])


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
