"""A problem that no optimized kernel took runs on reference loops."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.dispatch import HOW_TO_RECORD, Rejected, logged_call
from dnntool.analysis.dispatch.limits import has_only_reference
from dnntool.analysis.doctor import remedies
from dnntool.analysis.twins import is_0x, twin_keys
from dnntool.analysis.units import counted, duration, percent
from dnntool.model import Evidence, Finding
from dnntool.model.impl import is_reference
from dnntool.trace.fields import with_derived

_REASONS_SHOWN = 2
_NOTABLE_SHARE = 0.05


def rule(case: Case) -> Iterator[Finding]:
    suspects = case.kernels.filter(pl.col("impl").str.contains("ref"), pl.col("ms") > 0)
    rows = with_derived(suspects, ["family", "dtype"]).filter(family="reference")
    rows = _without_only_kernels(case, rows)
    if rows.is_empty():
        return
    rows = _with_costs(case, rows)
    top = rows.sort("cost_ms", "sig", descending=[True, False]).row(0, named=True)
    evidence = []
    for item in cite(rows, _described):
        rejections = _explaining(case, rows.filter(sig=item.signature).row(0, named=True))
        evidence += [item, *(Evidence(_rejection(r), r.line, r.source) for r in rejections)]
    reasons = _explaining(case, top)
    cause = " and ".join(f"{each.impl} said “{each.reason}”" for each in reasons)
    advice = case.dispatch.decision(top["sig"]).advice
    assert advice  # reference code always gets some
    can_say_more = not case.trace.rejections.height and not case.setting.is_before(3, 2)
    if advice.basis == "guess" and can_say_more:
        case.notes.append(HOW_TO_RECORD)
    others = f" and {counted(rows.height - 1, 'other primitive')}" if rows.height > 1 else ""
    yield claim(
        "reference-fallback",
        f"{top['kind']} {top['problem']}{others} fell back to reference code ({top['impl']})"
        + (cause and f": {cause}"),
        "\n".join([*advice.lines(), *remedies.tune(case.setting, top)]),
        rows,
        evidence,
        primitives=rows.height,
        reasons=[each.reason for each in reasons],
        basis=advice.basis,
    )


def _without_only_kernels(case: Case, rows: pl.DataFrame) -> pl.DataFrame:
    """Drops the kinds for which reference code is all there is, with a note if they are costly."""
    for part in rows.partition_by("engine", "kind", "prop", "aux"):
        row = part.row(0, named=True)
        if not has_only_reference(logged_call(row, case.setting)):
            continue
        rows = rows.join(part, on="sig", how="anti")
        if (share := float(part["ms"].sum()) / case.total_ms) >= _NOTABLE_SHARE:
            what = f"{row['kind']} {row['prop']}".removesuffix(" undef")
            case.notes.append(
                f"{what} takes {percent(share)} of the time on reference code. oneDNN has no other "
                "kernel for it on this device, so only computing it elsewhere can help."
            )
    return rows


def _with_costs(case: Case, rows: pl.DataFrame) -> pl.DataFrame:
    """Adds cost_ms: a row's time, less what the same problem takes on another kernel in the log."""
    # A 0.x line may spell the same problem in another way.
    is_alike = pl.col("problem").is_in(rows["problem"].implode())
    alike = (
        case.kernels if case.kernels.select(is_0x().any()).item() else case.kernels.filter(is_alike)
    )
    alike = alike.with_columns(twin_keys(alike))
    others = alike.join(rows.select("sig"), on="sig", how="anti")
    best = others.sort("usual_ms").unique("key", keep="first")
    best = best.select("key", best_impl="impl", best_ms="usual_ms")
    rows = rows.join(alike.select("sig", "key"), on="sig").join(best, on="key", how="left")
    is_faster = pl.col("best_ms") < pl.col("usual_ms")
    rows = rows.with_columns(best_ms=pl.when(is_faster).then("best_ms"))
    cost = pl.col("own_ms") - pl.col("calls") * pl.col("best_ms").fill_null(0)
    return rows.with_columns(cost_ms=cost.clip(0))


def _described(row: Row) -> str:
    calls = f"{counted(row['calls'], 'call')} of {duration(row['usual_ms'])}"
    text = f"{', '.join(filter(None, [named(row), row['dtype']]))}: {calls}"
    if row["best_ms"] is None:
        return text
    return f"{text}, against {duration(row['best_ms'])} on {row['best_impl']}"


def _explaining(case: Case, row: Row) -> list[Rejected]:
    """Returns the rejections by kernels that could have run the row, one for each reason."""
    if not case.trace.rejections.height:
        return []
    tried = case.dispatch.decision(row["sig"]).rejected
    rejected = [each for each in tried if not is_reference(row["kind"], each.impl)]
    useful = [each for each in rejected if not each.is_routine or "heuristic" in each.reason]
    useful = useful or [each for each in rejected if each.category != "routine"][-1:]
    # A wrapper's time is its inner kernel's, so the inner search explains it.
    if "+" in row["impl"]:
        useful = [each for each in useful if each.nested] or useful
    by_reason: dict[str, Rejected] = {}
    for each in useful:
        by_reason.setdefault(each.reason, each)
    return list(by_reason.values())[:_REASONS_SHOWN]


def _rejection(rejected: Rejected) -> str:
    return f"{rejected.impl} turned it down: {rejected.reason}"
