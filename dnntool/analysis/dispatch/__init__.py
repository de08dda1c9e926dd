"""Explains each choice of implementation by the candidates that were rejected before it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import polars as pl

from dnntool.analysis.dispatch.advice import Advice
from dnntool.analysis.dispatch.causes import advise
from dnntool.analysis.dispatch.fast_twins import FastTwins, tensors
from dnntool.analysis.dispatch.fixes import Fix, Probe, proven_advice
from dnntool.analysis.dispatch.limits import Call
from dnntool.analysis.dispatch.links import link_rejections
from dnntool.analysis.dispatch.operators import Routes
from dnntool.analysis.dispatch.reasons import ACTIONS, TRAITS, classified, is_actionable
from dnntool.analysis.dispatch.reasons import Rejected as Rejected
from dnntool.analysis.dispatch.setting import Setting
from dnntool.analysis.summary.breakdown import totals_by_signature
from dnntool.errors import DnntoolError, NotationError
from dnntool.model import kinds
from dnntool.model.result import Displayed, Result
from dnntool.trace import Trace, tables
from dnntool.trace.fields import with_derived
from dnntool.trace.trace import problem_of

SLOW_FAMILIES = ("reference", "gemm", "simple")
_MOST_ADVISED = 500  # each takes parsing; a decision that is asked for by id always has advice
HOW_TO_RECORD = (
    "This log has no dispatch lines. Record them with `dnntool run -- CMD`, or with "
    "ONEDNN_VERBOSE=all (oneDNN 3.2 or later)."
)


@dataclass(frozen=True)
class Decision(Displayed):
    id: int  # the winner's signature; searches with no winner are numbered after the signatures
    kind: str
    prop: str
    problem: str
    dtype: str
    attrs: str
    impl: str | None  # None: nothing was created
    family: str
    calls: int
    ms: float
    rejected: tuple[Rejected, ...]  # in the order in which they were tried
    advice: Advice | None = None  # for a slow kernel, or if there was none
    probe: Probe | None = None  # set if a library was asked about it

    @property
    def fixes(self) -> tuple[Fix, ...]:
        """The changes that are proven to reach a better kernel, best first."""
        return self.probe.fixes if self.probe else ()


_REJECTED = list(Rejected.__dataclass_fields__)
_DECISION = list(Decision.__dataclass_fields__)[:-3]
_REJECTED_TYPES = dict.fromkeys(_REJECTED, pl.String) | {
    **dict.fromkeys(["is_routine", "named_by_file", "by_position"], pl.Boolean),
    **dict.fromkeys(["id", "count", "source", "line"], pl.UInt32),
}


@dataclass(frozen=True, eq=False)
class Dispatch(Result):
    # Decision's fields, INFO's, and the counts `rejections` and `actionable`. Slow families that
    # the user can do something about come first, then all by time.
    table: pl.DataFrame
    rejections: pl.DataFrame  # id and Rejected's fields, in log order
    dispatch_lines: int
    setting: Setting
    twins: FastTwins
    routes: Routes | None = None  # PyTorch's own decisions, made before oneDNN's
    probes: Mapping[int, Probe] = field(default_factory=dict)  # by id
    notes: tuple[str, ...] = ()  # which library was asked, and what was not probed

    def decision(self, id: int) -> Decision:
        return self.only(id).decisions[0]

    def only(self, id: int) -> Dispatch:
        row = self.table.filter(pl.col("id").cast(pl.Int64) == min(id, 1 << 40))
        if row.is_empty():
            raise DnntoolError(f"no primitive has the id {id}; `dnntool top` lists the ids")
        return self._with(row)

    def within(self, part: Trace) -> Dispatch:
        """Keeps the decisions for the events of a filtered Trace, ranked by their time in it."""
        totals = totals_by_signature(part).filter(pl.col("op").is_in(["exec", "create"]))
        executed = pl.col("calls", "ms").filter(pl.col("op") == "exec").sum()
        totals = totals.group_by(id="sig").agg(executed)
        table = self.table.drop("calls", "ms", strict=False).join(totals, on="id", how="left")
        no_winner = pl.col("impl").is_null()
        passes = part.selection.matches(table.rename({"id": "sig"}).fill_null(""))
        table = table.filter(pl.col("calls").is_not_null() | (no_winner & passes))
        is_slow = pl.col("family").is_in(SLOW_FAMILIES) | no_winner
        table = table.with_columns(pl.col("calls", "ms").fill_null(0)).sort(
            is_slow & (pl.col("actionable") > 0), "ms", "id", descending=[True, True, False]
        )
        return self._with(table)

    def head(self, count: int) -> Dispatch:
        return self._with(self.table.head(count))

    def with_probes(self, probes: Mapping[int, Probe], notes: tuple[str, ...]) -> Dispatch:
        """Adds what a library answered. A proven fix ends the guesses from a rejection's words."""
        is_fixed = pl.col("id").is_in([id for id, probe in probes.items() if probe.fixes])
        rejections = self.rejections.with_columns(action=pl.when(~is_fixed).then("action"))
        return replace(self, rejections=rejections, probes=probes, notes=notes)

    def _with(self, table: pl.DataFrame) -> Dispatch:
        kept = self.rejections.filter(pl.col("id").is_in(table["id"].implode()))
        return replace(self, table=table, rejections=kept)

    def _rejected_by_id(self) -> dict[int, list[dict[str, Any]]]:
        by_id: dict[int, list[dict[str, Any]]] = {}
        for row in self.rejections.iter_rows(named=True):
            by_id.setdefault(row.pop("id"), []).append(row)
        return by_id

    @cached_property
    def decisions(self) -> tuple[Decision, ...]:
        by_id = self._rejected_by_id()
        return tuple(
            Decision(
                **row,
                rejected=tuple(Rejected(**r) for r in by_id.get(row["id"], ())),
                advice=self._advice.get(row["id"]),
                probe=self.probes.get(row["id"]),
            )
            for row in self.table.select(_DECISION).iter_rows(named=True)
        )

    @cached_property
    def _advice(self) -> dict[int, Advice]:
        """Returns the advice by id. `why`, `doctor` and the UI all take it from here."""
        rows = self.table.filter(_wants_advice())
        is_early = pl.int_range(pl.len()) < _MOST_ADVISED
        rows = rows.filter(is_early | pl.col("id").is_in(list(self.probes)))
        by_id, advice = self._with(rows)._rejected_by_id(), {}
        for row in rows.iter_rows(named=True):
            if (probe := self.probes.get(row["id"])) and probe.fixes:
                advice[row["id"]] = proven_advice(probe.fixes)
                continue
            rejected = [Rejected(**each) for each in by_id.get(row["id"], ())]
            call, twin = logged_call(row, self.setting), self.twins.of(row["id"])
            # A GEMM is no fault in itself, except in place of a direct convolution.
            if twin or row["family"] == "reference" or row["actionable"] or is_im2col(row):
                advice[row["id"]] = advise(call, rejected, twin)
        return advice

    @cached_property
    def reasons(self) -> pl.DataFrame:
        """Returns each reason with its number of primitives and their ms, actionable ones first."""
        met = self.rejections.unique(["id", "reason", "is_routine"])
        return (
            met.join(self.table.select("id", "ms"), on="id")
            .group_by("reason", "category", "is_routine")
            .agg(action=pl.col("action").max(), primitives=pl.len(), ms=pl.col("ms").sum())
            .sort("is_routine", "ms", "primitives", "reason", descending=[False, True, True, False])
        )

    def to_json(self) -> dict[str, Any]:
        by_id = self._rejected_by_id()
        decisions = self.table.select(*_DECISION, "mds").to_dicts()
        for row in decisions:
            advice = self._advice.get(row["id"])
            row |= {"rejected": by_id.get(row["id"], []), "advice": advice and asdict(advice)}
            probe = self.probes.get(row["id"])
            row["fixes"] = [fix.to_json() for fix in probe.fixes] if probe else []
            row["probe"] = probe and probe.to_json()
        return {
            "dispatch_lines": self.dispatch_lines,
            "decisions": decisions,
            "reasons": self.reasons.to_dicts(),
            "notes": list(self.notes),
            **(self.routes or Routes(())).to_json(),
        }


