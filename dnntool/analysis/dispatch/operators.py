"""Says where PyTorch sent each operator of a step, and why that was not oneDNN."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from dnntool.analysis.dispatch.pytorch_rules import OperatorCall, family_of, why_not_onednn
from dnntool.analysis.steps.cuts import PATH_SEPARATOR
from dnntool.analysis.steps.overview import StepKind, steps
from dnntool.analysis.steps.parts import NO_MODULE, anatomy
from dnntool.model import Result
from dnntool.trace import Trace
from dnntool.trace.read.dictionary import Numbering
from dnntool.trace.tables import collected

_ENDS = {"onednn": "oneDNN", "mkl": "MKL", "framework": "PyTorch"}
_NOTABLE_WRAPPER = 0.01  # of a step; an operator that only passes a call on takes far less
_ms, _library = pl.col("ms"), pl.col("library")


@dataclass(frozen=True)
class Route:
    """The calls of one operator with the same inputs. Figures are of one step."""

    step: str
    operator: str  # the one whose route PyTorch decides, such as aten::convolution
    family: str | None  # convolution, matmul, gelu, rnn, attention, pooling and so on
    route: str  # as in `conv2d → _slow_conv2d_forward → MKL`
    library: str  # onednn, mkl or framework
    phase: str  # forward, backward or optimizer
    tensors: str
    options: str
    calls: float
    ms: float  # with the operators that it calls
    share: float
    gflops: float | None  # of a matrix product
    modules: tuple[str, ...]  # costliest first
    signatures: tuple[int, ...]  # the ids of its calls of oneDNN or MKL
    cause: str | None  # a stable id of `reason`; both are None if it ran in oneDNN
    reason: str | None


@dataclass(frozen=True)
class Routes(Result):
    """The routes of every kind of step, in the order of the kinds and then costliest first."""

    routes: tuple[Route, ...]

    @property
    def table(self) -> pl.DataFrame:
        return pl.DataFrame(self.to_json()["operators"], infer_schema_length=None)

    def to_json(self) -> dict[str, Any]:
        lists = ("modules", "signatures")
        rows = (asdict(route) for route in self.routes)
        return {"operators": [row | {name: list(row[name]) for name in lists} for row in rows]}


def operator_routes(trace: Trace) -> Routes:
    """Returns the routes of the selected steps. A log with no recorded operators has none."""
    found = steps(trace)
    kinds = found.kinds if found else ()
    return Routes(tuple(route for kind in kinds for route in routes_of(trace, kind)))


def routes_of(trace: Trace, kind: StepKind) -> list[Route]:
    """Returns the routes of one kind of step, costliest first."""
    parts = kind.parts.drop_nulls("call")
    if parts.is_empty():
        return []
    isa = next((source.header.isa for source in trace.sources if source.header.isa), "")
    numbers, firsts = Numbering().number(parts["path"])
    paths = parts["path"][firsts].to_list()
    heads, wrappers = _heads(paths)
    of_path = pl.Series("head", [heads[path] for path in paths])
    parts = parts.hstack([of_path[numbers], of_path.rank("dense").alias("nth_head")[numbers]])
    rows = _grouped(_as_their_heads(parts))
    is_wrapper = pl.col("head").is_in(list(wrappers)) & (_library == "framework")
    rows = rows.filter(~is_wrapper | (pl.col("share") >= _NOTABLE_WRAPPER))
    # A sample may hold only a part of a long step.
    pieces = anatomy(trace).pieces[kind.parts["piece"].unique()]
    covered = ((pl.col("end") - pl.col("start")) / pl.col("step_ms")).fill_nan(1)
    steps_sampled = round(pieces.select(covered.sum()).item(), 3) or 1
    return [_route(row, kind.name, steps_sampled, isa) for row in rows.iter_rows(named=True)]


def _heads(paths: list[str]) -> tuple[dict[str, str], set[str]]:
    """Returns for each path the start of it that names its route, and the paths that lead to one.

    A route is that of the outermost operator with a rule, or else of the outermost one that does
    more than lead to other routes.
    """
    names = {path: path.split(PATH_SEPARATOR) for path in paths}
    families = {name: family_of(name) for each in names.values() for name in each}
    heads, wrappers = {}, set[str]()
    for path, each in names.items():
        at = next((n for n, name in enumerate(each) if families[name]), None)
        if at is not None:
            heads[path] = PATH_SEPARATOR.join(each[: at + 1])
        else:  # a node of the backward pass or a compiled graph holds operators too
            at = next((n for n, name in enumerate(each) if "::" in name), len(each) - 1)
        wrappers.update(PATH_SEPARATOR.join(each[:n]) for n in range(1, at + 1))
    for path, each in names.items():
        starts = (PATH_SEPARATOR.join(each[: n + 1]) for n in range(len(each)))
        heads.setdefault(path, next((start for start in starts if start not in wrappers), path))
    return heads, wrappers


def _as_their_heads(parts: pl.DataFrame) -> pl.DataFrame:
    """Gives each part the call, inputs and library of its head.

    A part `is_own` if PyTorch ran it, and one part of each call `is_first`.
    """
    order = parts["call"].arg_sort()
    rank = (_library == "mkl").cast(pl.UInt8) + 2 * (_library == "onednn").cast(pl.UInt8)
    # There can be millions of parts, so the windows are over one column of integers.
    group = pl.col("piece").cast(pl.UInt64) * 2**32 + pl.col("nth_head")
    own = pl.when(pl.col("path") == pl.col("head")).then(pl.int_range(pl.len(), dtype=pl.UInt32))
    rows = parts.select(group=group, rank=rank, own=own)[order]
    head = rows.select(pl.col("own").forward_fill().over("group")).to_series()
    rows = rows.hstack([parts["call"][head]])
    call = pl.col("group").hash() + pl.col("call").cast(pl.UInt64).fill_null(2**32)
    ranks = rows.select(pl.max("rank").over(call)).to_series()
    back = pl.zeros(len(order), pl.UInt32, eager=True).scatter(
        order, pl.int_range(len(order), dtype=pl.UInt32, eager=True)
    )
    inherited = parts["call", "tensors", "options"][head[back]]
    library = pl.Series("library", ["framework", "mkl", "onednn", "onednn"])[ranks[back]]
    parts = parts.with_columns(*inherited, library, is_own=_library == "framework")
    call = pl.struct("nth_head", "call", "phase", "settings", "library").hash()
    texts = pl.col("tensors", "options", "settings").fill_null("")
    return parts.with_columns(texts, is_first=call.is_first_distinct())


def _grouped(parts: pl.DataFrame) -> pl.DataFrame:
    """Adds up the calls that are alike."""
    alike = ("head", "phase", "tensors", "options", "settings", "library")
    totals = parts.lazy().group_by(*alike, "module", "sig", "path", "is_own")
    sums = totals.agg(pl.col("ms", "share").sum(), longest=_ms.max(), calls=pl.sum("is_first"))
    rows = collected(sums, parts)
    rows = rows.with_columns(module_ms=_ms.sum().round_sig_figs(11).over(*alike, "module"))
    return (
        rows.group_by(alike)
        .agg(
            pl.col("ms", "share").sum().round_sig_figs(11),
            pl.sum("calls"),
            kernel=pl.col("path").sort_by(~pl.col("is_own"), "longest", "path").last(),
            modules=pl.col("module")
            .sort_by(-pl.col("module_ms"), "module")
            .unique(maintain_order=True),
            signatures=pl.col("sig").drop_nulls().unique().sort(),
        )
        .sort(-_ms, *alike)
    )


def _route(row: dict[str, Any], step: str, steps_sampled: float, isa: str) -> Route:
    operator = row["head"].rpartition(PATH_SEPARATOR)[2]
    call = OperatorCall.parse(operator, row["tensors"], f"{row['options']} {row['settings']}", isa)
    reason = None if row["library"] == "onednn" else why_not_onednn(call)
    path = row["kernel"].split(PATH_SEPARATOR)
    ends = dict.fromkeys(name.removeprefix("aten::") for name in (path[0], path[-1]))
    calls, products = row["calls"] / steps_sampled, call.multiplications
    return Route(
        step=step,
        operator=operator,
        family=call.family,
        route=PATH_SEPARATOR.join([*ends, _ENDS[row["library"]]]),
        **{name: row[name] for name in ("library", "phase", "tensors", "options", "ms", "share")},
        calls=calls,
        gflops=2e-6 * products * calls / row["ms"] if products and row["ms"] else None,
        modules=tuple(name for name in row["modules"] if name != NO_MODULE),
        signatures=tuple(row["signatures"]),
        cause=reason.cause if reason else None,
        reason=reason.text if reason else None,
    )
