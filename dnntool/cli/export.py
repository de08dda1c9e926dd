import os
import sys

import click

from dnntool.cli.options import filter_options, load_logs, logs_argument, probe_option, warn
from dnntool.cli.peak_options import PeaksOf, peak_options
from dnntool.report.export import DIFF_FORMATS, FORMATS, export, format_of, write
from dnntool.report.output import check_destination
from dnntool.trace import Selection

_NOT_FOR_TERMINALS = ("perfetto", "html", "parquet")


@click.command("export")
@logs_argument
@click.option(
    "--to", type=click.Choice(list(FORMATS)), help="The format.  [default: by FILE's suffix]"
)
@click.option("-o", "--output", metavar="FILE", help="Where to write.  [default: standard output]")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option(
    "--baseline",
    metavar="LOG",
    multiple=True,
    help=f"Export the diff from this earlier run ({', '.join(DIFF_FORMATS)}).",
)
@click.option(
    "--benchdnn", metavar="CMD", help="What starts each reproducer: './benchdnn --mode=P'."
)
@probe_option
@peak_options
@filter_options
def command(
    logs: tuple[str, ...],
    to: str | None,
    output: str | None,
    force: bool,
    baseline: tuple[str, ...],
    benchdnn: str | None,
    probe: bool,
    peaks_of: PeaksOf | None,
    selection: Selection,
) -> None:
    """Write benchdnn reproducers, a Perfetto trace, an HTML report, Parquet or CSV."""
    output = None if output == "-" else output
    to = to or format_of(output or "")
    if peaks_of and (to != "html" or baseline):
        raise click.UsageError("peaks are for the roofline in the HTML report of one run")
    if benchdnn and to != "benchdnn":
        raise click.UsageError("--benchdnn goes with --to benchdnn")
    if output is not None:
        _refuse_input(output, (*logs, *baseline))
        check_destination(output, force=force)
    elif to in _NOT_FOR_TERMINALS and sys.stdout.isatty():
        raise click.UsageError(f"{to} is not for a terminal; add -o FILE{FORMATS[to]}")

    trace = load_logs(logs, selection)
    subject = trace
    if baseline:
        from dnntool.analysis.diff import diff

        subject = diff(load_logs(baseline, selection), trace)  # type: ignore[assignment]
    peaks, benchdnn = peaks_of(trace) if peaks_of else None, benchdnn or "benchdnn"
    if output is None:
        notes = write(subject, to, sys.stdout.buffer, peaks=peaks, benchdnn=benchdnn, probe=probe)
    else:
        notes = export(
            subject, to, output, force=force, peaks=peaks, benchdnn=benchdnn, probe=probe
        ).notes
    for note in notes:
        warn(note)


def _refuse_input(output: str, logs: tuple[str, ...]) -> None:
    if os.path.isfile(output):
        for log in filter(os.path.isfile, logs):
            if os.path.samefile(log, output):
                raise click.UsageError(f"{output} is the log being read; name another file")
