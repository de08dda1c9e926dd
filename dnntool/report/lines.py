"""Rebuilds the line that oneDNN printed from a row of a trace."""

from collections.abc import Mapping
from typing import Any

from dnntool.trace import Trace, tables

_PRINTED_AS = {
    "external": "exec:external",
    "ukernel": "ukernel,exec",
    "graph_exec": "graph,exec",
    "graph_compile": "graph,compile",
    "graph_op": "graph,exec",
}


def line_text(trace: Trace, row: Mapping[str, Any]) -> str:
    """Returns the line from its operation on. `row` is from `trace.events` or `log_lines`."""
    what = row.get("what") or row["op"]
    if row.get("message") is not None:
        return f"{what},{trace.messages['text'][row['message']]}"
    if row.get("nth") is not None:
        step = trace.steps.row(row["nth"], named=True)
        return f"step,{step['kind']},{step['name']}"
    if row.get("reason") is not None:
        reason = trace.reasons.row(row["reason"], named=True)
        info = [reason[field] for field in tables.INFO_FIELDS] if reason["impl"] else []
        fields = [reason["label"], *info, reason["text"], reason["location"]]
        return ",".join(["create:dispatch", *fields])
    signature = trace.signature(row["sig"])
    fields = [signature[field] for field in tables.INFO_FIELDS]
    if what in _PRINTED_AS and what != "ukernel":
        fields = list(filter(None, [*fields, signature["extra"]]))
    operation = ":".join(filter(None, [_PRINTED_AS.get(what, what), row["cache"]]))
    return ",".join([operation, *fields, *([] if row["ms"] is None else [f"{row['ms']:g}"])])
