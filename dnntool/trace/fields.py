"""The fields that calls can be grouped and filtered by."""

from collections.abc import Callable, Iterable, Sequence

import polars as pl

from dnntool.errors import DnntoolError
from dnntool.model import impl
from dnntool.trace import tables

DERIVED_FIELDS = ("family", "isa", "dtype", "layout", "alg")
EVENT_FIELDS = ("source", "module", "cache")
FIELDS = ("id", *tables.INFO_FIELDS, *DERIVED_FIELDS, *EVENT_FIELDS)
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
_TYPE = r"(?:^| )\w+?[:_](f[48]_e\dm\d|e8m0|b?f\d+|tf32|[su]\d+|boolean)[:_]"
# In 0.x, a descriptor is `fsrc:nchw` or `in:f32_nchw`.
_BEFORE_TAG = r"(?::(?:blocked|sparse):|(?:^| )(?:f[a-z]+:|(?:in|out):[a-z0-9]+_))"
_UNTYPED = r"\b(?:ws|stats)[:_]\S*"  # settled only after dispatch


def field_names(names: str | Iterable[str]) -> list[str]:
    """From `kind,impl` or a list, with aliases resolved."""
    given = names.split(",") if isinstance(names, str) else names
    fields = [_ALIASES.get(name.strip(), name.strip()) for name in given if name.strip()]
    unknown = [field for field in fields if field not in FIELDS]
    if unknown or not fields:
        problem = f"unknown field {unknown[0]!r}" if unknown else "no field given"
        raise DnntoolError(f"{problem}; choose from {', '.join(FIELDS)}")
    return list(dict.fromkeys(fields))


def data_types(mds: pl.Expr) -> pl.Expr:
    """The list of types in a descriptors field of any generation."""
    typed = mds.str.replace_all(_UNTYPED, "").str.extract_all(_TYPE)
    return typed.list.eval(pl.element().str.extract(_TYPE))


def _dtype() -> pl.Expr:
    types = data_types(pl.col("mds"))
    is_one = types.list.n_unique() == 1
    return pl.when(is_one).then(types.list.first()).otherwise(types.list.join(":"))


def _layout() -> pl.Expr:
    mds = pl.col("mds").str.replace_all(r"\bf\w+:undef\b", "")
    tags = mds.str.extract_all(rf"{_BEFORE_TAG}[^: ]+|:any:|:opaque:")
    tag = pl.element().str.replace(f"^{_BEFORE_TAG}", "").str.strip_chars(":")
    return tags.list.eval(tag).list.join(" ")


def _by_impl(describe: Callable[[str, str], str | None]) -> pl.Expr:
    pair = pl.struct("kind", "impl")
    return pair.map_elements(lambda row: describe(row["kind"], row["impl"]) or "", pl.String)


_DERIVED: dict[str, tuple[list[str], Callable[[], pl.Expr]]] = {
    "family": (["kind", "impl"], lambda: _by_impl(impl.family_of)),
    "isa": (["kind", "impl"], lambda: _by_impl(lambda _, name: impl.isa_of(name))),
    "dtype": (["mds"], _dtype),
    "layout": (["mds"], _layout),
    "alg": (["aux"], lambda: pl.col("aux").str.extract(r"\balg:(\S*)").fill_null("")),
}


def with_derived(rows: pl.DataFrame, fields: Sequence[str] = DERIVED_FIELDS) -> pl.DataFrame:
    """`rows` of signatures or reasons, with those of `fields` that they lack and that derive."""
    for field in fields:
        if field in _DERIVED and field not in rows.columns:
            inputs, expression = _DERIVED[field]
            values = rows.select(inputs).unique().with_columns(expression().alias(field))
            rows = rows.join(values, on=inputs, how="left", maintain_order="left")
    return rows
