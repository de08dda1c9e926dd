"""`dnntool replay`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli.engine_options import engine_options, kernels_option
from dnntool.cli.options import (
    emit,
    filter_options,
    json_option,
    load_logs,
    logs_argument,
    progress_bar,
)
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.runtime import Engine
    from dnntool.trace import Selection

_POSITIVE = click.IntRange(min=1)


@click.command()
@logs_argument
@engine_options(default="numpy")
@kernels_option
@click.option("--top", type=_POSITIVE, metavar="N", help="Only the N costliest problems.")
@click.option("--force-impl", metavar="NAME", help="Run this implementation, not the first pick.")
@click.option(
    "--warmup", type=click.IntRange(min=0), metavar="N", help="Untimed runs.  [default: 1 to 5]"
)
@click.option("--repeats", type=_POSITIVE, metavar="N", help="Timed runs.  [default: 3 to 100]")
@click.option(
    "--threads", type=click.IntRange(1, 4096), metavar="N", help="[default: as in the log]"
)
@click.option(
    "--memory-limit",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="GIB",
    help="Skip problems that need more.  [default: half of the machine's memory]",
)
@click.option(
    "--timeout",
    type=float,
    default=300,
    metavar="SECONDS",
    help="A call that takes longer fails.  [default: 300]",
)
@click.option("--in-process", is_flag=True, help="Use no worker process, as for a debugger.")
@click.option("--seed", type=int, default=0, help="Of the inputs.")
@click.option("--all", "show_all", is_flag=True, help="Show every problem, not the first 30.")
@filter_options
@json_option
def command(
    logs: tuple[str, ...],
    engine: Engine,
    force_impl: str | None,
    memory_limit: float | None,
    show_all: bool,
    selection: Selection,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the logged problems on an engine, and time them beside the log.

    Exits with 1 if a problem that the engine accepted raises an error, crashes or hangs.
    """
    from dnntool.lab.replay import replay
    from dnntool.report.text.replay import render

    trace = load_logs(logs, selection)
    with progress_bar("Replaying") as update:
        result = replay(
            trace,
            engine,
            impl=force_impl,
            memory_limit=int(memory_limit * 2**30) if memory_limit and memory_limit > 0 else None,
            progress=lambda done, total, _: update(done, total),
            **options,
        )
    if not (result.replayed or result.skipped or result.failed):
        raise DnntoolError(
            "no problem passes the filters"
            if selection
            else "the log has no exec or create line of a primitive; set ONEDNN_VERBOSE=1"
        )
    emit(result, as_json, lambda result: render(result, None) if show_all else render(result))
    sys.exit(1 if result.failed else 0)
