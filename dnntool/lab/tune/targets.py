"""The problems worth tuning, each with the reorders that the program runs around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import polars as pl

from dnntool.analysis.problems import LoggedProblem, Skipped, logged_problems
from dnntool.model import MemoryDesc, Problem
from dnntool.trace import Trace

_REORDER_SHARE = 0.02  # a reorder has few alternatives, so only a costly one is worth a place
_SHORTLIST = 4  # kernels looked at for each one tuned: with its reorders one may rank higher


@dataclass(frozen=True)
class TuneTarget:
    logged: LoggedProblem
    held: dict[str, MemoryDesc]  # how the program keeps the arguments that it reorders every call
    reorder_ms: float  # those reorders, over the whole log
    trains: bool  # so weights change between calls

    @property
    def steady_ms(self) -> float:
        """The time of all calls at their median; no change would speed up a cold first call."""
        return self.logged.calls * (self.logged.median_ms or 0) + self.reorder_ms


def targets(
    trace: Trace, top: int, ids: Collection[int] | None
) -> tuple[list[TuneTarget], list[Skipped]]:
    """Choose the costliest problems. A kernel's cost includes the reorders that serve it."""
    reorder_sigs = trace.signatures.filter(kind="reorder")["sig"].implode()
    is_reorder = pl.col("sig").is_in(reorder_sigs)
    wanted = pl.lit(True) if ids is None else pl.col("sig").is_in(list(ids))
    kernels, reorders = (
        logged_problems(trace.but(events=trace.events.filter(wanted & part)), top * _SHORTLIST)
        for part in (~is_reorder, is_reorder)
    )
    trains = bool(trace.signatures["prop"].str.starts_with("backward").any())
    neighbours = _Neighbours(trace, is_reorder, kernels.runnable)
    found = [TuneTarget(each, *neighbours.claim(each), trains) for each in kernels.runnable]
    least_ms = _REORDER_SHARE * float(trace.execs.filter(wanted)["ms"].sum())
    found += [
        TuneTarget(each, {}, 0.0, trains)
        for each in reorders.runnable
        if each.total_ms >= least_ms and each.sig not in neighbours.claimed
    ]
    found.sort(key=lambda target: -target.steady_ms)
    cheapest = found[top - 1].steady_ms if len(found) >= top else 0.0
    skipped = [s for s in (*kernels.skipped, *reorders.skipped) if s.logged.total_ms >= cheapest]
    return found[:top], skipped


class _Neighbours:
    """Assigns each reorder to the kernel whose input it makes or whose output it takes."""

    def __init__(self, trace: Trace, is_reorder: pl.Expr, kernels: tuple[LoggedProblem, ...]):
        self._trace = trace
        self.claimed: set[int] = set()
        self._counts: dict[int, Counter[tuple[int, bool]]] = {k.sig: Counter() for k in kernels}
        self._ms: dict[int, float] = {}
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
        for (sig, feeds), count in self._counts[kernel.sig].most_common():
            for name, desc in self._served(kernel.sig, sig, feeds).items():
                if name not in held and name in kernel.problem.arguments:
                    calls = min(count, kernel.calls)
                    if calls > kernel.calls / 2:
                        held[name] = desc
                        count -= calls
                        total_ms += calls * self._ms[sig]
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
