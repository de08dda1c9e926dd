"""The rows and columns that a Grid shows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import polars as pl

from dnntool_tui.widgets.columns import Column, Row

_PAGE = 64


class Order(NamedTuple):
    column: str
    descending: bool = True


@dataclass(frozen=True, eq=False)
class Sheet:
    rows: pl.DataFrame
    columns: Sequence[Column]
    key: Sequence[str] = ()  # the columns that tell rows apart
    why_empty: str = ""
    # Adds the columns that are too costly to compute for all rows to one page of rows.
    complete: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows
    # Computes one such column, given its name, for all rows so that they can be sorted by it.
    sort_key: Callable[[str], pl.Series] | None = None
    follows_tail: bool = False  # a cursor on the last row moves on to new ones
    _pages: dict[int, list[Row]] = field(default_factory=dict)

    @property
    def height(self) -> int:
        return self.rows.height

    def row(self, index: int) -> Row:
        number, at = divmod(index, _PAGE)
        if number not in self._pages:
            page = self.complete(self.rows.slice(number * _PAGE, _PAGE))
            self._pages[number] = list(page.to_dicts())
        return self._pages[number][at]

    def key_of(self, index: int) -> Row:
        return {name: self.row(index)[name] for name in self.key}

    def find(self, values: Row) -> int | None:
        if not self.height or not values.keys() <= set(self.rows.columns):
            return None
        same = pl.all_horizontal(pl.col(n).eq_missing(pl.lit(v)) for n, v in values.items())
        return self.rows.select(same.arg_true().first()).item()

    def arranged(self, order: Order | None) -> Sheet:
        """Returns a sorted copy with every column's width measured. This may be slow."""
        rows = self.rows
        if order and rows.height and any(column.name == order.column for column in self.columns):
            is_held = order.column in rows.columns or not self.sort_key
            by = pl.col(order.column) if is_held else pl.lit(self.sort_key(order.column))  # type: ignore[misc]
            rows = rows.sort(by, descending=order.descending, nulls_last=True, maintain_order=True)
        columns = [self._measured(column) for column in self.columns]
        arranged = replace(self, rows=rows, columns=columns, _pages={})
        if rows.height:
            arranged.row(0)
        return arranged

    def _measured(self, column: Column) -> Column:
        if column.full is None:
            return column.but(full=self.rows[column.name].max())
        if column.widest or column.name not in self.rows.columns:
            return column
        values = self.rows[column.name]
        if column.is_text:
            widest = values.cast(pl.String).str.len_chars().max() or 0
            return column.but(widest=max(int(widest), len(column.title)))  # type: ignore[arg-type]
        if values.dtype.is_integer() and self.height:
            shown, _ = column.cell(self.rows.row(values.arg_max() or 0, named=True))
            return column.but(width=max(column.width, len(shown)))
        return column
