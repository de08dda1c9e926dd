"""One of the two runs of a diff: its calls, its layers and its steps."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import polars as pl

from dnntool.analysis.diff.loop_steps import Steps, as_one_step, by_source, find_steps
from dnntool.analysis.identity import weights_dims
from dnntool.analysis.select import select
from dnntool.analysis.untrusted import exit_statuses
from dnntool.trace import Trace


class Run:
    """Steps are found among all calls, also those that the filters of `trace` hide."""

    def __init__(self, trace: Trace, op: str, name: str) -> None:
        self.trace, self.op, self.name = trace, op, name
        self.creation = "create" if op == "exec" else "graph_compile"
        of_sources = trace.selection.with_terms(lambda term: term.field == "source")
        self.unfiltered = select(trace.whole, replace(of_sources, steady=False))
        self.calls = by_source(self.unfiltered, op)
        self.selected = trace  # with its warm-up, which the steps leave out themselves
        if trace.selection.steady:
            self.selected = select(trace.whole, replace(trace.selection, steady=False))

    @cached_property
    def events(self) -> dict[int, pl.DataFrame]:
        """Returns the selected executions and creations of each source."""
        return by_source(self.selected, self.op, self.creation)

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
        computes = (self.layers["kind"] != "reorder")[sigs]
        return self.layers[sigs.filter(computes) if computes.any() else sigs]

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
        begin = calls["line"].search_sorted(loops[0].first_line)
        stop = calls["line"].search_sorted(loops[-1].lines[-1], "right")
        if not begin or stop == calls.height:
            return False
        before, inside, after = (
            set(self.layers[calls["sig"][part].unique()].filter("has_weights")["layer"])
            for part in (slice(begin), slice(begin, stop), slice(stop, None))
        )
        return bool(before - inside and after - inside - before)
