"""Divides each kind of step into modules, operators and kernels, as a tree."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from dnntool.analysis.steps.attribution import named_scopes
from dnntool.analysis.steps.modules import _parents as module_parents
from dnntool.analysis.steps.overview import Steps, steps
from dnntool.analysis.steps.parts import LIBRARIES, NO_MODULE, WHOLE_RECORDING, anatomy
from dnntool.analysis.summary.whole_step import selected_parts
from dnntool.trace import Selection, Trace
from dnntool.trace.selection import query_for

OUTSIDE = "(outside any operator)"
OWN_CODE = "(own code)"
NOT_SAMPLED = "(not in oneDNN)"

_LEAF = ["module", "operator", "library", "sig"]
_MAX_DEPTH = 100
_SCHEMA = {
    **dict.fromkeys(["node", "level", "name", "step", "module", "operator", "path"], pl.String),
    **dict.fromkeys(["depth", "id", "descendants"], pl.Int64),
    **dict.fromkeys(["ms", "share", "offset_ms", *LIBRARIES], pl.Float64),
    "library": pl.String,
}


@dataclass
class _Node:
    level: str
    name: str
    place: dict[str, Any]  # its step, and its module, operator, path and id where it has them
    ms: dict[str, float] = field(default_factory=lambda: dict.fromkeys(LIBRARIES, 0.0))
    children: dict[object, _Node] = field(default_factory=dict)

    def child(self, level: str, name: str, **place: Any) -> _Node:
        key = level, name, place.get("id"), place.get("module")
        if key not in self.children:
            self.children[key] = _Node(level, name, self.place | place)
        return self.children[key]


def step_tree(trace: Trace, named: Selection | None = None) -> pl.DataFrame:
    """Returns the tree of a Trace that `has_steps`: parents first, children in the order first run.

    Times are of one median step, and the children of a row add up to it. With `named`, only
    the time whose module or operator has those words is kept. A row has:
    - `node`, a key; `level` (step, module, operator, kernel or rest); `name`; `depth`; and
      `descendants`, the number of following rows that lie within it;
    - `step`, `module`, `operator`, `path` and `id`, as far as they apply;
    - `ms`, its `share` of the step, `offset_ms` (the time in the rows before it), its time in each
      of LIBRARIES, and the `library` that has the most.
    """
    parents = module_parents(named_scopes(trace.whole))
    kept = selected_parts(trace) if trace.selection.terms else None
    rows: list[dict[str, Any]] = []
    for name, parts, has_operators in _parts_by_step(trace, steps(trace)):
        step_ms = float(parts["ms"].sum())
        if kept is not None:
            parts = parts.join(kept.filter(step=name), on=_LEAF, how="semi", nulls_equal=True)
        if named is not None:
            parts = parts.filter(named.found_in(parts["module"] + " " + parts["path"]))
        if step_ms and parts.height:
            root = _grown(trace, name, parts, parents, OUTSIDE if has_operators else NOT_SAMPLED)
            _flatten(root, "", 0, 0.0, step_ms, rows)
    return pl.DataFrame(rows, _SCHEMA)


def subtree(tree: pl.DataFrame, node: str) -> pl.DataFrame:
    """Returns the row of `node` in a `step_tree`, and the rows within it."""
    at = tree["node"].index_of(node)
    return tree.clear() if at is None else tree.slice(at, tree["descendants"][at] + 1)


def query_of(rows: pl.DataFrame) -> str:
    """Returns the filter that selects the time of a `subtree`."""
    top = rows.row(0, named=True)
    exact = {"step": top["step"]}
    if top["level"] == "module":
        # The name of a model is not part of the names of its layers.
        names = rows.filter(pl.col("depth") <= top["depth"] + 1, level="module")["module"]
        outermost = [name for name in names if not name.startswith(f"{top['module']}.")]
        return f"{query_for(exact)} {Selection.of(module=outermost).query}"
    if top["level"] != "step":
        exact["module"] = top["module"] or NO_MODULE
    own = {"operator": top["operator"], "id": top["id"]}
    own["library"] = top["library"] if top["level"] == "rest" else None
    return query_for(exact | {name: value for name, value in own.items() if value is not None})


def _parts_by_step(trace: Trace, found: Steps | None) -> Iterator[tuple[str, pl.DataFrame, bool]]:
    whole = anatomy(trace)
    if found:
        yield from ((kind.name, kind.parts, bool(kind.sampled)) for kind in found.kinds)
    elif WHOLE_RECORDING in whole.pieces["step"]:
        yield WHOLE_RECORDING, whole.parts, True


def _grown(
    trace: Trace, step: str, parts: pl.DataFrame, parents: Mapping[str, str], outside: str
) -> _Node:
    root = _Node("step", step, {"step": step})
    leaves = parts.group_by(_LEAF).agg(pl.min("start"), pl.sum("ms"), pl.col("path").mode().min())
    is_call = pl.col("sig").is_not_null()
    leaves = leaves.with_columns(has_calls=is_call.any().over("module", "operator"))
    leaves = leaves.hstack(trace.signatures["kind", "impl"][leaves["sig"]])
    is_rest = (pl.col("library") == "outside") | (pl.col("has_calls") & ~is_call)
    for leaf in leaves.sort(is_rest, "start", *_LEAF).iter_rows(named=True):
        nodes = [root]
        for module in _lineage(leaf["module"], parents):
            own = module.rpartition(".")[2]
            own = f"[{own}]" if own.isdecimal() else own
            nodes.append(nodes[-1].child("module", own, module=module))
        if leaf["library"] == "outside":
            nodes.append(nodes[-1].child("rest", outside))
        else:
            operator, path = leaf["operator"], leaf["path"]
            nodes.append(nodes[-1].child("operator", operator, operator=operator, path=path))
            if leaf["sig"] is not None:
                name = f"{leaf['kind']} {leaf['impl']}"
                nodes.append(nodes[-1].child("kernel", name, id=leaf["sig"]))
            elif leaf["has_calls"]:
                nodes.append(nodes[-1].child("rest", OWN_CODE))
        for node in nodes:
            node.ms[leaf["library"]] += leaf["ms"]
    return root


def _lineage(module: str, parents: Mapping[str, str]) -> list[str]:
    """Returns a module after the modules around it, outermost first."""
    names: list[str] = []
    while module and module != NO_MODULE and module not in names and len(names) < _MAX_DEPTH:
        names.insert(0, module)
        module = parents.get(module, "")
    return names


def _flatten(
    node: _Node,
    above: str,
    depth: int,
    offset_ms: float,
    step_ms: float,
    rows: list[dict[str, Any]],
) -> float:
    """Appends the rows of `node` and of all within it. Returns its time."""
    ms, at = sum(node.ms.values()), len(rows)
    key = f"{above}/{node.level}:{node.place.get('id', node.name)}"
    if node.level == "module":
        key = f"{above.partition('/module:')[0]}/module:{node.place['module']}"
    row = {"node": key, "level": node.level, "name": node.name, "depth": depth, **node.place}
    figures = {"ms": ms, "share": ms / step_ms, "offset_ms": offset_ms, **node.ms}
    rows.append(row | figures | {"library": max(LIBRARIES, key=node.ms.__getitem__)})
    for child in node.children.values():
        offset_ms += _flatten(child, key, depth + 1, offset_ms, step_ms, rows)
    rows[at]["descendants"] = len(rows) - at - 1
    return ms
