"""Tells which timestamps have lost digits, as they do in a spreadsheet."""

import polars as pl

_DECIMALS = 3  # oneDNN's clock counts microseconds
_LARGE = 1e6  # a spreadsheet keeps all the digits of a smaller number

_stamp = pl.col("stamp")


def rounded(rows: pl.DataFrame) -> pl.DataFrame:
    """Returns the `index`, `stamp` and `key` of each row whose timestamp was rounded."""
    is_short = ~rows["stamp"].str.contains(r"\.[0-9]{6}$")
    short = (rows if is_short.any() else rows.clear()).with_row_index()
    if short.height:
        short = short.filter(is_short)
        exponent = _stamp.str.extract(r"\+([0-9]+)").cast(pl.Int64).fill_null(0)
        digits = _stamp.str.extract(r"\.([0-9]+)").str.len_bytes().fill_null(0)
        is_coarse = digits - exponent < _DECIMALS
        # Where most have enough decimals, the others have only lost zeros at their end.
        is_rounded = is_coarse & ((is_coarse.mean() > 0.5) | (digits - exponent < -1))
        short = short.filter(is_rounded, pl.col("start") >= _LARGE)
    return short.select("index", "stamp", "key")
