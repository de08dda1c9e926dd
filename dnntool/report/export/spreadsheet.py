"""Keeps a spreadsheet from running log text in a CSV file as a formula."""

import polars as pl


def safe_for_csv(frame: pl.DataFrame) -> pl.DataFrame:
    """Joins lists, replaces control characters, and puts an apostrophe before any formula."""
    frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join(" "))
    text = pl.col(pl.String).str.replace_all(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd")
    return frame.with_columns(text.str.replace(r"^\s*[=+\-@]", "'$0"))
