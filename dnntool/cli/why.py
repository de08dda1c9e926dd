import os

import click

from dnntool.cli.engine_options import probe_options
from dnntool.cli.options import emit, filter_options, json_option, load_logs
from dnntool.lab.probe import explain
from dnntool.report.text.why import render
from dnntool.trace import Selection

_SHOWN = 10


@click.command("why")
@click.argument("logs", metavar="LOG... [ID]", nargs=-1, required=True)
@click.option("--all", "everything", is_flag=True, help="List routine rejections too, in order.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 1 << 31),
    help=f"Decisions to print.  [default: {_SHOWN}, all in JSON]",
)
@probe_options
@json_option
@filter_options
def command(
    logs: tuple[str, ...],
    everything: bool,
    limit: int | None,
    probe: bool,
    lib: str | None,
    as_json: bool,
    selection: Selection,
) -> None:
    """Why each implementation was chosen. ID is a number from `top` or `summary`."""
    last = logs[-1].removeprefix("#")
    has_id = len(logs) > 1 and last.isdecimal() and not os.path.exists(logs[-1])
    trace = load_logs(logs[:-1] if has_id else logs, selection)
    result = explain(trace, int(last) if has_id else None, probe=probe, lib=lib)
    result = result.head(limit) if as_json and limit else result
    emit(result, as_json, lambda dispatch: render(dispatch, limit or _SHOWN, everything))
