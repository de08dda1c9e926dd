"""The problems worth tuning, each with the reorders that the program runs around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.problems import LoggedProblem, Skipped, logged_problems
from dnntool.analysis.steps.overview import steps
from dnntool.analysis.summary.whole_step import executions
from dnntool.analysis.weights import WeightUse
from dnntool.lab.tune.result import Step
from dnntool.model import MemoryDesc, Problem
from dnntool.trace import Trace, tables

_REORDER_SHARE = 0.02  # a reorder has few alternatives, so only a costly one is worth a place
_SHORTLIST = 4  # kernels looked at for each one tuned: with its reorders one may rank higher


@dataclass(frozen=True)
class TuneTarget:
    logged: LoggedProblem
    held: dict[str, MemoryDesc]  # how the program keeps the arguments that it reorders every call
    reorder_ms: float  # those reorders, over the whole log
    has_constant_weights: bool
    working_set: int  # bytes of weights that the program reads before it reads these again

    @property
    def steady_ms(self) -> float:
        """The time of all calls at their median; no change would speed up a cold first call."""
        return self.logged.calls * (self.logged.median_ms or 0) + self.reorder_ms


def targets(
    trace: Trace, top: int, ids: Collection[int] | None
) -> tuple[list[TuneTarget], list[Skipped]]:
    """Choose the costliest problems. A kernel's cost includes the reorders that serve it."""
    reorder_sigs = set(trace.signatures.filter(kind="reorder")["sig"])
    wanted = set(trace.signatures["sig"] if ids is None else ids)
    kernels, reorders = (
        logged_problems(trace, top * _SHORTLIST, ids=part, with_mkl=True)
        for part in (wanted - reorder_sigs, wanted & reorder_sigs)
    )
    neighbours = _Neighbours(trace, pl.col("sig").is_in(list(reorder_sigs)), kernels.runnable)
    use = WeightUse(trace)
    found = [
        TuneTarget(
            each, *neighbours.claim(each), use.is_constant(each.sig), use.working_set(each.sig)
        )
        for each in kernels.runnable
    ]
    wanted_ms = trace.execs.filter(pl.col("sig").is_in(list(wanted)))["ms"].sum()
    found += [
        TuneTarget(each, {}, 0.0, False, 0)
        for each in reorders.runnable
        if each.total_ms >= _REORDER_SHARE * float(wanted_ms) and each.sig not in neighbours.claimed
    ]
    found.sort(key=lambda target: -target.steady_ms)
    cheapest = found[top - 1].steady_ms if len(found) >= top else 0.0
    skipped = [s for s in (*kernels.skipped, *reorders.skipped) if s.logged.total_ms >= cheapest]
    return found[:top], skipped


def total_ms(trace: Trace) -> float:
    """Return the time of oneDNN's executions and MKL's calls."""
    calls = executions(trace)
    return float(calls.select(tables.total_ms(calls)).collect().item() or 0)


def steps_of(trace: Trace) -> tuple[Step, ...]:
    """Return each kind of step of a recorded run, with the time of each problem in it."""
    found = steps(trace)
    return tuple(
        Step(kind.name, kind.median_ms, dict(_calls(kind.by("sig", "op"))["sig", "ms"].rows()))
        for kind in (found.kinds if found else ())
    )


def _calls(parts: pl.DataFrame) -> pl.DataFrame:
    return parts.filter(pl.col("op").is_in(["exec", "mkl"]))


class _Neighbours:
    """Assigns each reorder to the kernel whose input it makes or whose output it takes."""

    def __init__(self, trace: Trace, is_reorder: pl.Expr, kernels: tuple[LoggedProblem, ...]):
        self._trace = trace
        self.claimed: set[int] = set()
        self._counts: dict[int, Counter[tuple[int, bool]]] = {k.sig: Counter() for k in kernels}
        self._ms: dict[int, float] = {}
        self._lines = dict(trace.execs["sig"].value_counts().rows())
        kernel = pl.when(~is_reorder).then("sig")
        rows = (
            trace.execs.lazy()
            .select(
                "sig",
                "ms",
                before=kernel.forward_fill().over("source"),
                after=kernel.backward_fill().over("source"),
            )
            .filter(is_reorder)
            .filter(pl.any_horizontal(pl.col("before", "after").is_in(list(self._counts))))
            .with_columns(pl.col("ms").median().over("sig").fill_null(0))
            .group_by("sig", "ms", "before", "after", maintain_order=True)
            .len()
            .collect()
        )
        for sig, ms, before, after, count in rows.iter_rows():
            self._ms[sig] = ms
            for owner, feeds in (after, True), (before, False):
                if owner is not None and self._served(owner, sig, feeds):
                    self._counts.get(owner, Counter())[sig, feeds] += count
                    break

    def claim(self, kernel: LoggedProblem) -> tuple[dict[str, MemoryDesc], float]:
        """Return how the program keeps the arguments that it mostly reorders, and that time."""
        held, total_ms = {}, 0.0
        lines = self._lines.get(kernel.sig, 0)  # fewer than its calls, if the log is of samples
        for (sig, feeds), count in self._counts[kernel.sig].most_common():
            for name, desc in self._served(kernel.sig, sig, feeds).items():
                if name not in held and name in kernel.problem.arguments:
                    calls = min(count, lines)
                    if calls > lines / 2:
                        held[name] = desc
                        count -= calls
                        total_ms += calls * self._ms[sig] * kernel.calls / lines
                        self.claimed.add(sig)
        return held, total_ms

    def _served(self, kernel_sig: int, reorder_sig: int, feeds: bool) -> dict[str, MemoryDesc]:
        """Map each argument that the reorder may serve to the reorder's other layout."""
        kernel, reorder = self._trace.problem(kernel_sig), self._trace.problem(reorder_sig)
        if not (_is_modelled(kernel) and _only_moves(reorder)):
            return {}
        near, far = (reorder["dst"], reorder["src"]) if feeds else (reorder["src"], reorder["dst"])
        if far.same_layout(near) or far.flags or far.dtype not in (near.dtype, "f32"):
            return {}
        return {
            name: far
            for name, argument in kernel.arguments.items()
            if (argument.is_read if feeds else argument.is_written)
            and argument.desc.same_layout(near)
            and (argument.desc.was_any or near.blocking.blocks)
        }


def _is_modelled(problem: Problem) -> bool:
    return problem.nbytes is not None


def _only_moves(reorder: Problem) -> bool:
    attrs = reorder.attrs
    computes = attrs.scales or attrs.zero_points or attrs.post_ops or attrs.output_scale
    is_known = _is_modelled(reorder) and reorder["src"].has_layout and reorder["dst"].has_layout
    return is_known and not computes
