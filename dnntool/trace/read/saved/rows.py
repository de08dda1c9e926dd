"""Helpers for a frame of lines: `line` is the place in the block, and `text` the content."""

from collections.abc import Callable

import polars as pl

text = pl.col("text")


def rewritten(rows: pl.DataFrame, pattern: str, change: Callable[[str], str]) -> pl.DataFrame:
    """Applies `change` to each text that matches `pattern`."""
    at = rows["text"].str.contains(pattern).arg_true()
    changed = pl.Series([change(old) for old in rows["text"][at].to_list()], dtype=pl.String)
    return rows.with_columns(text=rows["text"].clone().scatter(at, changed))


def joined(rows: pl.DataFrame, goes_on: pl.Series) -> pl.DataFrame:
    """Joins each row for which `goes_on` is true with the next."""
    if not goes_on.any():
        return rows
    group = (~goes_on.shift(fill_value=False)).cum_sum().alias("group")
    parts = rows.group_by(group, maintain_order=True).agg(pl.col("line").first(), text.str.join())
    return parts.drop("group")


def split_lines(rows: pl.DataFrame) -> pl.DataFrame:
    """Makes a row of each line in a text. They all keep the number of the line they were on."""
    rows = rows.with_columns(text.str.strip_suffix("\n"))
    if rows["text"].str.contains("\n", literal=True).any():
        rows = rows.with_columns(text.str.split("\n")).explode("text")
    return rows.with_columns(text.str.strip_suffix("\r"))
