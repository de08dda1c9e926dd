import click

from dnntool.analysis.filters import Filter
from dnntool.analysis.summary import summary
from dnntool.cli.options import emit, filter_options, json_option, load_logs, logs_argument
from dnntool.report.summary import render


@click.command("summary")
@logs_argument
@json_option
@filter_options
def command(logs: tuple[str, ...], as_json: bool, only: Filter) -> None:
    """Where the time went."""
    emit(summary(load_logs(logs), only), as_json, render)
