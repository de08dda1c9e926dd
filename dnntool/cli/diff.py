"""`dnntool diff`"""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli.options import emit, filter_options, json_option, load_logs, warn
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.trace import Selection


class _Percent(click.ParamType):
    name = "pct"

    def convert(self, value: Any, param: Any, ctx: Any) -> float:
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)%?", str(value)):
            self.fail(f"{value!r} is not a percentage", param, ctx)
        return float(str(value).removesuffix("%"))


@click.command("diff")
@click.argument("before", metavar="A")
@click.argument("after", metavar="B")
@click.option(
    "--fail-above", type=_Percent(), help="Exit with status 1 if a step of B is this much slower."
)
@click.option(
    "--threshold", type=_Percent(), default=5, show_default=True, help="The least change to report."
)
@click.option("--all", "show_all", is_flag=True, help="Show unchanged rows too.")
@click.option(
    "-n", "--limit", type=click.IntRange(0), help="Rows; 0 for all.  [default: those that matter]"
)
@filter_options
@json_option
def command(
    before: str,
    after: str,
    fail_above: float | None,
    threshold: float,
    show_all: bool,
    limit: int | None,
    selection: Selection,
    as_json: bool,
) -> None:
    """What changed from run A to run B, each a file, a folder or -."""
    from dnntool.analysis.diff import diff
    from dnntool.report.text.diff import measured, render

    if before == after == "-":
        raise DnntoolError("only one of the two logs can be standard input")
    traces = [load_logs([log], selection) for log in (before, after)]
    result = diff(*traces, threshold=threshold / 100)
    if result.steps or (result.before.exec_ms and result.after.exec_ms):
        emit(result, as_json, lambda result: render(result, limit, show_all))
    if result.change is None:
        raise DnntoolError(f"cannot compare {before} with {after}: {result.incomparable}")
    if fail_above is not None and result.change * 100 > fail_above + 1e-9:
        what = measured(result).lower()
        warn(f"{what} changed by {result.change:+.1%}, above the limit of {fail_above:g}%")
        sys.exit(1)
