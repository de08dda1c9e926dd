"""A problem that no optimized kernel took runs on reference loops."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.case import Case, Row, cite, claim, named
from dnntool.analysis.dispatch import HOW_TO_RECORD, Rejected
from dnntool.analysis.twins import is_0x, twin_keys
from dnntool.analysis.units import counted, duration
from dnntool.model import Evidence, Finding
from dnntool.model.impl import is_reference
from dnntool.trace.fields import with_derived

_REASONS_SHOWN = 2
_REMEDIES = {
    "layout": "Let oneDNN choose the layouts.\n"
    "C and C++: create the primitive with format_tag::any for source, weights and destination, "
    "and reorder the weights once.\n"
    "PyTorch: make the input contiguous, or move model and input to torch.channels_last.",
    "attributes": "Simplify the attributes: per-tensor scales and zero points, fewer post-ops, or "
    "the odd post-op as a primitive of its own.\n"
    "PyTorch: quantize with symmetric activations, or leave this layer in float (qconfig = None).",
    "dtype": "Use a data type that this device has kernels for, such as f32.\n"
    "PyTorch: keep this layer out of autocast or quantization.",
    "shape": "Change the shape: channels that are a multiple of 16 (per group), and padding "
    "smaller than the kernel.",
    "groups": "The int8 kernels want a multiple of 4 input and output channels in each group, or "
    "a purely depthwise convolution: change the groups or pad the channels.\n"
    "PyTorch: or leave these layers in float (qconfig = None).",
}
_GUESSED = "The log gives no cause, so this is a guess."
_TUNE = "`dnntool tune LOG --engine onednn` times other layouts and types on this machine."


def rule(case: Case) -> Iterator[Finding]:
    suspects = case.kernels.filter(pl.col("impl").str.contains("ref"), pl.col("ms") > 0)
    rows = with_derived(suspects, ["family", "dtype"]).filter(family="reference")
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
    if not case.trace.rejections.height:
        case.notes.append(HOW_TO_RECORD)
    known = [each.category for each in reasons if each.category in _REMEDIES]
    category = "groups" if _has_thin_groups(case, top) else next(iter(known), None)
    remedy = _REMEDIES[category] if category else f"{_GUESSED} {_REMEDIES[_guess(top)]}"
    others = f" and {counted(rows.height - 1, 'other primitive')}" if rows.height > 1 else ""
    yield claim(
        "reference-fallback",
        f"{top['kind']} {top['problem']}{others} fell back to reference code ({top['impl']})"
        + (cause and f": {cause}"),
        f"{remedy}\n{_TUNE}",
        rows,
        evidence,
        primitives=rows.height,
        reasons=[each.reason for each in reasons],
    )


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


def _has_thin_groups(case: Case, row: Row) -> bool:
    sizes = case.trace.problem(row["sig"]).shape.sizes
    groups = sizes.get("g", 1)
    if row["kind"] != "convolution" or groups < 2 or "8" not in row["dtype"]:
        return False
    channels = {sizes.get(key, 0) // groups for key in ("ic", "oc")}
    return channels != {1} and any(count % 4 for count in channels)


def _guess(row: Row) -> str:
    """Returns the likeliest category of cause, for a log that gives none."""
    if "binary" in row["attrs"] or "zero" in row["attrs"] or "scale" in row["attrs"]:
        return "attributes"
    return "layout" if row["dtype"] in ("f32", "") else "dtype"
