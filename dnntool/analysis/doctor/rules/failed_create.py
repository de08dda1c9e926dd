"""The library reported an error, refused a call, or had no implementation for a problem."""

import re
from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import EVIDENCE_ROWS, Case
from dnntool.analysis.dispatch import Decision
from dnntool.analysis.dispatch.refused import last_word, may_have_refusals, refused
from dnntool.analysis.doctor.gpu_errors import decode
from dnntool.analysis.units import counted
from dnntool.model import Evidence, Finding

_HARMLESS = "unused primitive execution argument"
_FALLBACK = "A framework may have caught this and run slower code of its own."
_REPRODUCE = "`dnntool export LOG --to benchdnn` writes reproducers for a bug report."
_ERROR_REMEDY = "The library's own words are above; the call returned an error status."
_CHECK_REMEDY = f"Fix the shapes, types or arguments that the message names. {_FALLBACK}"


def rule(case: Case) -> Iterator[Finding]:
    messages = case.trace.messages.filter(pl.col("level").is_in(["error", "check"]))
    messages = messages.filter(~pl.col("text").str.contains(_HARMLESS, literal=True))
    for level, what in (("error", "oneDNN reported"), ("check", "oneDNN refused a call, with")):
        distinct = messages.filter(level=level).group_by("text", maintain_order=True)
        rows = distinct.agg(pl.len(), pl.col("line", "source").first())
        if rows.height:
            count = int(rows["len"].sum())
            evidence = tuple(
                Evidence(f"{text} ({times:,} times)" if times > 1 else text, line, source)
                for text, times, line, source in rows.head(EVIDENCE_ROWS).rows()
            )
            message = f"{what} {counted(count, 'error')}: {_decoded(rows['text'][0])}"
            remedy = _error_remedy(case, rows["text"]) if level == "error" else _CHECK_REMEDY
            yield Finding("failed-create", message, remedy, evidence=evidence)
    yield from _all_rejected(case)


def _decoded(text: str) -> str:
    error, words = decode(text), _without_location(text)
    return f"{words} ({error.name}: {error.meaning})" if error and error.name not in text else words


def _error_remedy(case: Case, texts: pl.Series) -> str:
    errors = list(filter(None, map(decode, texts.head(EVIDENCE_ROWS))))
    lines = list(dict.fromkeys(error.remedy for error in errors)) or [_ERROR_REMEDY]
    gpus = max(len(source.header.gpus) for source in case.trace.sources)
    if gpus > 1 and any(error.may_be_wrong_device for error in errors):
        lines.insert(
            0,
            f"A guess: the header lists {gpus} GPUs of different models, and a kernel built for "
            "one fails on another. Show the program only one, with ONEAPI_DEVICE_SELECTOR or "
            "ZE_AFFINITY_MASK.",
        )
    if case.totals.filter(pl.col("op").is_in(["create", "exec"])).height:
        lines.append(_REPRODUCE)
    return "\n".join(lines)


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
    lines = [*(first.advice.lines() if first.advice else ())]
    lines.append(f"`dnntool why LOG {first.id}` lists every rejection. {_FALLBACK}")
    if first.problem:
        lines.append(_REPRODUCE)
    yield Finding(
        "failed-create",
        f"every implementation rejected {_named(first)}"
        + (f" and {counted(len(ids) - 1, 'other problem')}" if len(ids) > 1 else "")
        + f": {last.reason}",
        "\n".join(lines),
        evidence=tuple(map(_evidence, decisions)),
        details={"decisions": ids},
    )


def _named(decision: Decision) -> str:
    return " ".join(filter(None, [decision.kind, decision.problem, decision.dtype]))


def _evidence(decision: Decision) -> Evidence:
    last = last_word(decision.rejected)
    text = f"{_named(decision)}: even {last.impl} said “{last.reason}”"
    return Evidence(text, last.line, last.source)
