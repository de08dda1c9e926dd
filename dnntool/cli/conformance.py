"""`dnntool conformance`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from dnntool.cli import engine_options as shared
from dnntool.cli.options import emit, json_option

if TYPE_CHECKING:
    pass


@click.command()
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@shared.engine_options("numpy")
@shared.kernels_option
@click.option(
    "--timeout", default=60.0, show_default=True, metavar="SECONDS", help="A slower kernel fails."
)
@shared.in_process_option
@json_option
def command(
    cases: tuple[str, ...],
    request: shared.EngineRequest,
    timeout: float,
    in_process: bool,
    as_json: bool,
) -> None:
    """Test every implementation of an engine against the references.

    CASE is the start of a case's name, such as matmul or convolution/backward_data.
    Exits with 1 if a case fails, or if the engine takes no problem at all.
    """
    from dnntool.checks.conformance import conformance
    from dnntool.report.text.conformance import render

    engine = request.choose()
    with shared.progress("Testing") as update:
        result = conformance(
            engine,
            cases,
            update,
            timeout=timeout,
            in_process=in_process,
        )
    emit(result, as_json, render)
    sys.exit(0 if result.ok else 1)
