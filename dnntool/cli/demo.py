from __future__ import annotations

import click

from dnntool.cli.engine_options import EngineRequest, engine_options
from dnntool.cli.options import json_option, print_json


@click.command("demo")
@click.option("-o", "--output", type=click.Path(dir_okay=False), help="Also save the log here.")
@click.option("--force", is_flag=True, help="Replace the output file if it exists.")
@json_option
@engine_options("numpy")
def command(output: str | None, force: bool, as_json: bool, request: EngineRequest) -> None:
    """Run a small network in the runtime and open it."""
    from dnntool.analysis.summary import summary
    from dnntool.cli.tui import show
    from dnntool.lab.demo import record
    from dnntool.report.output import write_text
    from dnntool.trace import read_text

    log = record(request.choose())
    if output:
        write_text(output, log, force=force)
    trace = read_text(log, output or "demo")
    if as_json:
        print_json(summary(trace).to_json())
    else:
        show(trace)
