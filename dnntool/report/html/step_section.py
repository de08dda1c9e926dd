"""Builds the HTML report's table of a step's modules, operators and kernels."""

import polars as pl
from rich.table import Table

from dnntool.analysis.steps.parts import LIBRARIES
from dnntool.report.style import counted, duration, percent, table

_ROWS = 50
_HEADERS = ["part of a step", ">time", ">share", ">oneDNN", ">MKL", ">PyTorch", ">outside"]


def tree_table(tree: pl.DataFrame) -> Table:
    """Returns the costliest rows of a `step_tree`. A row's parents are always among them."""
    ranked = tree.with_row_index().sort("share", "depth", descending=[True, False])
    rows = [
        [
            "\u00a0\u00a0" * row["depth"] + row["name"],
            duration(row["ms"]),
            percent(row["share"]),
            *(duration(row[library]) if row[library] else "" for library in LIBRARIES),
        ]
        for row in ranked.head(_ROWS).sort("index").iter_rows(named=True)
    ]
    if more := tree.height - len(rows):
        rows.append([counted(more, "cheaper row"), *[""] * (len(_HEADERS) - 1)])
    return table(_HEADERS, rows)
