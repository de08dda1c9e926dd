"""Takes what sampling cost out of the parts of a step in which it landed.

A kernel takes as long in a sample as outside one. The cost lies between and around the kernels, so
scaling a whole sample down to the usual step would understate them.
"""

import polars as pl

# The most that sampling is taken to add, which is up to a few times its cost on a slow core.
_MS_IN_OPERATOR = 0.003
_MS_BEFORE_OPERATOR = 0.015  # for one that Python calls: the profiler copies its shapes
_MS_PER_LINE = 0.01
_MOST_OF_AN_OPERATOR, _MOST_OF_OUTSIDE = 0.8, 0.5

_ms, _library = pl.col("ms"), pl.col("library")


def without_sampling_cost(
    parts: pl.DataFrame, pieces: pl.DataFrame, *, is_thinned: bool
) -> pl.DataFrame:
    """Returns `Anatomy.parts` with less `ms`. The pieces need `unsampled_ms`, that of a usual step.

    Only if `is_thinned` are oneDNN's lines a cost that other steps do not have.
    """
    parts = _without_own_time(parts, pieces)
    sampled_share = (pl.col("end") - pl.col("start")) / pl.col("step_ms")
    usual = pieces.select(
        usual=pl.when("has_operators").then(sampled_share * pl.col("unsampled_ms"))
    )
    if not usual["usual"].count():
        return parts
    room = _room(parts, ["mkl", "onednn"] if is_thinned else ["mkl"])
    rows = parts["piece", "ms"].hstack([room, usual["usual"][parts["piece"]]])
    used = (_ms.sum() - pl.first("usual")) / pl.sum("room")
    left = _ms - pl.col("room") * used.fill_nan(0).fill_null(0).clip(0, 1).over("piece")
    return parts.with_columns(rows.select(left).to_series())


def _without_own_time(parts: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    """Takes out what the recorder measured of its own work on layers, which lies `outside`."""
    own_ms = pl.col("settings").str.extract(r"own_ms:([0-9.]+)").cast(pl.Float64, strict=False)
    of_piece = pieces.select("sample", own_ms=own_ms.fill_null(0))
    if not of_piece["own_ms"].sum():
        return parts
    at = (parts["library"] == "outside").arg_true()
    outside = of_piece[parts["piece"][at]].hstack([parts["ms"][at]])
    kept = (1 - pl.col("own_ms") / _ms.sum().over("sample")).fill_nan(1).clip(0)
    left = outside.select(_ms * kept).to_series()
    return parts.with_columns(parts["ms"].clone().scatter(at, left))


def _room(parts: pl.DataFrame, logging: list[str]) -> pl.Series:
    """Returns how much of each part may be due to sampling, lines of `logging` libraries too."""
    is_own, is_outside = _library == "framework", _library == "outside"
    lines = _library.is_in(logging).sum().over("call")
    from_python = (is_own & (pl.col("path") == pl.col("operator"))).sum()
    outside_share = _MS_BEFORE_OPERATOR * from_python / _ms.filter(is_outside).sum()
    most = (
        pl.when(is_own)
        .then((_MS_IN_OPERATOR + _MS_PER_LINE * lines).clip(None, _ms * _MOST_OF_AN_OPERATOR))
        .when(is_outside)
        .then(_ms * outside_share.over("piece").fill_nan(0).clip(None, _MOST_OF_OUTSIDE))
        .otherwise(0)
    )
    return parts.select(room=most).to_series()
