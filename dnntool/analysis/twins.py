"""Matches the lines of MKL-DNN 0.x with the lines that later versions print for the same problem.

A 0.x line has no data types and no attributes, and names the sizes of some kinds differently.
"""

import polars as pl

from dnntool.analysis.identity import problem_keys
from dnntool.trace.fields import data_types

_problem = pl.col("problem")


def is_0x() -> pl.Expr:
    """Tests for descriptors without a data type, such as `fsrc:nchw`."""
    return pl.col("mds").str.contains(r"^f[a-z]+:")


def twin_keys(signatures: pl.DataFrame) -> pl.Series:
    """Returns `problem_keys`, in which each 0.x line has the key of its later twin, if any."""
    keys = problem_keys(signatures)
    is_old = signatures.select(is_0x()).to_series()
    if is_old.all() or not is_old.any():
        return keys
    rows = signatures.with_columns(keys, is_old=is_old, loose=loose_keys(signatures))
    dtype = data_types(pl.col("mds")).list.first()
    # Only the name of its kernel tells the type of a 0.x line.
    named = pl.col("impl").str.extract(r"(int8|[xsu]8|bf16|s16)").fill_null("f32")
    rows = rows.with_columns(
        dtype=pl.when("is_old").then(named).otherwise(dtype).str.replace(r"^\D+8$", "int8")
    )
    # Of several twins, the one with the fewest attributes has the shortest key.
    twins = rows.filter(~pl.col("is_old")).sort(pl.col("key").str.len_bytes(), "key")
    twins = twins.unique(["loose", "dtype"], keep="first").select("loose", "dtype", twin="key")
    rows = rows.join(twins, on=["loose", "dtype"], how="left", maintain_order="left")
    return rows.select(key=pl.coalesce(pl.when("is_old").then("twin"), "key")).to_series()


def loose_keys(signatures: pl.DataFrame) -> pl.Series:
    """Returns keys of only what all versions print: kind, direction, algorithm and sizes."""
    is_plain = _problem.str.contains(r"^mb\d+_?ic\d+_?(i[dhw]\d+)*$")
    as_dims = _problem.str.extract_all(r"\d+").list.join("x")
    # Versions differ in whether they print trailing dimensions of 1.
    problem = pl.when(is_plain).then(as_dims).otherwise(_problem).str.replace(r"(x1)+$", "")
    return problem_keys(
        signatures.with_columns(
            mds=pl.lit(""),
            attrs=pl.lit(""),
            aux=pl.col("aux").str.extract(r"(alg:\S+)").fill_null(""),
            problem=problem,
        )
    )
