"""Ties each dispatch line to the primitive that won the search.

The winner prints nothing while it is chosen; its create line comes later, if at all. A line that
spells out its problem is joined to the next event of that problem. The others have only their
position. Wrappers search for inner primitives in mid-search, with no mark of depth.
"""

import polars as pl

from dnntool.model import kinds
from dnntool.trace import Trace
from dnntool.trace.fields import data_types, with_derived

_NEAR_LINES = 200  # how far ahead a line with no problem looks for a create of its kind
_LONGEST_SEARCH = 2000  # lines; a deconvolution repeats its inner search for each ISA


def _keys(rows: pl.DataFrame) -> pl.Series:
    """Hashes the fields that a search shares with its winner. Tags and algorithms may differ."""
    types = rows.select("mds").unique().with_columns(types=data_types(pl.col("mds")).list.join(":"))
    rows = rows.join(types, on="mds", how="left", maintain_order="left")
    two_parts = pl.col("problem").str.extract(r"^[^:]*:[^:]*", 0)  # 3.2 adds the destination
    problem = pl.when(pl.col("kind") == "matmul").then(two_parts).otherwise("problem")
    key = pl.struct("engine", "kind", "prop", problem, "types", "attrs").hash()
    return rows.select(pl.when(pl.col("kind") != "").then(key)).to_series()


def _windows(rows: pl.DataFrame) -> pl.Series:
    """Hashes the sizes that a convolution shares with its gradients and its transpose."""

    def size(key: str) -> pl.Expr:
        return pl.col("problem").str.extract(rf"{key}([0-9]+)").fill_null("")

    sizes = [size(key) for key in ("g", "mb", "kd", "kh", "kw")]
    for axis in "cdhw":
        pair = size(f"i{axis}"), size(f"o{axis}")
        sizes += [pl.min_horizontal(pair), pl.max_horizontal(pair)]
    window = pl.concat_str(sizes, separator=" ").hash()
    is_convolution = pl.col("kind").is_in(kinds.where(lambda kind: kind.is_convolution))
    return rows.select(pl.when(is_convolution).then(window)).to_series()


def _served(
    rows: pl.DataFrame, events: pl.DataFrame, signatures: pl.DataFrame, reasons: pl.DataFrame
) -> pl.Series:
    """Returns the backward convolution or deconvolution that started each row's search, if any.

    Such primitives search for a convolution of the opposite direction, as a hint or in a wrapper.
    """
    is_opposite = (pl.col("kind") == "deconvolution") | pl.col("prop").str.starts_with("backward")
    opposite = signatures.filter(is_opposite).select("sig", "kind", "problem")
    opposite = opposite.select("sig", window=_windows(opposite)).drop_nulls()
    if opposite.is_empty():
        return pl.repeat(None, rows.height, dtype=pl.UInt32, eager=True)
    rows = rows.with_columns(window=_windows(reasons)[rows["reason"]])
    events = events.join(opposite, on="sig", maintain_order="left")
    served = _next(rows, events, ["source", "window"], _LONGEST_SEARCH)
    # A search in the winner's own direction is a retry with other types, not an inner search.
    asked, got = (
        t.select(pl.struct("kind", "prop").hash()).to_series() for t in (reasons, signatures)
    )
    return pl.select(pl.when(asked[rows["reason"]] != got[served]).then(served)).to_series()


def _next(
    rows: pl.DataFrame, events: pl.DataFrame, by: list[str], tolerance: int | None = None
) -> pl.Series:
    """Returns, for each row, the `sig` of the next of `events` with the same values in `by`."""
    return rows.select("place", *by).join_asof(
        events.select("place", *by, "sig"),
        on="place",
        by=by or None,
        strategy="forward",
        tolerance=tolerance,
        check_sortedness=False,
    )["sig"]


def _placed(rows: pl.DataFrame) -> pl.DataFrame:
    """Adds `place`, a position that orders rows by source and then by line, and sorts by it."""
    place = pl.col("source").cast(pl.Int64) * (1 << 33) + pl.col("line")
    rows = rows.with_columns(place=place)
    return rows if rows["place"].is_sorted() else rows.sort("place", maintain_order=True)


def link_rejections(trace: Trace) -> pl.DataFrame:
    """Returns a row for each pair of a winner and a distinct dispatch line.

    Columns: sig (null if nothing won), orphan (the reason that stands for a search with no winner),
    reason, by_position, nested, count, and the source and line of its first appearance.
    """
    signatures = with_derived(trace.signatures, ["layout"])
    reasons = with_derived(trace.reasons, ["layout"])
    logged = pl.concat([signatures["kind"], reasons["kind"]]).unique().to_list()
    in_labels = "|".join([*kinds.where(lambda kind: kind.multiplies_weights), "reorder"])
    label = pl.coalesce(
        pl.when(pl.col("kind") != "").then("kind"),
        pl.when(pl.col("label").is_in(logged)).then("label"),
        pl.col("label").str.extract(f"({in_labels})"),
        "label",
    )
    reasons = reasons.with_columns(key=_keys(reasons), kind=label)
    orphans = reasons.select(pl.col("reason").first().over("key")).to_series()

    events = trace.events.filter(pl.col("op").is_in(["exec", "create", "create_nested"]))
    events = _placed(events.select("sig", "op", "cache", "source", "line"))
    events = events.with_columns(key=_keys(signatures)[events["sig"]])
    inner = events.filter(pl.col("op") == "create_nested")
    outer = events.filter(pl.col("op") != "create_nested")
    built = outer.filter(pl.col("op") == "create", pl.col("cache").ne_missing("cache_hit"))
    built = built if built.height else outer
    built = built.with_columns(kind=signatures["kind"].hash()[built["sig"]])

    rows = _placed(trace.rejections.select("reason", "source", "line"))
    rows = rows.with_columns(
        key=reasons["key"][rows["reason"]],
        kind=reasons["kind"].hash()[rows["reason"]],
        # Lines with no event between them: one search, or several back to back.
        run=outer["place"].search_sorted(rows["place"]).cast(pl.Int64) + rows["source"],
    )
    rows = rows.with_columns(
        own=_next(rows, outer, ["source", "key"]),
        is_inner=_next(rows, inner, ["source", "key"], _NEAR_LINES).is_not_null(),
        served=_served(rows, outer, signatures, reasons),
        following=_next(rows, built, ["source"]),
        same_kind=_next(rows, built, ["source", "kind"], _NEAR_LINES),
    )
    rows = _with_winners(rows, signatures, reasons, orphans)
    return (
        rows.group_by("sig", "orphan", "reason", "by_position", "nested")
        .agg(pl.len().alias("count"), pl.col("source", "line").first())
        .sort("source", "line")
    )


