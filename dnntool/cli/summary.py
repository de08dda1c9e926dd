from dataclasses import replace

import click

from dnntool.analysis.summary import summary
from dnntool.cli.options import (
    emit,
    filter_options,
    json_option,
    load_logs,
    load_on_cluster,
    logs_argument,
    scheduler_option,
)
from dnntool.report.text.summary import render
from dnntool.trace import Selection


@click.command("summary")
@logs_argument
@json_option
@scheduler_option
@filter_options
def command(
    logs: tuple[str, ...], as_json: bool, scheduler: str | None, selection: Selection
) -> None:
    """Where the time went."""
    if scheduler:
        trace, inside = load_on_cluster(scheduler, logs, selection)
        result = replace(summary(trace), coverage=inside)
    else:
        result = summary(load_logs(logs, selection))
    emit(result, as_json, render)