def _wants_advice() -> pl.Expr:
    return pl.col("family").is_in(SLOW_FAMILIES) | pl.col("impl").is_null()


def is_im2col(row: dict[str, Any]) -> bool:
    """Tests whether a row is a convolution that is unfolded into a matrix product."""
    return row["family"] == "gemm" and kinds.of(row["kind"]).is_convolution


def logged_call(row: dict[str, Any], setting: Setting) -> Call:
    """Returns what advice needs to know about a row that has a signature's fields."""
    problem, described = problem_of(row), {}
    with suppress(NotationError):
        described = tensors(problem)
    return Call(problem, described, row["impl"], "gpu" in row["engine"], setting)


def why(part: Trace, id: int | None = None) -> Dispatch:
    """Returns the dispatch decisions behind the calls of a Trace, or the one with this id."""
    trace = part.whole  # linking needs every line
    table = trace.signatures.filter(component="primitive").select(*tables.INFO_FIELDS, id="sig")
    rejections = pl.DataFrame(schema=_REJECTED_TYPES).select("id", *_REJECTED)
    if trace.rejections.height:
        links, reasons = link_rejections(trace), classified(trace.reasons)
        after_signatures = pl.col("orphan") + trace.signatures.height
        links = links.with_columns(id=pl.coalesce("sig", after_signatures))
        table = pl.concat([table, _without_winner(links, reasons)])
    table = with_derived(table, ["dtype", "family"]).with_columns(
        impl=pl.when(pl.col("id") < trace.signatures.height).then("impl")
    )
    if trace.rejections.height:
        isas = "".join({source.header.isa for source in trace.sources})
        rejections = _described(links, reasons, table, isas)
    counts = rejections.group_by("id").agg(
        rejections=pl.len(), actionable=(~pl.col("is_routine")).sum()
    )
    table = table.join(counts, on="id", how="left").with_columns(
        pl.col("rejections", "actionable").fill_null(0)
    )
    twins = FastTwins(trace, table.filter(_wants_advice())["id"])
    result = Dispatch(table, rejections, trace.rejections.height, Setting.of(trace), twins)
    result = result.within(part)
    return result if id is None else result.only(id)


