"""`dnntool tune`"""

from __future__ import annotations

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


@click.command()
@problems_input
@shared.engine_options()
@shared.kernels_option
@click.option("--top", default=10, show_default=True, metavar="N", help="Tune the N costliest.")
@click.option(
    "--id", "ids", type=int, multiple=True, help="Only this problem, as `why` numbers it."
)
@click.option(
    "--budget", default=30.0, show_default=True, metavar="SECONDS", help="Stop after this long."
)
@shared.threads_option
@shared.seed_option
@click.option("--all", "show_all", is_flag=True, help="Show every candidate, not the fastest.")
@filter_options
@json_option
def command(
    logs: tuple[str, ...],
    problems: tuple[str, ...],
    request: shared.EngineRequest,
    ids: tuple[int, ...],
    show_all: bool,
    selection: Selection,
    as_json: bool,
    **options: Any,
) -> None:
    """Time other implementations, layouts, types and thread counts for the costliest problems."""
    from dnntool.lab.tune import tune
    from dnntool.report.text.tune import render

    trace = load_problems(logs, problems, selection)
    if unknown := set(ids) - set(trace.events["sig"].unique()):
        raise DnntoolError(f"there is no problem {min(unknown)}; `dnntool why` lists them")
    engine = request.choose([trace], ids=ids or None)
    with shared.progress("Tuning") as update:
        result = tune(trace, engine, ids=ids or None, progress=update, **options)
    if not (result.problems or result.skipped):
        raise DnntoolError(
            "no problem passes the filters"
            if selection
            else "the log has no exec or create line; record one with ONEDNN_VERBOSE=1"
        )
    emit(result, as_json, lambda result: render(result, None) if show_all else render(result))
