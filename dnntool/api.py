"""The Python interface: a Trace whose methods carry the names of the commands."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from dnntool import trace as core
from dnntool.analysis.dispatch import Dispatch
from dnntool.analysis.select import select
from dnntool.analysis.steps.modules import module_tree
from dnntool.analysis.summary import Summary, summary
from dnntool.analysis.summary.breakdown import DEFAULT_FIELDS, Breakdown, top
from dnntool.errors import DnntoolError
from dnntool.trace.read.files import LogPath
from dnntool.trace.selection import Names

if TYPE_CHECKING:
    from threading import Event

    import polars as pl

    from dnntool.analysis.diff import Diff
    from dnntool.analysis.doctor import Diagnosis
    from dnntool.analysis.roofline import Peaks, Roofline
    from dnntool.checks import CheckResult
    from dnntool.execute.builds import Lib
    from dnntool.execute.journal import Progress
    from dnntool.lab.replay import Replay
    from dnntool.lab.replay.compare import Comparison
    from dnntool.lab.tune import Tuning
    from dnntool.report.export import Exported
    from dnntool.report.plots import Plots
    from dnntool.runtime import Engine, Implementation


class Filters(TypedDict, total=False):
    """The arguments of `Trace.filter`, which other methods take too."""

    kind: Names
    impl: Names
    dtype: Names
    source: Names
    module: Names
    match: str
    since_ms: float | None
    until_ms: float | None
    steady: bool


class Trace(core.Trace):
    """A recorded run, as `load` and `profile` return it. Methods are named after the commands."""

    def filter(
        self,
        *,
        kind: Names = (),
        impl: Names = (),
        dtype: Names = (),
        source: Names = (),
        module: Names = (),
        match: str = "",
        since_ms: float | None = None,
        until_ms: float | None = None,
        steady: bool = False,
    ) -> Self:
        """Returns the calls that pass all the filters. Its `whole` is the run before any filter."""
        named = core.Selection.of(kind=kind, impl=impl, dtype=dtype, source=source, module=module)
        rest = core.Selection.of(match=match, since_ms=since_ms, until_ms=until_ms, steady=steady)
        return select(self, named & rest)

    def summary(self, **filters: Unpack[Filters]) -> Summary:
        """Says where the time went, and what else the log holds."""
        return summary(self.filter(**filters))

    def top(
        self,
        by: str | Iterable[str] = DEFAULT_FIELDS,
        *,
        op: str = "exec",
        sort: str = "ms",
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> Breakdown:
        """Groups the calls by some fields, and ranks the groups."""
        return top(self.filter(**filters), by, op=op, sort=sort, limit=limit)

    def why(
        self,
        id: int | None = None,
        *,
        probe: bool = True,
        lib: Lib | None = None,
        **filters: Unpack[Filters],
    ) -> Dispatch:
        """Explains why each implementation was chosen, or the one with this id.

        With `probe`, an installed oneDNN, or `lib`, is asked which changes end a fallback.
        """
        from dnntool.lab.probe import explain

        return explain(self.filter(**filters), id, probe=probe, lib=lib)

    def modules(self) -> pl.DataFrame:
        """Returns each scope's wall time beside its time in oneDNN, parents first."""
        return module_tree(self)

    def doctor(
        self,
        *,
        rules: Iterable[str] = (),
        skip: Iterable[str] = (),
        min_share: float = 0.01,
        probe: bool = True,
        lib: Lib | None = None,
        **filters: Unpack[Filters],
    ) -> Diagnosis:
        """Says what is wrong and what to do. Findings below `min_share` are folded away.

        `probe` and `lib` are as for `why`.
        """
        from dnntool.analysis.doctor import doctor
        from dnntool.lab.probe import with_proofs

        part = self.filter(**filters)
        diagnosis = doctor(part, rules=rules, skip=skip, min_share=min_share)
        return with_proofs(part, diagnosis, lib=lib) if probe else diagnosis

    def diff(self, after: core.Trace | LogPath, *, threshold: float = 0.05) -> Diff:
        """Says what changed from this run to `after`, by more than the share `threshold`."""
        from dnntool.analysis.diff import diff

        if not isinstance(after, core.Trace):
            after = select(load(after), self.selection)
        return diff(self, after, threshold=threshold)

    def roofline(self, peaks: Peaks | None = None) -> Roofline:
        """Says how close each kernel came to the peaks of the machine."""
        from dnntool.analysis.roofline import roofline

        return roofline(self, peaks)

    def export(
        self,
        to: str,
        path: LogPath | None = None,
        *,
        force: bool = False,
        peaks: Peaks | None = None,
        benchdnn: str = "benchdnn",
        probe: bool = True,
    ) -> Exported:
        """Writes benchdnn, perfetto, html, parquet or csv to `path`, or returns the bytes.

        `probe` is for html, and as for `why`.
        """
        from dnntool.report.export import export

        return export(self, to, path, force=force, peaks=peaks, benchdnn=benchdnn, probe=probe)

    def replay(
        self,
        engine: str | Engine | None = None,
        *,
        lib: Lib | Sequence[Lib] | None = None,
        isa: str | None = None,
        top: int | None = None,
        impl: str | None = None,
        warmup: int | None = None,
        repeats: int | None = None,
        threads: int | None = None,
        memory_limit: int | None = None,
        seed: int = 0,
        timeout: float = 300.0,
        in_process: bool = False,
        progress: Progress | None = None,
        cancel: Event | None = None,
    ) -> Replay | Comparison:
        """Times each distinct problem on an engine, or compares several builds given as `lib`."""
        from dnntool.lab.replay import replay

        return replay(
            self,
            engine,
            lib=lib,
            isa=isa,
            top=top,
            impl=impl,
            warmup=warmup,
            repeats=repeats,
            threads=threads,
            memory_limit=memory_limit,
            seed=seed,
            timeout=timeout,
            in_process=in_process,
            progress=progress,
            cancel=cancel,
        )

    def tune(
        self,
        engine: str | Engine | None = None,
        *,
        lib: Lib | None = None,
        isa: str | None = None,
        top: int = 10,
        budget: float = 30.0,
        ids: Collection[int] | None = None,
        threads: int | None = None,
        seed: int = 0,
        progress: Progress | None = None,
        cancel: Event | None = None,
    ) -> Tuning:
        """Looks for faster ways to run the costliest problems, within `budget` seconds."""
        from dnntool.lab.tune import tune

        return tune(
            self,
            engine,
            lib=lib,
            isa=isa,
            top=top,
            budget=budget,
            ids=ids,
            threads=threads,
            seed=seed,
            progress=progress,
            cancel=cancel,
        )

    def check(
        self,
        engine: str | Engine | None = None,
        *,
        lib: Lib | None = None,
        isa: str | None = None,
        impl: str | type[Implementation] | None = None,
        checks: str | Iterable[str] | None = None,
        families: str | Iterable[str] | None = None,
        threads: int | Iterable[int] | None = None,
        repeat: int | None = None,
        top: int | None = None,
        seed: int = 0,
        timeout: float | None = None,
        memory_limit: int | None = None,
        progress: Progress | None = None,
        cancel: Event | None = None,
    ) -> CheckResult:
        """Checks the kernel of each problem for memory faults and wrong results."""
        from dnntool.checks import CHECKS, check

        return check(
            self,
            engine,
            lib=lib,
            isa=isa,
            impl=impl,
            checks=CHECKS if checks is None else checks,
            families=families,
            threads=threads,
            repeat=repeat,
            top=top,
            seed=seed,
            timeout=timeout,
            memory_limit=memory_limit,
            progress=progress,
            cancel=cancel,
        )

    @property
    def plot(self) -> Plots:
        from dnntool.report.plots import Plots

        return Plots(self)


def load(*logs: LogPath | Iterable[LogPath]) -> Trace:
    """Reads files, folders or `-` as one Trace. Raises DnntoolError if none has a oneDNN line."""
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
            try:
                with atomic_file(output, force=force) as file:
                    file.write(recording.log)
            except DnntoolError as error:  # a full disk must not end the program
                warnings.warn(f"{error}. The trace is complete.", stacklevel=3)
    recording.explain_gaps(trace)
