"""oneDNN's verbose lines, in every generation from MKL-DNN 0.13 on."""

import re

from dnntool.trace.formats.fields import CLOSING, damaged, free_form, message
from dnntool.trace.formats.line_format import NO_TIME, LineFormat, Record
from dnntool.trace.formats.onednn_calls import ENGINE, external, graph, primitive, with_info

USUAL_MARKER = "onednn_verbose,"
_V1_1 = r"info,DNNL v1\.1\."  # prints GPU calls with no time; in later versions they were cut
_NEW_FIELDS = r"primitive,info,template:(?:timestamp,)?operation(?:,[^,]+){10}"
_COMPONENTS = ("primitive", "graph", "common", "ukernel")
_TIMED_OPS = ("exec", "create", "create_nested", "compile")
_OPENINGS = [f"{c}{op}" for c in ("", "primitive,", "graph,", "ukernel,") for op in _TIMED_OPS]
_HITS = [f"{what}cache_hit" for what in ("", "kernel_", "persistent_", "nested_primitive_")]
_CACHE_STATES = {state: state or None for state in ("", "cache_miss", *_HITS)}
_CACHE_STATES["from_cache_blob"] = "persistent_cache_hit"
_CACHE_STATES["compiled_partition_cache_hit"] = "cache_hit"
_GARBLED_CALL = re.compile(r"(?:[^,]*,){0,3} ?(?:exec|create)[^,]*, ?[cg]pu", re.IGNORECASE)
_LOCATION = re.compile(r"(\S{1,4096}\.\w+:\d+)\W*?(?:[<\t;\\].*)?")
_MAX_FIELDS = 1000  # in a line; far more than any op names, locale or message needs


def _parse(marker: str, key: str, headers: frozenset[str]) -> Record:
    body = f"graph,{key}" if marker == "onednn_graph_verbose," else key
    fields = body.split(",", _MAX_FIELDS)
    if len(fields) > _MAX_FIELDS:
        return damaged(body)
    component = fields.pop(0) if fields[0] in _COMPONENTS and len(fields) > 1 else "primitive"
    op, _, state = fields[0].partition(":")
    cache, rest = _CACHE_STATES.get(state, "other"), fields[1:]

    if state == "dispatch" and rest[:1] == ["pattern_matcher"]:
        return message("debug", rest)  # each step of the search for fusions, not a rejection
    record = None
    if state == "dispatch":
        record = _rejection(component, rest)
    elif state == "check":
        record = message("check", rest) if _location(rest) else None
    elif op in _TIMED_OPS and component == "graph":
        record = graph(op, cache, rest)
    elif op == "exec" and state == "external":
        record = external(rest)
    elif op in _TIMED_OPS and not (op == "exec" and state and rest):
        is_mkldnn = marker == "mkldnn_verbose,"
        is_old = is_mkldnn or (marker == "dnnl_verbose," and _V1_1 in headers)
        record = primitive(rest, is_mkldnn, is_old and op == "exec", _NEW_FIELDS in headers)
        if record and record.table == "events":
            return record._replace(op=_counted_as(component, op), cache=cache, component=component)
    elif not any(opening.startswith(damaged(body).text) for opening in _OPENINGS):
        return damaged(body) if _GARBLED_CALL.match(body) else free_form(fields)
    return record or damaged(body)


def _counted_as(component: str, op: str) -> str:
    if component == "ukernel":  # these run inside primitives or beside them, and are never added
        return "ukernel" if op == "exec" else "create_nested"
    return "create" if op == "compile" else op


def _location(fields: list[str]) -> str:
    """Returns the `file:line` that follows a label and a text, or "" if there is none."""
    filled = [field for field in fields if field not in ("", NO_TIME)]
    found = _LOCATION.fullmatch(filled[-1]) if len(filled) > 2 else None
    return found[1] if found else ""


def _rejection(component: str, fields: list[str]) -> Record | None:
    if not (location := _location(fields)):
        text = ",".join(fields[1:]).rstrip(CLOSING)
        if component == "graph" and text.endswith("falling back"):  # 3.6 gives no location
            return Record("rejections", component=component, label=fields[0], text=text)
        return None
    label, *rest = ",".join(fields).rpartition("," + location)[0].split(",")
    record = Record("rejections", component=component, label=label, location=location)
    if len(rest) > 8 and ENGINE.fullmatch(rest[0]):
        record, rest = with_info(record, rest[:8]), rest[8:]
    return record._replace(text=",".join(rest))


_MARKERS = (USUAL_MARKER, "onednn_graph_verbose,", "mkldnn_verbose,", "dnnl_verbose,")
FORMAT = LineFormat(_MARKERS, _parse, has_onednn_layout=True, headers=(_V1_1, _NEW_FIELDS))
