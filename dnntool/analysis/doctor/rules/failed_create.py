"""The library reported an error, refused a call, or had no implementation for a problem."""

import re
from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import EVIDENCE_ROWS, Case
from dnntool.analysis.dispatch import Decision
from dnntool.analysis.dispatch.refused import last_word, may_have_refusals, refused
from dnntool.analysis.units import counted
from dnntool.model import Evidence, Finding

_HARMLESS = "unused primitive execution argument"
_FALLBACK = "A framework may have caught this and run slower code of its own."
_REPRODUCE = "`dnntool export LOG --to benchdnn` writes reproducers for a bug report."
_ERROR_REMEDY = f"""The library's own words are above; the call returned an error status.
Out of resources or memory: use a smaller batch. For other GPU errors, update the driver.
{_REPRODUCE}"""
_CHECK_REMEDY = f"Fix the shapes, types or arguments that the message names. {_FALLBACK}"


def rule(case: Case) -> Iterator[Finding]:
    messages = case.trace.messages.filter(pl.col("level").is_in(["error", "check"]))
    messages = messages.filter(~pl.col("text").str.contains(_HARMLESS, literal=True))
    for level, what, remedy in (
        ("error", "oneDNN reported", _ERROR_REMEDY),
        ("check", "oneDNN refused a call, with", _CHECK_REMEDY),
    ):
        distinct = messages.filter(level=level).group_by("text", maintain_order=True)
        rows = distinct.agg(pl.len(), pl.col("line", "source").first())
        if rows.height:
            count = int(rows["len"].sum())
            evidence = tuple(
                Evidence(f"{text} ({times:,} times)" if times > 1 else text, line, source)
                for text, times, line, source in rows.head(EVIDENCE_ROWS).rows()
            )
            message = f"{what} {counted(count, 'error')}: {_without_location(rows['text'][0])}"
            yield Finding("failed-create", message, remedy, evidence=evidence)
    yield from _all_rejected(case)


def _without_location(text: str) -> str:
    return ", ".join(part for part in text.split(",") if not re.search(r"\.[ch]pp:", part))


def _all_rejected(case: Case) -> Iterator[Finding]:
    if not may_have_refusals(case.trace):
        return
    ids = refused(case.trace, case.dispatch)["id"].to_list()
    if not ids:
        return
    decisions = [case.dispatch.decision(id) for id in ids[:EVIDENCE_ROWS]]
    first = decisions[0]
    last = last_word(first.rejected)
    action = next(filter(None, (each.action for each in (last, *first.rejected))), None)
    yield Finding(
        "failed-create",
        f"every implementation rejected {_named(first)}"
        + (f" and {counted(len(ids) - 1, 'other problem')}" if len(ids) > 1 else "")
        + f": {last.reason}",
        (f"To get a kernel, {action}. " if action else "")
        + f"`dnntool why LOG {first.id}` lists every rejection. {_FALLBACK}\n{_REPRODUCE}",
        evidence=tuple(map(_evidence, decisions)),
        details={"decisions": ids},
    )


def _named(decision: Decision) -> str:
    return " ".join(filter(None, [decision.kind, decision.problem, decision.dtype]))


def _evidence(decision: Decision) -> Evidence:
    last = last_word(decision.rejected)
    text = f"{_named(decision)}: even {last.impl} said “{last.reason}”"
    return Evidence(text, last.line, last.source)
