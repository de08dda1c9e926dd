import click

from dnntool.analysis.summary.breakdown import DEFAULT_FIELDS, STATISTICS, top
from dnntool.cli.options import (
    emit,
    filter_options,
    json_option,
    load_logs,
    load_on_cluster,
    logs_argument,
    scheduler_option,
)
from dnntool.report.export.spreadsheet import safe_for_csv
from dnntool.report.text.top import render
from dnntool.trace import Selection, tables
from dnntool.trace.fields import FIELDS, field_names

_TABLE_ROWS = 20


@click.command("top")
@logs_argument
@click.option(
    "--by", default=",".join(DEFAULT_FIELDS), metavar="F,F", help=f"Any of {', '.join(FIELDS)}."
)
@click.option("--op", type=click.Choice(tables.Op.categories.to_list()), default="exec")
@click.option("--sort", default="ms", metavar="COLUMN", help=f"One of {', '.join(STATISTICS)}.")
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 1 << 31),
    help=f"Rows to print.  [default: {_TABLE_ROWS} in a table, all in JSON and CSV]",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@scheduler_option
@filter_options
def command(
    logs: tuple[str, ...],
    by: str,
    op: str,
    sort: str,
    limit: int | None,
    as_csv: bool,
    as_json: bool,
    scheduler: str | None,
    selection: Selection,
) -> None:
    """Ranked breakdown by any fields."""
    if as_csv and as_json:
        raise click.UsageError("choose --csv or --json")
    fields = field_names(by)
    limit = limit or (None if as_csv or as_json else _TABLE_ROWS)
    if scheduler:
        trace, _ = load_on_cluster(scheduler, logs, selection)
    else:
        trace = load_logs(logs, selection)
    result = top(trace, fields, op=op, sort=sort, limit=limit)
    if as_csv:
        click.echo(safe_for_csv(result.rows).write_csv(), nl=False)
    else:
        emit(result, as_json, lambda rows: render(rows, limit or _TABLE_ROWS, sort))
