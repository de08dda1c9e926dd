"""`dnntool conformance`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from dnntool.cli.engine_options import engine_options, kernels_option
from dnntool.cli.options import emit, json_option, progress_bar

if TYPE_CHECKING:
    from dnntool.runtime import Engine


@click.command()
@click.argument("cases", metavar="[CASE]...", nargs=-1)
@engine_options(default="numpy")
@kernels_option
@json_option
def command(cases: tuple[str, ...], engine: Engine, as_json: bool) -> None:
    """Test every implementation of an engine against the references.

    CASE is the start of a case's name, such as matmul or convolution/backward_data.
    Exits with 1 if a case fails, or if the engine takes no problem at all.
    """
    from dnntool.checks.conformance import conformance
    from dnntool.report.text.conformance import render

    with progress_bar("Testing") as update:
        result = conformance(engine, cases, update)
    emit(result, as_json, render)
    sys.exit(0 if result.ok else 1)
