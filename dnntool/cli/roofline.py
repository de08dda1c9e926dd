from pathlib import Path

import click

from dnntool.analysis.roofline import roofline
from dnntool.cli.options import emit, filter_options, json_option, load_logs, logs_argument
from dnntool.cli.peak_options import PeaksOf, peak_options
from dnntool.report.output import atomic_file, check_destination
from dnntool.report.text.roofline import render
from dnntool.trace import Selection

_IMAGES = (".png", ".svg", ".pdf")


@click.command("roofline")
@logs_argument
@peak_options
@click.option("-o", "--output", metavar="FILE", help=f"Also draw it: {', '.join(_IMAGES)}.")
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@click.option("-n", "--limit", type=click.IntRange(1, 1 << 31), default=20, help="Rows to print.")
@json_option
@filter_options
def command(
    logs: tuple[str, ...],
    peaks_of: PeaksOf | None,
    output: str | None,
    force: bool,
    limit: int,
    as_json: bool,
    selection: Selection,
) -> None:
    """How close each kernel is to the machine's peaks."""
    suffix = Path(output or "").suffix.lower()
    if output is not None:
        if suffix not in _IMAGES:
            raise click.BadParameter(f"must end in {', '.join(_IMAGES)}", param_hint="--output")
        check_destination(output, force=force)
    trace = load_logs(logs, selection)
    result = roofline(trace, peaks_of(trace) if peaks_of else None)
    if output is not None:
        from dnntool.report.plots import roofline_plot
        from dnntool.report.plots.canvas import image

        with atomic_file(output, force=force) as file:
            file.write(image(lambda ax: roofline_plot.draw(result, ax), suffix[1:]))
    emit(result, as_json, lambda rows: render(rows, limit))
