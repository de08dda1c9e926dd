"""`dnntool replay`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli import engine_options as shared
from dnntool.cli.options import (
    emit,
    filter_options,
    json_option,
)
from dnntool.cli.problem_options import load_problems, problems_input
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.trace import Selection

_POSITIVE = click.IntRange(min=1)


@click.command()
@problems_input
@shared.engine_options(several_libs=True)
@shared.kernels_option
@click.option("--top", type=_POSITIVE, metavar="N", help="Only the N costliest problems.")
@click.option("--force-impl", metavar="NAME", help="Run this implementation, not the first pick.")
@click.option(
    "--warmup", type=click.IntRange(min=0), metavar="N", help="Untimed runs.  [default: 1 to 5]"
)
@click.option("--repeats", type=_POSITIVE, metavar="N", help="Timed runs.  [default: 3 to 100]")
@shared.threads_option
@shared.memory_limit_option
@click.option(
    "--timeout", default=300.0, show_default=True, metavar="SECONDS", help="A slower call fails."
)
@shared.in_process_option
@shared.seed_option
@click.option("--all", "show_all", is_flag=True, help="Show every problem, not the first 30.")
@filter_options
@json_option
def command(
    logs: tuple[str, ...],
    problems: tuple[str, ...],
    request: shared.EngineRequest,
    force_impl: str | None,
    show_all: bool,
    selection: Selection,
    as_json: bool,
    **options: Any,
) -> None:
    """Run the logged problems on an engine, and time them beside the log.

    With several --lib, the builds take turns on each problem and are compared with the first.

    Exits with 1 if a problem that the engine accepted raises an error, crashes or hangs.
    """
    from dnntool.lab.replay import Replay, replay
    from dnntool.report.text.replay import render

    trace = load_problems(logs, problems, selection)
    engines = request.choose_each([trace])
    with shared.progress("Replaying") as update:
        result = replay(trace, engines, impl=force_impl, progress=update, **options)
    timed = result.replayed if isinstance(result, Replay) else result.compared
    if not (timed or result.skipped or result.failed):
        raise DnntoolError(
            "no problem passes the filters"
            if selection
            else "the log has no exec or create line of a primitive; set ONEDNN_VERBOSE=1"
        )
    emit(result, as_json, lambda result: render(result, None) if show_all else render(result))
    sys.exit(1 if result.failed else 0)
