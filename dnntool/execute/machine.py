"""How an engine here compares with the machine that wrote a log."""

from __future__ import annotations

import shlex
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from dnntool.execute.builds import Writer, describe
from dnntool.execute.builds.build import cpu_vendor
from dnntool.execute.builds.fit import recorded_fact
from dnntool.model.impl import ASKED
from dnntool.runtime import Engine, InvalidArguments

if TYPE_CHECKING:
    from dnntool.analysis.problems import Logged
    from dnntool.trace import Trace

_SHORT_COMMIT = 10


def logged_threads(traces: Sequence[Trace], engine: Engine) -> int | None:
    """Return the logs' thread count, if the engine can use as many and has no count set."""
    if engine.kind != "cpu" or engine.options.get("threads"):
        return None
    if count := Writer.of(*traces).threads(engine.threads):
        try:
            with engine.using_threads(count):
                return count
        except InvalidArguments:  # some builds have a fixed count
            pass
    return None


def threads_for(logged: Logged, engine: Engine, usual: int) -> int:
    """Return 1 for a call that MKL ran on one thread, as inside a parallel region, else `usual`."""
    if logged.threads == 1 and engine.kind == "cpu":
        with suppress(InvalidArguments), engine.using_threads(1):  # some builds have a fixed count
            return 1
    return usual


def is_other_vendor(trace: Trace) -> bool:
    """Return whether a recorded log names another maker of CPUs than this machine's."""
    vendors = recorded_fact(trace, "vendor"), cpu_vendor()
    return all(vendors) and vendors[0] != vendors[1]


def differences(trace: Trace, engine: Engine, threads: int | None = None) -> tuple[str, ...]:
    """Return each reason why kernels and times here may differ from the log's, as a sentence."""
    writer = Writer.of(trace)
    labels = trace.signatures["engine"].gather(trace.events["sig"].unique()).unique()
    devices = {label.partition(":")[0] for label in labels}
    notes: list[str] = []
    if engine.name == "onednn":
        notes += _of_build(trace, writer, engine)
    elif writer.versions:
        notes.append(
            f"The log is from oneDNN {_listed(writer.versions)}; this is the {engine.name} engine."
        )
    if others := (devices & {"cpu", "gpu"}) - {engine.kind}:
        notes.append(f"The log ran on a {_listed(others)}; this engine is a {engine.kind}.")
    if engine.kind == "cpu" and writer.isas - {engine.isa}:
        notes.append(f"The log's ISA is {_listed(writer.isas)}; this engine's is {engine.isa}.")
    if is_other_vendor(trace):
        notes.append(f"The log's CPU is {recorded_fact(trace, 'vendor')}; this is {cpu_vendor()}.")
    threads = threads or engine.threads
    if engine.kind == "cpu" and writer.thread_counts - {threads}:
        counts = _listed(writer.thread_counts)
        notes.append(f"The log's thread count is {counts}; here it is {threads}.")
    return tuple(notes)


def where_recorded(traces: Sequence[Trace]) -> list[str]:
    """Return a sentence on how to use the environment that a recorded log names, if one does.

    A log may come from anyone, so the path is only shown: loading a library runs its code.
    """
    for trace in traces:
        named = trace.messages["text"].str.extract(r"(?:^|,)prefix:(/.{1,1000})$").drop_nulls()
        if len(named):
            option = f"--lib {shlex.quote(named[0])}"
            return [f"If you trust the environment that the log names, {option} takes its build."]
    return []


def _of_build(trace: Trace, writer: Writer, engine: Engine) -> Iterator[str]:
    build = describe(Path(engine.options["lib"]))
    if writer.is_torch and not writer.versions:
        yield f"The log is from {recorded_fact(trace, 'framework')}; this is {build}."
    elif not writer.versions:
        if (trace.signatures["impl"] != ASKED).any():  # a benchdnn command is no log
            yield f"The log names no oneDNN version; this is oneDNN {build.version}."
    elif writer.versions - {build.version}:
        yield f"The log is from oneDNN {_listed(writer.versions)}; this is {build.version}."
    elif not writer.may_be(build):
        logged = _listed({commit[:_SHORT_COMMIT] for commit in writer.commits})
        here = build.commit[:_SHORT_COMMIT] or "not known"
        yield f"The log is from commit {logged} of this version; this build's is {here}."
    if not writer.may_be(build) and (writer.versions or not build.is_in_torch):
        yield from where_recorded([trace])
    if writer.runtimes - {build.runtime}:
        yield f"The log's runtime is {_listed(writer.runtimes)}; this build's is {build.runtime}."
    if writer.isas == {engine.isa} != {build.isa}:
        yield f"The ISA is limited to the log's, {engine.isa}; this CPU has {build.isa}."


def _listed(values: Collection[str] | Collection[int]) -> str:
    return " and ".join(map(str, sorted(values)))
