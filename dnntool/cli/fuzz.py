"""`dnntool fuzz`"""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import click

from dnntool.checks.results import CHECKS
from dnntool.cli import engine_options as shared
from dnntool.cli.options import console, json_option, print_json, progress_bar
from dnntool.cli.program_options import programs_options, save_programs
from dnntool.errors import DnntoolError


@click.command()
@shared.engine_options("onednn, or numpy for --kernels", several_libs=True)
@shared.kernels_option
@click.option("--kind", metavar="KIND,...", help="Only these kinds.")
@click.option(
    "--budget",
    type=float,
    metavar="SECONDS",
    help="Stop after this long, shrinking included.  [default: 60, or none with --count]",
)
@click.option("--count", type=int, metavar="N", help="Stop after this many problems.")
@click.option("--seed", default=0, show_default=True, help="For the problems and their inputs.")
@click.option("--scale", default=1.0, show_default=True, help="Make problems this much larger.")
@click.option(
    "--threads",
    type=click.IntRange(1, 4096),
    multiple=True,
    metavar="N",
    help="A thread count to use; repeat it for several.  [default: from 1 to 7]",
)
@click.option("--checks", default=",".join(CHECKS), show_default=True, metavar="NAME,...")
@click.option("--timeout", type=float, metavar="SECONDS", help="For one create or execute.")
@click.option("--jobs", "-j", type=int, metavar="N", help="Problems at once.  [default: the cores]")
@programs_options
@json_option
def command(
    request: shared.EngineRequest, output: str | None, force: bool, as_json: bool, **options: Any
) -> None:
    """Generate problems and check them, to find faults in an engine or in your kernels.

    Each failure is shrunk to a minimal problem, and those of one cause are reported once. Ctrl-C
    prints what was found so far. Exits with 1 on a finding, and with 2 if nothing could be checked.
    """
    from dnntool.checks.fuzz import fuzz
    from dnntool.report.text.fuzz import render

    if not (request.name or request.kernels):
        request = replace(request, name="onednn")
    engines = request.choose_each()
    with progress_bar("Fuzzing") as update:
        result = fuzz(engines, isa=request.isa, progress=update, **options)
    if as_json:
        print_json(result.to_json())
    else:
        console().print(render(result, one_line=True), crop=False)
    save_programs([fault.finding for fault in result.findings], output, force)
    if result.cancelled:
        raise KeyboardInterrupt
    if result.findings:
        sys.exit(1)
    if result.errors:
        raise result.errors[0]
    if not result.problems:
        reasons = [*result.skipped, *reversed(result.notes)]
        raise DnntoolError(f"nothing was checked: {reasons[0]}")
