"""The library reported an error, refused a call, or had no implementation for a problem."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import EVIDENCE_ROWS, Case
from dnntool.analysis.dispatch import Decision
from dnntool.analysis.units import counted
from dnntool.model import Evidence, Finding
from dnntool.model.impl import is_reference

_HARMLESS = "unused primitive execution argument"
_FALLBACK = "A framework may have caught this and run slower code of its own."
_ERROR_REMEDY = """The library's own words are above; the call returned an error status.
Out of resources or memory: use a smaller batch. For other GPU errors, update the driver.
`dnntool export LOG --to benchdnn` writes reproducers for a bug report."""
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
                Evidence(text + f" ({times:,} times)" * (times > 1), line, source)
                for text, times, line, source in rows.head(EVIDENCE_ROWS).rows()
            )
            message = f"{what} {counted(count, 'error')}: {_without_location(rows['text'][0])}"
            yield Finding("failed-create", message, remedy, evidence=evidence)
    yield from _all_rejected(case)


def _without_location(text: str) -> str:
    return ", ".join(
        part for part in text.split(",") if ".cpp:" not in part and ".hpp:" not in part
    )


def _all_rejected(case: Case) -> Iterator[Finding]:
    """Reference code is tried last. A search that ends sooner had a winner that was not created."""
    reasons = case.trace.reasons
    is_last_resort = pl.col("impl").str.contains("ref") | pl.col("location").str.contains(r"\Wref_")
    if not reasons.select(is_last_resort.any()).item():
        return
    dispatch = case.dispatch
    orphans = dispatch.table.filter(pl.col("impl").is_null())["id"]
    last = dispatch.rejections.filter(pl.col("id").is_in(orphans.implode()))
    last = last.filter(pl.col("nested").is_null()).group_by("id", maintain_order=True).last()
    ids = [id for id, impl in last.select("id", "impl").rows() if _is_reference(impl)]
    if not ids:
        return
    decisions = [dispatch.decision(id) for id in ids[:EVIDENCE_ROWS]]
    first = decisions[0]
    actions = dict.fromkeys(each.action for each in reversed(first.rejected) if each.action)
    yield Finding(
        "failed-create",
        f"every implementation rejected {_named(first)}"
        + (f" and {counted(len(ids) - 1, 'other problem')}" if len(ids) > 1 else "")
        + f": {first.rejected[-1].reason}",
        "".join(f"To get a kernel, {action}. " for action in list(actions)[:1])
        + f"`dnntool why LOG {first.id}` lists every rejection. {_FALLBACK}",
        evidence=tuple(map(_last_word, decisions)),
        details={"decisions": ids},
    )


def _is_reference(impl: str) -> bool:
    return is_reference("", impl) or impl.startswith("ref_")


def _named(decision: Decision) -> str:
    return " ".join(filter(None, [decision.kind, decision.problem, decision.dtype]))


def _last_word(decision: Decision) -> Evidence:
    last = decision.rejected[-1]
    text = f"{_named(decision)}: {last.impl}, tried last, said: {last.reason}"
    return Evidence(text, last.line, last.source)
