"""The input of commands that run problems: logs, or benchdnn's command lines and batch files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from dnntool.cli.options import load_logs, report_losses

if TYPE_CHECKING:
    from dnntool.trace import Selection, Trace


def problems_input(command: Any) -> Any:
    """Add the parameters `logs` and `problems`, which `load_problems` takes."""
    text = "A benchdnn command line, such as '--matmul --dt=bf16 64x512:512x512'."
    command = click.option("--problem", "problems", multiple=True, help=text)(command)
    return click.argument("logs", metavar="[LOG|BATCH]...", nargs=-1)(command)


def load_problems(paths: Sequence[str], problems: Sequence[str], selection: Selection) -> Trace:
    from dnntool.analysis.select import select
    from dnntool.trace.read.benchdnn import read_benchdnn
    from dnntool.trace.read.benchdnn.words import is_batch_file

    batches = list(filter(is_batch_file, paths))
    if not (paths or problems):
        raise click.UsageError("give a log, a benchdnn batch file or --problem")
    if not (batches or problems):
        return load_logs(paths, selection)
    if logs := [path for path in paths if path not in batches]:
        raise click.UsageError(f"{logs[0]} is no batch file; logs and benchdnn problems run apart")
    trace = read_benchdnn(problems, batches)
    report_losses(trace)
    return select(trace, selection) if selection else trace
