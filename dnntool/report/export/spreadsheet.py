"""CSV that a spreadsheet opens as text, whatever a log said."""

import polars as pl


def inert(frame: pl.DataFrame) -> pl.DataFrame:
    """Text cells that would be read as a formula get a leading apostrophe."""
    text = pl.col(pl.String).str.replace_all(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd")
    return frame.with_columns(text.str.replace(r"^\s*[=+\-@]", "'$0"))
