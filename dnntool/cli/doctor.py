"""`dnntool doctor`"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

import click

from dnntool.cli.engine_options import probe_options
from dnntool.cli.options import emit, filter_options, json_option, load_logs, logs_argument
from dnntool.errors import DnntoolError

if TYPE_CHECKING:
    from dnntool.trace import Selection


def _ids(values: tuple[str, ...]) -> list[str]:
    return [name for value in values for name in value.split(",") if name]


@click.command("doctor")
@logs_argument
@click.option("--rule", "rules", multiple=True, metavar="ID", help="Run only these rules.")
@click.option("--skip", multiple=True, metavar="ID", help="Leave out these rules.")
@click.option("--all", "show_all", is_flag=True, help="Show trivial findings and all evidence.")
@click.option(
    "--fail", is_flag=True, help="Exit with status 1 on a finding, or 2 if nothing can be judged."
)
@probe_options
@filter_options
@json_option
def command(
    logs: tuple[str, ...],
    rules: tuple[str, ...],
    skip: tuple[str, ...],
    show_all: bool,
    fail: bool,
    probe: bool,
    lib: str | None,
    selection: Selection,
    as_json: bool,
) -> None:
    """What is wrong and what to do, costliest first."""
    from dnntool.analysis.doctor import MIN_SHARE, doctor
    from dnntool.lab.probe import with_proofs
    from dnntool.report.text.doctor import render

    least = 0 if show_all else MIN_SHARE
    trace = load_logs(logs, selection)
    diagnosis = doctor(trace, rules=_ids(rules), skip=_ids(skip), min_share=least)
    if probe:
        diagnosis = with_proofs(trace, diagnosis, lib=lib)
    emit(diagnosis, as_json, lambda result: render(result, all_evidence=show_all))
    if fail and diagnosis.findings:
        sys.exit(1)
    if fail and diagnosis.unjudged:
        raise DnntoolError("the log has nothing to judge, so it cannot pass")
