"""The fields that calls can be grouped and filtered by."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.model import impl, patterns
from dnntool.trace import tables

DERIVED_FIELDS = ("family", "isa", "dtype", "layout", "alg")
PLACE_FIELDS = ("step", "module", "operator", "library")
EVENT_FIELDS = ("source", *PLACE_FIELDS, "cache")
FIELDS = ("id", *tables.INFO_FIELDS, *DERIVED_FIELDS, *EVENT_FIELDS)
_FEW_ROWS = 200
_ALIASES = {
    "sig": "id",
    "signature": "id",
    "implementation": "impl",
    "prim_kind": "kind",
    "prop_kind": "prop",
    "shape": "problem",
    "shapes": "problem",
    "dt": "dtype",
    "rank": "source",
    "scope": "module",
}


def field_names(names: str | Iterable[str]) -> list[str]:
    """Parses `kind,impl` or a list into field names, with aliases resolved."""
    given = names.split(",") if isinstance(names, str) else names
    fields = [_ALIASES.get(name.strip(), name.strip()) for name in given if name.strip()]
    unknown = [field for field in fields if field not in FIELDS]
    if unknown or not fields:
        problem = f"unknown field {unknown[0]!r}" if unknown else "no field given"
        raise DnntoolError(f"{problem}; choose from {', '.join(FIELDS)}")
    return list(dict.fromkeys(fields))


def data_types(mds: pl.Expr) -> pl.Expr:
    """Returns the list of data types in a descriptors field of any generation."""
    typed = mds.str.replace_all(patterns.LATE_TYPED_DESC, "").str.extract_all(patterns.DATA_TYPE)
    return typed.list.eval(pl.element().str.extract(patterns.DATA_TYPE))


def form_of(names: str) -> pl.Expr:
    """Returns the type and tag of an argument, as in `f32 abcd`, given names such as `src|in`."""
    desc = pl.col("mds").str.extract(patterns.argument(names))
    modern = desc.str.replace(patterns.TYPE_AND_TAG, "$1 $2")
    return modern.str.replace(patterns.TYPE_PREFIX_0X, "$1 ").fill_null("")


def tag_of(form: pl.Expr) -> pl.Expr:
    """Returns the tag in a result of `form_of`, or null if it has none."""
    return form.str.extract(" (.*)")


def _dtype() -> pl.Expr:
    types = data_types(pl.col("mds"))
    is_one = types.list.n_unique() == 1
    return pl.when(is_one).then(types.list.first()).otherwise(types.list.join(":"))


def _layout() -> pl.Expr:
    tags = pl.col("mds").str.replace_all(patterns.ABSENT_DESC_0X, "").str.extract_all(patterns.TAG)
    tag = pl.element().str.replace(f"^{patterns.BEFORE_TAG}", "").str.strip_chars(":")
    return tags.list.eval(tag).list.join(" ")


def _by_impl(describe: Callable[[str, str], str | None]) -> Callable[[pl.DataFrame], pl.Expr]:
    return lambda pairs: pl.lit(
        pl.Series([describe(*pair) or "" for pair in pairs["kind", "impl"].rows()], dtype=pl.String)
    )


_DERIVED: dict[str, tuple[list[str], Callable[[pl.DataFrame], pl.Expr]]] = {
    "family": (["kind", "impl"], _by_impl(impl.family_of)),
    "isa": (["kind", "impl"], _by_impl(lambda _, name: impl.isa_of(name))),
    "dtype": (["mds"], lambda _: _dtype()),
    "layout": (["mds"], lambda _: _layout()),
    "alg": (["aux"], lambda _: pl.col("aux").str.extract(r"\balg:(\S*)").fill_null("")),
}


def with_derived(rows: pl.DataFrame, fields: Sequence[str] = DERIVED_FIELDS) -> pl.DataFrame:
    """Adds to rows of signatures or reasons those of `fields` that are derived and missing."""
    for field in fields:
        if field in _DERIVED and field not in rows.columns:
            inputs, expression = _DERIVED[field]
            if rows.height <= _FEW_ROWS:  # finding the distinct ones would take longer
                rows = rows.with_columns(expression(rows).alias(field))
                continue
            values = rows.select(inputs).unique()
            values = values.with_columns(expression(values).alias(field))
            rows = rows.join(values, on=inputs, how="left", maintain_order="left")
    return rows
