"""Turns what a user asks to check into problems, graphs and functions."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from dnntool.analysis.modernize import modernize
from dnntool.checks.results import Checked
from dnntool.errors import DnntoolError
from dnntool.execute.machine import differences
from dnntool.model import Evidence, Problem
from dnntool.model.benchdnn import is_command
from dnntool.model.impl import ASKED
from dnntool.runtime import Engine

if TYPE_CHECKING:
    from dnntool.trace import Trace

_GRAPH_KEY = re.compile(rb'"graph"\s*:\s*\[')  # beside logs, other JSON files are common


@dataclass(frozen=True)
class ProblemTarget:
    problem: Problem
    logged_impl: str = "ref"  # the default keeps the layouts that were asked for
    logged_ms: float = 0.0
    evidence: tuple[Evidence, ...] = ()
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return str(self.problem)


Function = Callable[[Engine], object]
_Item: TypeAlias = "Trace | Problem | str | os.PathLike[str] | Function"
Checkable: TypeAlias = "_Item | Sequence[_Item]"
# A path names a graph, and a Checked is a problem that was skipped already.
Target = ProblemTarget | Path | Function | Checked


def title_of(target: Target) -> str:
    if isinstance(target, Checked):
        return target.problem
    return getattr(target, "__qualname__", None) or str(target)


def split_paths(paths: Iterable[str | os.PathLike[str]]) -> tuple[list[Path], list[str]]:
    """Sort paths into graphs and logs. A folder may hold both."""
    graphs: list[Path] = []
    logs: list[str] = []
    for given in paths:
        path = Path(given)
        if path.is_dir():
            found = sorted(file for file in path.rglob("*.json") if file.is_file())
            if not found or any(path.rglob("*.log*")):
                logs.append(os.fspath(given))
                found = [file for file in found if _GRAPH_KEY.search(file.read_bytes())]
            graphs += found
        elif path.suffix.lower() != ".json":
            logs.append(os.fspath(given))
        elif path.exists():
            graphs.append(path)
        else:
            raise DnntoolError(f"{path}: no such file")
    return graphs, logs


@dataclass(frozen=True)
class Inputs:
    """What is to be checked, sorted by kind, with the logs read."""

    single: list[Target]  # problems and functions
    traces: list[Trace]
    graphs: list[Path]

    def expand(self, engine: Engine, top: int | None) -> tuple[list[Target], list[str]]:
        """Return the targets, and notes on the logs that some of them came from."""
        notes: list[str] = []
        logged = [each for trace in self.traces for each in _from_trace(trace, engine, top, notes)]
        return [*self.single, *logged, *self.graphs], notes


def gather(what: Any) -> Inputs:
    targets: list[Target] = []
    traces: list[Trace] = []
    paths = []
    for item in what if isinstance(what, list | tuple) else [what]:
        is_text = isinstance(item, str) and (item.count(",") >= 2 or is_command(item))
        if is_text and not os.path.exists(item):
            item = from_text(item)
        if isinstance(item, Problem):
            targets.append(_from_problem(item))
        elif isinstance(item, str | os.PathLike):
            paths.append(item)
        elif hasattr(item, "signatures"):  # asking for the class would load Polars
            traces.append(item)
        elif callable(item):
            targets.append(item)
        else:
            raise DnntoolError(
                f"cannot check a {type(item).__name__}; give a Trace, a Problem, a function, "
                "or the path of a log or a graph"
            )
    graphs, logs = split_paths(paths)
    if logs:
        from dnntool.trace import read_logs
        from dnntool.trace.read.benchdnn import read_benchdnn
        from dnntool.trace.read.benchdnn.words import is_batch_file

        if batches := list(filter(is_batch_file, logs)):
            traces.append(read_benchdnn(files=batches))
        if logs := [path for path in logs if path not in batches]:
            traces.append(read_logs(logs))
    return Inputs(targets, traces, graphs)


def from_text(text: str) -> Problem | Trace:
    """Read a problem as reports print it, verbose lines, or a benchdnn command line."""
    if is_command(text):
        from dnntool.trace.read.benchdnn import read_benchdnn

        return read_benchdnn([text])
    if "_verbose," not in text:
        return Problem.parse(text)
    from dnntool.trace import read_text

    return read_text(text + "\n")


def _from_problem(problem: Problem) -> Target:
    try:
        modern, notes = modernize(problem)
    except DnntoolError as error:
        return Checked(str(problem), reason=str(error))
    return ProblemTarget(modern, notes=notes)


def _from_trace(
    trace: Trace, engine: Engine, top: int | None, notes: list[str]
) -> Iterator[Target]:
    from dnntool.analysis.problems import logged_problems

    found = logged_problems(trace, top)
    firsts = trace.events.select("sig", "source", "line").unique("sig", keep="first")
    places = {sig: (source, line) for sig, source, line in firsts.iter_rows()}
    for logged in found.runnable:
        source, line = places[logged.sig]
        evidence = (Evidence(trace.where(source, line), line, source, logged.sig),)
        yield ProblemTarget(logged.problem, logged.impl, logged.min_ms or 0, evidence, logged.notes)
    for skipped in found.skipped:
        yield Checked(skipped.problem, reason=skipped.reason)
    if found.left_out:
        notes.append(f"{found.left_out:,} cheaper problems were left out.")
    if (trace.signatures["impl"] == ASKED).all():
        notes += (f"Not applied: {note}." for note in trace.skipped)
    elif engine.name == "onednn" or any(source.header.version for source in trace.sources):
        notes += differences(trace, engine)  # the kernels here may not be the log's
