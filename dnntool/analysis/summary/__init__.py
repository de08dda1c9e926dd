"""Sums up a log: its time by kind and kernel, and counts of its other lines."""

from __future__ import annotations

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

import polars as pl

from dnntool.analysis.coverage import Coverage, coverage
from dnntool.analysis.steps.overview import Steps, steps
from dnntool.analysis.summary.breakdown import (
    grouped,
    statistics,
    tidied,
    totals_by_cache,
    totals_by_signature,
)
from dnntool.analysis.untrusted import exit_statuses, recording_warnings
from dnntool.model import Problem, Result, kinds
from dnntool.trace import Selection, Source, Trace
from dnntool.trace.fields import with_derived
from dnntool.trace.tables import occurrences

_LISTED = 10


@dataclass(frozen=True)
class Total:
    calls: int = 0
    ms: float = 0.0


@dataclass(frozen=True, eq=False)
class Summary(Result):
    sources: tuple[Source, ...]
    by_op: dict[str, Total]  # only `exec` and `create` may be added up
    untimed_calls: int
    by_kind: pl.DataFrame  # kind and breakdown.STATISTICS
    by_family: pl.DataFrame  # family, calls, ms, share
    hotspots: pl.DataFrame  # the costliest signatures: id, kind, impl, dtype, problem, calls, ms
    by_cache: dict[str, Total]  # of creates
    line_counts: dict[str, int]  # dispatch lines, and messages by level
    notices: pl.DataFrame  # errors, warnings and checks: level, text, count, where
    reasons: pl.DataFrame  # the most frequent dispatch lines: text, count
    damaged: tuple[str, ...]  # file:line of the first lines that were cut short
    unknown: dict[str, int]  # what no known version prints, with the events that have it
    skipped: tuple[str, ...]
    selection: Selection
    warnings: tuple[str, ...]  # that the program failed, or that logging broke it or was limited
    coverage: Coverage | None = None  # None without timestamps
    steps: Steps | None = None  # None unless dnntool recorded them

    def total(self, op: str) -> Total:
        return self.by_op.get(op, Total())

    @property
    def exec_calls(self) -> int:
        return self.total("exec").calls

    @property
    def exec_ms(self) -> float:
        return self.total("exec").ms

    @property
    def create_calls(self) -> int:
        return self.total("create").calls

    @property
    def create_ms(self) -> float:
        return self.total("create").ms

    @property
    def damaged_lines(self) -> int:
        return self.line_counts.get("damaged", 0)

    def to_json(self) -> dict[str, Any]:
        totals = ("exec_calls", "exec_ms", "create_calls", "create_ms", "damaged_lines")
        return {
            "steps": self.steps and self.steps.to_json(),
            **{name: getattr(self, name) for name in totals},
            "untimed_calls": self.untimed_calls,
            "coverage": self.coverage and self.coverage.to_json(),
            "by_kind": {row.pop("kind"): row for row in self.by_kind.to_dicts()},
            "by_family": {row.pop("family"): row for row in self.by_family.to_dicts()},
            "by_op": {op: asdict(total) for op, total in self.by_op.items()},
            "by_cache": {state: asdict(total) for state, total in self.by_cache.items()},
            "hotspots": self.hotspots.to_dicts(),
            "sources": [asdict(source) for source in self.sources],
            "lines": self.line_counts,
            "notices": self.notices.to_dicts(),
            "dispatch_reasons": self.reasons.to_dicts(),
            "damaged": list(self.damaged),
            "unknown": self.unknown,
            "skipped": list(self.skipped),
            "warnings": list(self.warnings),
        }


def summary(trace: Trace) -> Summary:
    with ThreadPoolExecutor(1) as beside:  # coverage keeps only one core busy
        inside = beside.submit(coverage, trace)
        return replace(_counted(trace), steps=steps(trace), coverage=inside.result())