def _without_winner(links: pl.DataFrame, reasons: pl.DataFrame) -> pl.DataFrame:
    searches = links.drop_nulls("orphan").select("id", reason="orphan").unique()
    kind = pl.when(pl.col("kind") == "").then("label").otherwise("kind")
    rows = searches.join(reasons, on="reason").with_columns(kind=kind, impl=pl.lit(""))
    return rows.select(*tables.INFO_FIELDS, "id")


def _described(
    links: pl.DataFrame, reasons: pl.DataFrame, table: pl.DataFrame, isas: str
) -> pl.DataFrame:
    rows = links.join(
        table.select("id", "kind", "dtype", "family", **TRAITS), on="id", maintain_order="left"
    )
    inner = pl.when(pl.col("kind") == "").then("label").otherwise("kind")
    described = reasons.select(
        "category", "loser", "named_by_file", "text", "location", inner=inner
    )
    rows = rows.hstack(described[rows["reason"]])
    case = ["category", "loser", "kind", "dtype", "family", *TRAITS]
    action = pl.col("category").replace_strict(ACTIONS, default=None)
    cases = rows.select(case).unique().with_columns(is_routine=~is_actionable(isas))
    cases = cases.with_columns(action=pl.when(~pl.col("is_routine")).then(action))
    return (
        rows.join(cases, on=case, maintain_order="left")
        .with_columns(impl="loser", reason="text", nested=pl.when("nested").then("inner"))
        .select("id", *_REJECTED)
    )
