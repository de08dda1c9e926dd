"""`dnntool optimize`"""

from __future__ import annotations

import signal

import click

from dnntool.cli.options import emit, json_option, warn
from dnntool.lab.optimize import BUDGET_S
from dnntool.report.output import check_destination, write_text

_STDOUT, _STDERR = 1, 2


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("program", metavar="-- CMD...", nargs=-1, required=True)
@click.option(
    "--tolerance",
    type=float,
    metavar="X",
    help="Accept this relative error, such as 0.02, which lets bf16 and int8 win.",
)
@click.option(
    "--budget",
    default=BUDGET_S,
    show_default=True,
    metavar="SECONDS",
    help="Stop this long after the program has ended.",
)
@click.option("--recipe", "recipes", multiple=True, metavar="NAME", help="Try only these recipes.")
@click.option("-o", "--output", metavar="FILE.py", help="Save the lines of the best trial.")
@click.option("--force", is_flag=True, help="Replace FILE.py if it exists.")
@json_option
def command(
    program: tuple[str, ...],
    tolerance: float | None,
    budget: float,
    recipes: tuple[str, ...],
    output: str | None,
    force: bool,
    as_json: bool,
) -> None:
    """Run a PyTorch script once, then try, check and time speed-ups on copies of its model."""
    from dnntool.capture.model_script import run_script
    from dnntool.capture.signals import exit_like
    from dnntool.lab.optimize.search import check_options
    from dnntool.optimizing import optimize_taken, private_folder
    from dnntool.report.text.optimize import render

    wanted = [name for value in recipes for name in value.split(",")] or None
    check_options(tolerance, budget, wanted)
    if output is not None:
        check_destination(output, force=force)
    with private_folder() as folder:
        status = run_script(program, folder, output=_STDERR if as_json else _STDOUT)
        if not status:
            result = optimize_taken(
                folder, tolerance=tolerance, budget=budget, recipes=wanted, progress=_report
            )
    if status:
        ending = (
            f"exited with status {status}" if status > 0 else f"got {signal.strsignal(-status)}"
        )
        warn(f"the program {ending}, so nothing was tried")
        exit_like(status)
    try:
        emit(result, as_json, lambda result: render(result, with_code=False))
        if result.best and not as_json:
            click.echo(f"\n{result.best.code}", nl=False)  # as it is, however narrow the terminal
    finally:
        if output is not None and result.best:
            write_text(output, result.best.code, force=force)
    if output is not None and not result.best:
        warn(f"{output} was not written, because nothing won")
    if result.cancelled:
        raise KeyboardInterrupt


def _report(seconds: int, budget: int, activity: str) -> None:
    warn(f"[{seconds} of {budget} s] {activity}")
