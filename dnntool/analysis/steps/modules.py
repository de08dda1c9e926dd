"""The tree of a run's named regions, such as PyTorch's modules, with the time in each."""

from itertools import chain
from typing import NamedTuple

import polars as pl

from dnntool.analysis.steps.attribution import layer_names, modules_of, named_scopes
from dnntool.analysis.steps.estimate import weighted_pieces
from dnntool.analysis.steps.intervals import rows_around
from dnntool.analysis.steps.open_scopes import AMBIGUOUS
from dnntool.analysis.steps.parts import NO_MODULE, has_steps
from dnntool.trace import Trace
from dnntool.trace.tables import REPEATS

_MAX_DEPTH = 100
_UNNAMED = (NO_MODULE, AMBIGUOUS)


class _Row(NamedTuple):
    module: str
    depth: int
    entries: int
    wall_ms: float | None
    calls: int
    ms: float
    self_ms: float


def has_scopes(trace: Trace) -> bool:
    return bool((trace.scopes["kind"] == "scope").any())


def _parents(scopes: pl.DataFrame) -> dict[str, str]:
    """Maps each scope name, and each dotted prefix of one, to its parent, in order of first entry.

    A model's own scope is not part of its layers' names, so it is found by what it encloses.
    """
    parents: dict[str, str] = {}
    around: dict[tuple[int, str], list[tuple[str, float]]] = {}
    first = scopes.sort("start", -pl.col("ms")).unique("name", keep="first", maintain_order=True)
    for name, start, ms, *thread in first.select("name", "start", "ms", "source", "thread").rows():
        stack = [entry for entry in around.get(tuple(thread), ()) if entry[1] > start]
        parts = name.split(".", _MAX_DEPTH)
        for depth in range(1, len(parts) + 1):
            prefix, known = ".".join(parts[: depth - 1]), ".".join(parts[:depth])
            models = [n for n, _ in stack if n.rpartition(".")[0] == prefix and n != known]
            parents.setdefault(known, models[0] if models else prefix)
        around[tuple(thread)] = [*stack, (name, start + ms)]
    return parents


def _weighted_scopes(trace: Trace) -> pl.DataFrame:
    """Returns the scopes, with the `repeats` and `scale` by which samples stand for all steps."""
    once = {REPEATS: pl.lit(1, pl.Int64), "scale": pl.lit(1.0)}
    scopes = named_scopes(trace).with_columns(**once)
    if not has_steps(trace):
        return scopes
    is_layer = pl.col("name").is_in(layer_names(trace).implode())
    layers = named_scopes(trace.whole).filter(is_layer)
    pieces = weighted_pieces(trace)
    weights = pieces[REPEATS, "scale"][rows_around(pieces, layers)]
    layers = layers.hstack(weights)
    # Without a selection, a scope outside the weighted pieces still shows where it belongs.
    layers = layers.drop_nulls(REPEATS) if trace.selection else _named_once(layers)
    return pl.concat([scopes.filter(~is_layer), layers])


def _named_once(layers: pl.DataFrame) -> pl.DataFrame:
    has_weight = pl.col(REPEATS).is_not_null()
    kept = layers.filter(has_weight | ~has_weight.any().over("name"))
    return kept.with_columns(pl.col(REPEATS, "scale").fill_null(1))


def module_tree(trace: Trace) -> pl.DataFrame:
    """Returns a row for each scope name and each of its dotted parents, parents first.

    Columns: module, depth, entries, wall_ms (null for a parent that is no scope itself), and
    calls, ms and self_ms of oneDNN executions, where the first two include the children.
    """
    scopes = _weighted_scopes(trace)
    execs, total = trace.execs, (pl.len(), pl.col("ms").sum())
    entries = pl.sum(REPEATS), (pl.col("ms") * pl.col(REPEATS) * pl.col("scale")).sum()
    walls = scopes.group_by("name").agg(entries).rows_by_key("name", unique=True)
    own = execs.group_by(modules_of(trace, execs)).agg(total).rows_by_key("module", unique=True)
    children: dict[str, list[str]] = {}
    for name, parent in (_parents(scopes) | {n: "" for n in _UNNAMED if n in own}).items():
        children.setdefault(parent, []).append(name)

    def rows(name: str, depth: int) -> list[_Row]:
        below = [rows(child, depth + 1) for child in children.get(name, ()) if child]
        entries, wall_ms = walls.get(name, (0, None))
        calls, self_ms = own.get(name, (0, 0.0))
        calls += sum(child[0].calls for child in below)
        ms = self_ms + sum(child[0].ms for child in below)
        wall_ms = wall_ms and max(wall_ms, ms)  # a layer's is estimated from a few steps
        return [_Row(name, depth, entries, wall_ms, calls, ms, self_ms), *chain(*below)]

    types = (pl.String, pl.Int32, pl.Int64, pl.Float64, pl.Int64, pl.Float64, pl.Float64)
    return pl.DataFrame(rows("", -1)[1:], dict(zip(_Row._fields, types, strict=True)), orient="row")