def _counted(trace: Trace) -> Summary:
    totals = totals_by_signature(trace)
    executed = totals.filter(op="exec").rename({"sig": "id"})
    executed = executed.hstack(trace.signatures.drop("sig")[executed["id"]])
    share = (pl.col("ms") / pl.col("ms").sum()).fill_nan(0)
    executed = tidied(executed.with_columns(share=share))
    by_family = with_derived(executed, ["family"]).group_by("family")
    hotspots = with_derived(executed.head(_LISTED), ["dtype"])
    creates = totals_by_cache(trace).filter(op="create").drop_nulls("cache")
    damaged = trace.messages.filter(level="damaged").head(100)
    levels = dict(
        trace.messages.group_by("level").agg(occurrences(trace.messages)).sort("level").rows()
    )
    reasons = _reasons(trace)
    return Summary(
        sources=trace.sources,
        by_op=_totals(totals.group_by("op").agg(pl.col("calls", "ms").sum())),
        untimed_calls=int(executed["untimed"].sum()),
        by_kind=statistics(*grouped(trace, ["kind"], with_mkl=False)).drop("group"),
        by_family=tidied(by_family.agg(pl.col("calls", "ms", "share").sum())).sort(
            -pl.col("ms"), "family"
        ),
        hotspots=hotspots.select("id", "kind", "impl", "dtype", "problem", "calls", "ms", "share"),
        by_cache=_totals(creates.group_by("cache").agg(pl.sum("calls", "ms"))),
        line_counts={"dispatch": int(reasons["count"].sum()), **levels},
        notices=_notices(trace),
        reasons=reasons.head(_LISTED),
        damaged=tuple(trace.where(*place) for place in damaged.select("source", "line").rows()),
        unknown=_unknown(trace, totals),
        skipped=trace.skipped,
        selection=trace.selection,
        warnings=(*recording_warnings(trace.whole), *_failures(trace.whole)),
    )


def _failures(trace: Trace) -> list[str]:
    return [
        f"The recorded program failed with status {status}, so the log may end early."
        for status in exit_statuses(trace)
    ]


def _totals(rows: pl.DataFrame) -> dict[str, Total]:
    return {name: Total(calls, ms) for name, calls, ms in tidied(rows).sort(rows.columns[0]).rows()}


def _notices(trace: Trace) -> pl.DataFrame:
    rows = (
        trace.messages.filter(pl.col("level").is_in(["error", "warning", "check"]))
        .group_by("level", "text")
        .agg(occurrences(trace.messages).alias("count"), pl.col("source", "line").first())
        .sort("level", "count", "source", "line", descending=[False, True, False, False])
        .head(100)
    )
    where = [trace.where(*place) for place in rows.select("source", "line").rows()]
    return rows.select("level", "text", "count", where=pl.Series(where, dtype=pl.String))


def _reasons(trace: Trace) -> pl.DataFrame:
    counts = trace.rejections.group_by("reason").agg(count=occurrences(trace.rejections))
    texts = counts.with_columns(trace.reasons["text"][counts["reason"]])
    by_text = texts.group_by("text").agg(pl.col("count").sum())
    return by_text.sort("count", "text", descending=[True, False])


def _unknown(trace: Trace, totals: pl.DataFrame) -> dict[str, int]:
    rows = totals.select("calls").hstack(trace.signatures[totals["sig"]])
    rows = rows.filter(component="primitive")

    def counted(field: str) -> list[tuple[str, int]]:
        return rows.group_by(field).agg(pl.col("calls").sum()).sort(field).rows()

    found: Counter[str] = Counter()
    for kind, calls in counted("kind"):
        if kind not in kinds.KINDS:
            found[f"kind {kind}"] += calls
    for field in ("mds", "attrs"):
        for text, calls in counted(field):
            fields = {"mds": "", "attrs": ""} | {field: text}
            for item in Problem.from_fields("", "", aux="", shape="", **fields).not_understood:
                found[f"{'descriptor' if field == 'mds' else 'attribute'} {item}"] += calls
    for extra, calls in counted("extra"):
        if extra:
            found[f"field {extra}"] += calls
    return dict(found.most_common(100))
