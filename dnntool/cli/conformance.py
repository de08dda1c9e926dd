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
@click.option(
    "--timeout", default=60.0, show_default=True, metavar="SECONDS", help="A slower kernel fails."
)
@click.option("--in-process", is_flag=True, help="Use no worker process, as for a debugger.")
@json_option
def command(
    cases: tuple[str, ...], engine: Engine, timeout: float, in_process: bool, as_json: bool
) -> None:
    """Test every implementation of an engine against the references.

    CASE is the start of a case's name, such as matmul or convolution/backward_data.
    Exits with 1 if a case fails, or if the engine takes no problem at all.
    """
    from dnntool.checks.conformance import conformance
    from dnntool.report.text.conformance import render

    with progress_bar("Testing") as update:
        result = conformance(
            engine,
            cases,
            lambda done, total, _: update(done, total),
            timeout=timeout,
            in_process=in_process,
        )
    emit(result, as_json, render)
    sys.exit(0 if result.ok else 1)
