"""The Python interface: a Trace whose methods carry the names of the commands."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

from dnntool import trace as core
from dnntool.analysis.dispatch import Dispatch, why
from dnntool.analysis.filters import Filter
from dnntool.analysis.steps.modules import module_tree
from dnntool.analysis.summary import Summary, summary
from dnntool.analysis.summary.breakdown import DEFAULT_FIELDS, Breakdown, top
from dnntool.trace.read.files import LogPath

if TYPE_CHECKING:
    import polars as pl

    from dnntool.analysis.diff import Diff
    from dnntool.analysis.doctor import Diagnosis
    from dnntool.analysis.roofline import Peaks, Roofline
    from dnntool.checks import CheckResult
    from dnntool.lab.replay import Replay
    from dnntool.lab.tune import Tuning
    from dnntool.report.export import Exported
    from dnntool.report.plots import Plots
    from dnntool.runtime import Engine


class Trace(core.Trace):
    """What `load` and `profile` give. `**only` takes the arguments of `filter`."""

    def filter(self, **only: Any) -> Self:
        """kind, impl, dtype, source, module, match, since_ms, until_ms, steady."""
        return Filter(**only).apply(self)

    def summary(self, **only: Any) -> Summary:
        return summary(self, Filter(**only))

    def top(
        self,
        by: str | Iterable[str] = DEFAULT_FIELDS,
        *,
        op: str = "exec",
        sort: str = "ms",
        limit: int | None = None,
        **only: Any,
    ) -> Breakdown:
        return top(self.filter(**only), by, op=op, sort=sort, limit=limit)

    def why(self, id: int | None = None, **only: Any) -> Dispatch:
        return why(self, id, Filter(**only))

    def modules(self) -> pl.DataFrame:
        """Each scope's wall time beside its time in oneDNN, parents first."""
        return module_tree(self)

    def doctor(self, **options: Any) -> Diagnosis:
        """Takes rules, skip, min_share, and the arguments of `filter`."""
        from dnntool.analysis.doctor import doctor

        own = {
            name: options.pop(name) for name in ("rules", "skip", "min_share") if name in options
        }
        return doctor(self, **own, only=Filter(**options))

    def diff(self, after: core.Trace | LogPath, **options: Any) -> Diff:
        """What changed from this run to `after`."""
        from dnntool.analysis.diff import diff

        return diff(self, after if isinstance(after, core.Trace) else load(after), **options)

    def roofline(self, peaks: Peaks | None = None) -> Roofline:
        from dnntool.analysis.roofline import roofline

        return roofline(self, peaks)

    def export(self, to: str, path: LogPath | None = None, **options: Any) -> Exported:
        from dnntool.report.export import export

        return export(self, to, path, **options)

    def replay(self, engine: str | Engine = "numpy", **options: Any) -> Replay:
        from dnntool.lab.replay import replay

        return replay(self, engine, **options)

    def tune(self, engine: str | Engine = "onednn", **options: Any) -> Tuning:
        from dnntool.lab.tune import tune

        return tune(self, engine, **options)

    def check(self, engine: str | Engine = "numpy", **options: Any) -> CheckResult:
        from dnntool.checks import check

        return check(self, engine, **options)

    @property
    def plot(self) -> Plots:
        from dnntool.report.plots import Plots

        return Plots(self)


def load(*logs: LogPath | Iterable[LogPath]) -> Trace:
    """Read files, folders or `-` as one Trace. Raises DnntoolError if none has a oneDNN line."""
    groups = ([log] if isinstance(log, str | os.PathLike) else log for log in logs)
    return Trace(**vars(core.read_logs([path for group in groups for path in group])))


@contextmanager
def profile(
    model: Any = None, *, output: LogPath | None = None, force: bool = False
) -> Iterator[Trace]:
    """Record the block. The Trace is filled in when the block ends, also by an exception.

    Given a PyTorch `model`, each call is attributed to its module. `output` saves the log.
    """
    from dnntool.capture.in_process import Recording
    from dnntool.report.output import atomic_file, check_destination

    if output is not None:
        check_destination(output, force=force)
    trace, recording = Trace(**vars(core.read_text(""))), Recording(model)
    try:
        with recording:
            yield trace
    finally:
        name = "<profile>" if output is None else os.fspath(output)
        vars(trace).update(vars(core.read_text(recording.log, name)))
        if output is not None and not trace.is_empty:
            with atomic_file(output, force=force) as file:
                file.write(recording.log)
    recording.explain_gaps(trace)
