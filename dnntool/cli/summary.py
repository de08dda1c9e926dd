from dataclasses import replace

import click

from dnntool.analysis.filters import Filter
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


@click.command("summary")
@logs_argument
@json_option
@scheduler_option
@filter_options
def command(logs: tuple[str, ...], as_json: bool, scheduler: str | None, only: Filter) -> None:
    """Where the time went."""
    if scheduler:
        trace, inside = load_on_cluster(scheduler, logs, only)
        result = replace(summary(trace), coverage=inside)
    else:
        result = summary(load_logs(logs), only)
    emit(result, as_json, render)
