"""Arguments, options and output that the commands share."""

from __future__ import annotations

import functools
import json
import math
import re
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

    from dnntool.analysis.coverage import Coverage
    from dnntool.model import Result
    from dnntool.trace import Selection, Trace

_QUIET_SECONDS = 0.4  # shorter work shows no progress
_PIPE_WIDTH = 160
_UNITS = {"us": 1e-3, "ms": 1.0, "s": 1e3, "m": 6e4}


R = TypeVar("R", bound="Result")

logs_argument = click.argument("logs", metavar="LOG...", nargs=-1, required=True)
probe_option = click.option(
    "--probe/--no-probe",
    default=True,
    help="Ask an installed oneDNN which changes end a fallback.  [default: probe]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster."
)


class _Duration(click.ParamType):
    name = "time"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(us|ms|s|m)?", str(value))
        if not found:
            self.fail(f"{value!r} is not a time such as 250ms or 1.5s", param, ctx)
        return float(found[1]) * _UNITS[found[2] or "ms"]


_FILTERS: dict[str, tuple[str, dict[str, Any]]] = {
    "kind": ("--kind", {"help": "Only these kinds, such as conv,matmul."}),
    "impl": ("--impl", {"help": "Only implementations whose name contains this."}),
    "dtype": ("--dtype", {"help": "Only problems with a tensor of this type."}),
    "source": ("--source", {"help": "Only this file, rank or process."}),
    "module": ("--module", {"help": "Only this module or scope, and those within it."}),
    "match": ("--match", {"help": "Only lines that match.", "metavar": "REGEX", "default": ""}),
    "since_ms": ("--since", {"help": "From this long after the start.", "type": _Duration()}),
    "until_ms": ("--until", {"help": "Up to this long after the start.", "type": _Duration()}),
    "steady": ("--steady", {"help": "Leave out the warm-up.", "is_flag": True}),
}
_LISTS = ("kind", "impl", "dtype", "module")


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the filters and passes them as one argument, `selection: Selection`."""

    @functools.wraps(command)
    def with_selection(**options: Any) -> Any:
        from dnntool.trace import Selection

        given = {name: options.pop(name) for name in _FILTERS}
        for name in _LISTS:
            given[name] = tuple(part for value in given[name] for part in value.split(","))
        return command(selection=Selection.of(**given), **options)

    for name, (flag, settings) in reversed(_FILTERS.items()):
        multiple = name in (*_LISTS, "source")
        with_selection = click.option(flag, name, multiple=multiple, **settings)(with_selection)
    return with_selection


def console(*, stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else shutil.get_terminal_size((_PIPE_WIDTH, 24)).columns
    result = Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)
    result.on_broken_pipe = _raise_broken_pipe  # type: ignore[method-assign]
    return result


def _raise_broken_pipe() -> None:
    raise BrokenPipeError


def warn(message: str) -> None:
    from dnntool.report.style import visible

    click.echo(f"dnntool: {visible(message)}", err=True)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[..., None]]:
    """Yields `update(done, total, text)`, which draws a bar on a terminal's stderr if work is slow.

    `text` is optional, and is shown after the description as markup.
    """
    shown_from = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else math.inf
    with ExitStack() as stack:

        @functools.cache
        def bar() -> Any:
            from rich.progress import Progress

            progress = Progress(console=console(stderr=True), transient=True, redirect_stdout=False)
            return functools.partial(
                stack.enter_context(progress).update, progress.add_task(description, total=None)
            )

        def update(done: float, total: float | None, text: str = "") -> None:
            if time.monotonic() > shown_from:
                bar()(completed=done, total=total, description=f"{description} {text}".rstrip())

        yield update


def load_logs(logs: Sequence[str], selection: Selection | None = None) -> Trace:
    """Reads logs with a progress bar, warns of what could not be read, and applies filters."""
    from dnntool.analysis.select import select
    from dnntool.trace import read_logs

    with progress_bar("Reading") as update:
        trace = read_logs(logs, update)
    report_losses(trace)
    return select(trace, selection) if selection else trace


def load_on_cluster(
    scheduler: str, logs: Sequence[str], selection: Selection
) -> tuple[Trace, Coverage | None]:
    from dnntool.analysis.summary.cluster import read_on_cluster

    with progress_bar("Reading on the cluster") as update:
        trace, inside = read_on_cluster(scheduler, logs, selection, update)
    report_losses(trace)
    return trace, inside


def report_losses(trace: Trace) -> None:
    for note in trace.skipped[:10]:
        warn(f"skipped {note}")
    if len(trace.skipped) > 10:
        warn(f"skipped {len(trace.skipped) - 10} more files")
    damaged = trace.messages.filter(level="damaged")
    if damaged.height:
        first = trace.where(damaged["source"][0], damaged["line"][0])
        warn(f"lines cut short and not counted: {damaged.height:,}, the first at {first}")


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def print_json(value: dict[str, Any]) -> None:
    try:
        text = json.dumps(value, allow_nan=False)
    except ValueError:  # JSON has no NaN or infinity, so they go as text
        text = json.dumps(_finite(value))
    click.echo(text)


def emit(result: R, as_json: bool, render: Callable[[R], RenderableType]) -> None:
    if as_json:
        print_json(result.to_json())
        return
    output = console()
    if output.is_terminal:
        output.print(render(result))
        return
    with output.capture() as captured:
        output.print(render(result))
    # Rich pads each row to the width of its table, which shows when the text is pasted.
    click.echo("\n".join(line.rstrip(" ") for line in captured.get().split("\n")), nl=False)
