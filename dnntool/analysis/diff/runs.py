"""One of the two runs of a diff: its calls, its layers and its steps."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from dataclasses import replace
from functools import cached_property

import polars as pl

from dnntool.analysis.diff.loop_steps import (
    Steps,
    as_one_step,
    by_source,
    calls_by_source,
    find_steps,
)
from dnntool.analysis.identity import weights_dims
from dnntool.analysis.select import select
from dnntool.analysis.untrusted import exit_statuses
from dnntool.trace import Trace

_FEW_CALLS = 2000  # Python goes through these sooner than Polars starts a query


class Run:
    """Steps are found among all calls, also those that the filters of `trace` hide."""

    def __init__(self, trace: Trace, op: str, name: str) -> None:
        self.trace, self.op, self.name = trace, op, name
        self.creation = "create" if op == "exec" else "graph_compile"
        of_sources = trace.selection.with_terms(lambda term: term.field == "source")
        self.unfiltered = select(trace.whole, replace(of_sources, steady=False))
        self.calls = calls_by_source(self.unfiltered, op)
        self.selected = trace  # with its warm-up, which the steps leave out themselves
        if trace.selection.steady:
            self.selected = select(trace.whole, replace(trace.selection, steady=False))

    @cached_property
    def events(self) -> dict[int, pl.DataFrame]:
        """Returns the selected executions and creations of each source.

        `exec_ms` and `create_ms` are their times added up so far.
        """
        executed, created = (
            (pl.col("ms").fill_null(0) * (pl.col("op") == op)).cum_sum()
            for op in (self.op, self.creation)
        )
        return by_source(self.selected, self.op, self.creation, exec_ms=executed, create_ms=created)

    @cached_property
    def layers(self) -> pl.DataFrame:
        """Returns what each signature computes, whatever its data type, layout and kernel.

        `layer` is the same for inputs of any size, and `sized` is not.
        """
        rows = self.trace.signatures.with_columns(dims=weights_dims())
        direction = pl.col("prop").str.replace("^forward.*", "")
        layer = pl.concat_str("kind", direction, "dims", separator=",", ignore_nulls=True)
        return rows.select(
            "kind",
            layer=layer.hash(),
            sized=pl.concat_str("kind", direction, "problem").hash(),
            has_weights=pl.col("dims").is_not_null(),
        )

    def computed(self, sigs: pl.Series) -> pl.DataFrame:
        """Returns the `layers` of these calls, without reorders, which come and go with layouts."""
        computes = self._computes[sigs]
        return self.layers[sigs.filter(computes) if computes.any() else sigs]

    def weighted(self, sigs: pl.Series) -> set[int]:
        """Returns the distinct layers with weights among these calls."""
        distinct = sigs.unique() if len(sigs) > _FEW_CALLS else sigs
        return {
            self._weighted_layers[sig] for sig in distinct.to_list() if sig in self._weighted_layers
        }

    @cached_property
    def _computes(self) -> pl.Series:
        return self.layers["kind"] != "reorder"

    @cached_property
    def _weighted_layers(self) -> dict[int, int]:
        return dict(self.layers.with_row_index().filter("has_weights")["index", "layer"].rows())

    @cached_property
    def loops(self) -> dict[int, list[Steps]]:
        found = find_steps(self.unfiltered, self.calls)
        return {source: loops for source, loops in found.items() if not self._is_one_pass(loops)}

    @cached_property
    def as_whole(self) -> dict[int, list[Steps]]:
        """Returns each source as a single step."""
        events = self.events
        if self.trace.selection.hides_calls:
            events = by_source(self.unfiltered, self.op, self.creation)
        return {source: [as_one_step(events[source], rows)] for source, rows in self.calls.items()}

    @cached_property
    def exec_ms(self) -> float:
        return self.trace.events.select(pl.col("ms").filter(pl.col("op") == self.op).sum()).item()

    @cached_property
    def logs_creation(self) -> bool:
        return bool((self.trace.whole.events["op"] == self.creation).any())

    @cached_property
    def failure(self) -> int | None:
        """Returns the exit status of a program that failed under `dnntool run`."""
        if self.trace.selection.span:  # the user chose the part that is worth comparing
            return None
        return next(iter(exit_statuses(self.trace.whole)), None)

    def _is_one_pass(self, loops: list[Steps]) -> bool:
        """Tests whether what repeats is only the blocks in the middle of one pass of a model."""
        calls = self.calls[loops[0].source]
        begin = bisect_left(calls["line"], loops[0].first_line)
        stop = bisect_right(calls["line"], loops[-1].lines[-1])
        if not begin or stop == calls.height:
            return False
        before, inside, after = (
            self.weighted(calls["sig"][part])
            for part in (slice(begin), slice(begin, stop), slice(stop, None))
        )
        return bool(before - inside and after - inside - before)
