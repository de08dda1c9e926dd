"""What `run` says when the program has ended: one screen of results, and any doubts."""

import signal
from collections.abc import Iterator, Sequence

import polars as pl
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from dnntool.analysis.doctor import UNTRUSTED, Diagnosis
from dnntool.analysis.steps.recorded import thinned_from
from dnntool.analysis.summary import Summary
from dnntool.report.style import heading, plain
from dnntool.report.text import doctor, steps
from dnntool.report.text.summary import machines, totals
from dnntool.report.text.top import Fitted
from dnntool.trace import Trace

_SHOWN = 3


def render(summary: Summary, diagnosis: Diagnosis) -> RenderableType:
    """Renders the heart of `summary` and `doctor` in about one screen."""
    warnings = (plain(warning, "bold red") for warning in summary.warnings)
    parts: list[RenderableType] = [*warnings, *machines(summary), Text()]
    if summary.steps:
        parts += steps.render_lines(summary.steps, limit=_SHOWN)
        if summary.exec_calls:
            parts += [heading(f"oneDNN, {steps.logged_part(summary.steps)}"), *totals(summary)]
    else:
        parts += totals(summary)
        if summary.exec_calls:
            hotspots = summary.hotspots.drop("dtype").head(_SHOWN)
            parts += [heading("Costliest problems"), Fitted(hotspots)]
    return Group(*parts, Text(), *_findings(diagnosis, summary.warnings))


def _findings(diagnosis: Diagnosis, warnings: Sequence[str]) -> Iterator[RenderableType]:
    if diagnosis.findings or not diagnosis.unjudged:
        yield plain(f"{doctor.verdict(diagnosis)}.", "bold")
    if diagnosis.unjudged and diagnosis.unjudged != " ".join(warnings):
        yield plain(doctor.nothing_judged(diagnosis), "bold yellow")
    elif diagnosis.unjudged:
        yield plain("Execution was not judged, for the reason above.", "bold yellow")
    for finding in diagnosis.findings[:_SHOWN]:
        colour = "red" if doctor.is_major(finding) else "yellow"
        yield Text("  ").join([plain(finding.rule, f"bold {colour}"), plain(doctor.stake(finding))])
        if finding.rule != UNTRUSTED:  # the report has begun with its message
            lines = map(plain, [finding.message, *finding.remedy.splitlines()[:1]])
            yield Padding(Group(*lines), (0, 0, 0, 2), expand=False)
    if others := diagnosis.findings[_SHOWN:]:
        yield plain(f"Also: {', '.join(finding.rule for finding in others)}.", "dim")
    yield from (plain(f"Rule failed: {failure}", "red") for failure in diagnosis.broken)


def doubts_about_scopes(trace: Trace) -> str:
    """Returns a warning about scopes, or ""."""
    scopes = trace.scopes.filter(kind="scope")
    if scopes.is_empty():
        return ""
    process = pl.col("thread").cast(pl.String).str.split("/").list.first()
    count = scopes.select(process.n_unique().over("source").max()).item()
    if count == 1:
        return ""
    return (
        f"{count} processes share one output and oneDNN's lines name none of them, so a call may "
        "be credited to another's module. Let the launcher tag lines, as `torchrun --tee 1` does."
    )


def describe_end(returncode: int, trace: Trace) -> str:
    """Returns how the program failed and its last primitive, or "" if it succeeded."""
    if not returncode:
        return ""
    names = {member.value: member.name for member in signal.Signals}
    how = f"exited with status {returncode}"
    if returncode < 0:
        how = f"was killed by {names.get(-returncode, f'signal {-returncode}')}"
    last = trace.events.filter(trace.events["op"].is_in(["exec", "create"])).tail(1)
    if last.is_empty() or thinned_from(trace):
        return f"The program {how}."
    event = last.row(0, named=True)
    primitive = "{kind} {impl} {problem}".format_map(trace.signature(event["sig"]))
    where = trace.where(event["source"], event["line"])
    # An execution is logged when it ends, so one that crashes leaves only its create.
    what = "created, with no run finished since" if event["op"] == "create" else "run to its end"
    return f"The program {how}. Last primitive {what}: {primitive} ({where})"
