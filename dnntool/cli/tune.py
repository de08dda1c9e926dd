"""`dnntool tune`"""

from __future__ import annotations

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


@click.command()
@logs_argument
@engine_options(default="onednn")
@kernels_option
@click.option(
    "--top",
    type=click.IntRange(min=1),
    default=10,
    show_default=True,
    metavar="N",
    help="Tune the N costliest problems.",
)
@click.option(
    "--id", "ids", type=int, multiple=True, help="Only this problem, as `why` numbers it."
)
@click.option(
    "--budget",
    type=click.FloatRange(0, min_open=True),
    default=30,
    show_default=True,
    metavar="SECONDS",
    help="Stop after this long.",
)
@click.option(
    "--threads", type=click.IntRange(1, 4096), metavar="N", help="[default: as in the log]"
)
@click.option("--seed", type=int, default=0, help="Of the inputs.")
@click.option("--all", "show_all", is_flag=True, help="Show every candidate, not the fastest.")
@filter_options
@json_option
def command(
    logs: tuple[str, ...],
    engine: Engine,
    ids: tuple[int, ...],
    show_all: bool,
    selection: Selection,
    as_json: bool,
    **options: Any,
) -> None:
    """Time other implementations, layouts, types and thread counts for the costliest problems."""
    from dnntool.lab.tune import tune
    from dnntool.report.text.tune import render

    # The filters choose problems; the reorders around them are needed whatever their kind.
    selected = load_logs(logs, selection)
    trace, chosen = selected.whole, set(selected.events["sig"].unique())
    if unknown := set(ids) - chosen:
        raise DnntoolError(f"there is no problem {min(unknown)}; `dnntool why` lists them")
    with progress_bar("Tuning") as update:
        result = tune(
            trace,
            engine,
            ids=ids or chosen,
            progress=lambda done, total, _: update(done, total),
            **options,
        )
    if not (result.problems or result.skipped):
        raise DnntoolError(
            "no problem passes the filters"
            if selection
            else "the log has no exec or create line; record one with ONEDNN_VERBOSE=1"
        )
    emit(result, as_json, lambda result: render(result, None) if show_all else render(result))