def _within_run(value: pl.Expr, *by: str) -> tuple[pl.Expr, pl.Expr]:
    """Returns the nearest non-null value before and after each row, in the same run of lines."""
    known = pl.when(value.is_not_null()).then("run")
    fills = (
        (value.forward_fill(), known.forward_fill()),
        (value.backward_fill(), known.backward_fill()),
    )
    before, after = (pl.when(run == pl.col("run")).then(filled) for filled, run in fills)
    return (before.over(by), after.over(by)) if by else (before, after)


def _wraps(winner: str, signatures: pl.DataFrame, reasons: pl.DataFrame) -> pl.Expr:
    """Tests whether the signature in column `winner` may search for the row's kind."""
    searched = reasons["kind"].unique()
    wraps = pl.lit(signatures["impl"].str.contains("+", literal=True)).gather(winner)
    for inner, hashed in zip(searched, searched.hash(), strict=True):
        outer = [name for name, kind in kinds.KINDS.items() if inner in kind.inner_kinds]
        is_outer = signatures["kind"].is_in(outer)
        if is_outer.any():
            wraps |= (pl.col("kind") == pl.lit(hashed, pl.UInt64)) & pl.lit(is_outer).gather(winner)
    return wraps.fill_null(False)


def _with_winners(
    rows: pl.DataFrame, signatures: pl.DataFrame, reasons: pl.DataFrame, orphans: pl.Series
) -> pl.DataFrame:
    own, has_problem = pl.col("own"), pl.col("key").is_not_null()
    before, after = _within_run(own)
    around = pl.coalesce("served", before, "following")
    rows = rows.with_columns(around=around, between=before == after)

    # An unmatched problem is an inner search if a wrapper is near, or else a search of its own.
    is_inside = pl.col("is_inner") | pl.col("between") | _wraps("around", signatures, reasons)
    is_inside |= pl.col("served").is_not_null()
    is_inside = (is_inside & pl.col("around").is_not_null()).fill_null(False)
    # A wrapper may also search for its own problem in other layouts.
    layouts = pl.lit(reasons["layout"].hash()).gather("reason")
    is_definite = pl.lit(~reasons["layout"].str.contains("any")).gather("reason")
    is_wrapper = pl.lit(signatures["impl"].str.contains("+", literal=True)).gather(own)
    relaid = is_wrapper & is_definite & (layouts != pl.lit(signatures["layout"].hash()).gather(own))
    rows = rows.with_columns(
        sig=pl.when(has_problem).then(pl.coalesce(own, pl.when(is_inside).then("around"))),
        nested=pl.when(own.is_null()).then(is_inside).otherwise(relaid),
    )

    # A line with no problem follows the nearest line of its kind that has one.
    anchor = pl.when(has_problem).then(pl.int_range(pl.len(), dtype=pl.UInt32))
    rows = rows.with_columns(anchor=anchor)
    before, after = _within_run(pl.col("anchor"), "kind")
    # These candidates are tried last, so the lines after them belong to another search.
    ncsp, reference = (
        pl.lit(reasons["location"].str.contains(file)).gather("reason")
        for file in ("uni_ncsp", r"\bref_")
    )
    closes = (ncsp & pl.col("nested")) | (reference & own.is_null())
    rows = rows.with_columns(before=before, after=after, closes=closes)
    before = pl.when(~pl.col("closes").gather("before")).then("before")
    rows = rows.with_columns(
        anchor=pl.coalesce(pl.when(has_problem).then("anchor"), before, "after")
    )
    is_anchored = pl.col("anchor").is_not_null()
    following_kind = pl.lit(signatures["kind"].hash()).gather("following")
    inside_next = (following_kind != pl.col("kind")) & _wraps("following", signatures, reasons)
    inside_next = inside_next.fill_null(False)
    guess = pl.when(inside_next).then("following").otherwise("same_kind")
    rows = rows.with_columns(
        sig=pl.when(is_anchored).then(pl.col("sig").gather("anchor")).otherwise(guess),
        nested=pl.when(is_anchored).then(pl.col("nested").gather("anchor")).otherwise(inside_next),
        by_position=own.is_null() & (~has_problem | pl.col("nested")),
    )
    stand_in = pl.lit(orphans).gather(pl.col("reason").gather("anchor"))
    unanchored = pl.col("reason").first().over("kind")
    return rows.with_columns(
        orphan=pl.when(pl.col("sig").is_null()).then(pl.coalesce(stand_in, unanchored))
    )
