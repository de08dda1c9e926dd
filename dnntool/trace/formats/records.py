"""What the body of a line says, for every generation of oneDNN's verbose format."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from dnntool.model.arguments import KNOWN_KINDS
from dnntool.trace.formats.markers import MARKER

NUMBER = r"-?[0-9]{1,20}(?:\.[0-9]+)?(?:[eE][-+]0?[0-9]{2})?"
# Markdown, HTML, JSON, a table or a spelled-out control character may close the line.
TIME = rf"(?:\*\*)?({NUMBER})(?:$|[\s`\"'*|<\\)\];^#\ufffd]|\[0?m|ms)"

# A key ends in a comma where a time with a point was cut off. These mark the other cases.
WHOLE_TIME = "\x02"
NO_TIME = "\x03"
FAMILY_END = "\x04"  # follows the marker's name, where that affects the layout
SHAPE = "\x01"  # stands for the problem field, so that one parse serves many shapes
SHAPE_FIELD = r",(?:(?:g[0-9]+)?mb[0-9]|[0-9*]+x[0-9*])[0-9a-z_*:]*,"

_COMPONENTS = ("primitive", "graph", "common", "ukernel")
_TIMED_OPS = ("exec", "create", "create_nested", "compile")
_KINDS_WITH_SHAPE = KNOWN_KINDS - {"sdpa", "zero_pad", "gated_mlp"}
_OPENINGS = [f"{c}{op}" for c in ("", "primitive,", "graph,", "ukernel,") for op in _TIMED_OPS]
_LEVELS = {
    "error": "error",
    "warning": "warning",
    "warn": "warning",
    "info": "info",
    "debuginfo": "debug",
}
_GPU_FAILURES = ("ocl_error", "ze_error", "sycl_exception")  # up to 3.1
_CACHE_STATES = {
    "": None,
    "from_cache_blob": "persistent_cache_hit",
    "compiled_partition_cache_hit": "cache_hit",
    "cache_miss": "cache_miss",
    **{f"{what}cache_hit": f"{what}cache_hit" for what in ("", "kernel_", "persistent_")},
    "nested_primitive_cache_hit": "nested_primitive_cache_hit",
}

_NUMBER = re.compile(NUMBER)
_TIME = re.compile(TIME)
# oneDNN prints at most six digits, so a time that has them all was not cut.
_FULL_TIME_THEN_TEXT = re.compile(
    r"(0\.0*[1-9][0-9]{5}|(?=[0-9.]{7}[^0-9])[1-9][0-9]*\.[0-9]+)(?:[^0-9e]|e[^-+])"
)
_WHOLE_MS = re.compile("[0-9]{1,9}")
_ENGINE = re.compile(r"(cpu|gpu)(:\d+)?(2(cpu|gpu)(:\d+)?)?")
_PROBLEM = re.compile(rf"{SHAPE}|[a-z]*[0-9*][\w*:.+-]*( [0-9x]+)*", re.ASCII)
_LOCATION = re.compile(r"(\S{1,4096}\.\w+:\d+)\W*(<.*)?")
_THOUSANDS = re.compile(r"\d{3}(\D.*)?")
_COMMA_IN_FLOAT = re.compile(
    r"((?:\b(?:alpha|eps|p):|beta:?|(?:eltwise_\w{1,40}|sum|qparams)(?::-?[\d.]+){0,3}:"
    r"|(?:oscale|src\d*|wei|dst):\d+:)-?\d+),(?=\d+[ :+,;_'e])"
)
_GRAPH_OP = re.compile(
    r"(\w+)\((?>(.*?)\),\d+,)(?>attrs:(.*?),(?=inputs:))?((?>inputs:.*?outputs:\{)[^}]*\}),(.*)"
)
_OTHER_MARKER = re.compile(MARKER)
_MAX_QUOTED_CHARS = 2000
_MAX_FIELDS = 1000  # in a line; far more than any op names, locale or message needs
_MAX_EXTRA_FIELDS = 4  # more are another program's output, run into a record that was cut
_CLOSING = " \t\r`\"'*|"


class Record(NamedTuple):
    table: str  # events, rejections, messages or scopes; `glued` if `mend` must rewrite the line
    op: str | None = None
    cache: str | None = None
    level: str | None = None
    whole_ms: int | None = None  # what came before a decimal comma
    inner_ms: float | None = None  # set if the time is not the last field
    is_open: bool = False  # may go on in the next line
    component: str = ""
    label: str = ""
    engine: str = ""
    kind: str = ""
    impl: str = ""
    prop: str = ""
    mds: str = ""
    attrs: str = ""
    aux: str = ""
    problem: str = ""
    extra: str = ""  # fields that no known version prints
    text: str = ""
    location: str = ""


@lru_cache(maxsize=65536)
def parse_key(key: str, gpu_is_untimed: bool = False) -> Record:
    start, comma, last = key.rpartition(",")
    if (found := _TIME.match(last)) and not _OTHER_MARKER.search(key):  # the time was left in
        time = found[1]
        record = _parse(start + comma + ("" if "." in time else WHOLE_TIME), gpu_is_untimed)
        if record.table in ("events", "scopes") and record.inner_ms is None:
            time = time if record.whole_ms is None else f"{record.whole_ms}.{time.lstrip('-')}"
            return record._replace(inner_ms=float(time), whole_ms=None)
        return record if record.table == "events" else _parse(key, gpu_is_untimed)
    return _parse(key, gpu_is_untimed)


def _parse(key: str, gpu_is_untimed: bool) -> Record:
    family, _, body = key.rpartition(FAMILY_END)
    if _OTHER_MARKER.search(body):
        return Record("glued", is_open=True)
    fields = body.split(",")
    component = fields.pop(0) if fields[0] in _COMPONENTS and len(fields) > 1 else "primitive"
    op, _, state = fields[0].partition(":")
    text = body.rstrip(WHOLE_TIME + NO_TIME)[:_MAX_QUOTED_CHARS]
    rest = fields[1:]

    record: Record | None
    if len(fields) > _MAX_FIELDS:
        record = None
    elif state == "dispatch" and rest[:1] == ["pattern_matcher"]:
        record = _message("debug", rest)  # each step of the search for fusions, not a rejection
    elif state == "dispatch":
        record = _rejection(component, rest)
    elif state == "check":
        record = _message("check", rest) if _location(rest) else None
    elif op in ("scope", "wall") and len(rest) == 3:
        record = _timed(Record("scopes", kind=op, aux=rest[0], problem=unquote(rest[1])), rest[2:])
    elif op in _TIMED_OPS and component == "graph":
        record = _graph(op, state, rest)
    elif op == "exec" and state == "external":
        record = _external(rest)
    elif op in _TIMED_OPS and not (op == "exec" and state and rest):
        untimed = op == "exec" and (family == "mkldnn" or (family == "dnnl" and gpu_is_untimed))
        record = _primitive(family, rest, untimed)
        if record and record.table == "events":
            record = record._replace(
                op=_counted_as(component, op),
                cache=_CACHE_STATES.get(state, "other"),
                component=component,
            )
    elif any(opening.startswith(text) for opening in _OPENINGS):
        record = None
    else:
        return _free_form(fields)
    return record or Record("messages", level="damaged", text=text, is_open=True)


def _counted_as(component: str, op: str) -> str:
    if component == "ukernel":  # these run inside primitives or beside them, and are never added
        return "ukernel" if op == "exec" else "create_nested"
    return "create" if op == "compile" else op


def _external(fields: list[str]) -> Record | None:
    name = ",".join(fields[:-1])
    if fields[-1:] == [WHOLE_TIME]:
        name = re.sub(r",\d+$", "", name)  # what came before a decimal comma
    event = Record("events", "external", component="external", impl=name)
    return _timed(event, fields[name.count(",") + 1 :]) if name else None


def _message(level: str, fields: list[str], is_open: bool = False) -> Record:
    text = ",".join(fields).rstrip(WHOLE_TIME + NO_TIME + _CLOSING)[:_MAX_QUOTED_CHARS]
    return Record("messages", level=level, text=text, is_open=is_open)


def _free_form(fields: list[str]) -> Record:
    at = next((i for i, field in enumerate(fields[:2]) if field in _LEVELS), None)
    if at is None:
        return _message("error" if set(fields[:2]) & set(_GPU_FAILURES) else "other", fields)
    text = ",".join(fields)
    is_open = "template:" in text and "exec_time" not in text
    return _message(_LEVELS[fields[at]], fields[:at] + fields[at + 1 :], is_open)


def _location(fields: list[str]) -> str:
    """Takes `file:line` off the end of `fields`, after a label and a text."""
    filled = [field for field in fields if field not in ("", NO_TIME)]
    found = _LOCATION.fullmatch(filled[-1]) if len(filled) > 2 else None
    return found[1] if found else ""


def _rejection(component: str, fields: list[str]) -> Record | None:
    if not (location := _location(fields)):
        text = ",".join(fields[1:]).rstrip(_CLOSING)
        if component == "graph" and text.endswith("falling back"):  # 3.6 gives no location
            return Record("rejections", component=component, label=fields[0], text=text)
        return None
    label, *rest = ",".join(fields).rpartition("," + location)[0].split(",")
    record = Record("rejections", component=component, label=label, location=location)
    if len(rest) > 8 and _ENGINE.fullmatch(rest[0]):
        record, rest = _with_info(record, rest[:8]), rest[8:]
    return record._replace(text=",".join(rest))


def _with_info(record: Record, info: list[str]) -> Record:
    engine, kind, impl, prop, mds, attrs, aux, problem = info
    return record._replace(
        engine=engine,
        kind=kind.removesuffix("_v2"),
        impl=impl,
        prop=prop,
        mds=mds.strip(),
        attrs=attrs.strip(),
        aux=aux.strip(),
        problem=problem,
    )


def _closed_time(fields: list[str]) -> float | None:
    """The time at the start of `fields`, if other text follows it in the same field."""
    has_comma = len(fields) > 1 and bool(_WHOLE_MS.fullmatch(fields[0]))
    found = _TIME.match(fields[has_comma]) or _FULL_TIME_THEN_TEXT.match(fields[0])
    if not found or found.end() == found.end(1):
        return None
    return float(f"{fields[0]}.{found[1]}" if has_comma and found[1].isdigit() else found[1])


def _timed(record: Record, after: list[str]) -> Record | None:
    """`after` is all that follows the last known field. None if no time is among it."""
    if not after:
        return None
    if (ms := _closed_time(after)) is not None:
        return record._replace(inner_ms=ms)
    *extra, last = after
    if sum(map(bool, extra)) > _MAX_EXTRA_FIELDS:
        return None
    if last == WHOLE_TIME and extra and _WHOLE_MS.fullmatch(extra[-1]):
        return record._replace(whole_ms=int(extra[-1]), extra=",".join(extra[:-1]))
    at = next((i for i, field in enumerate(extra) if _NUMBER.fullmatch(field)), None)
    if last == "" or (last == WHOLE_TIME and at is None):
        return record._replace(extra=",".join(extra))
    if at is None or (after[at + 1 :] == [NO_TIME] and "." not in extra[at]):
        return None
    others = ",".join(after[:at] + after[at + 1 :]).replace(WHOLE_TIME, "(number)")
    return record._replace(inner_ms=float(extra[at]), extra=others.strip("," + NO_TIME))


def _primitive(family: str, fields: list[str], may_be_untimed: bool) -> Record | None:
    event = Record("events")
    stub = next((i for i, f in enumerate(fields) if re.search("unknown (primitive )?info", f)), -1)
    if stub >= 0:
        names = [field for field in fields[:stub] if not _ENGINE.fullmatch(field)]
        return _timed(event._replace(kind=(names or ["unknown"])[0]), fields[stub + 1 :])
    if family == "mkldnn":
        fields = fields if fields and _ENGINE.fullmatch(fields[0]) else ["cpu", *fields]
        fields = [*fields[:5], "", *fields[5:]]
    elif fields[1:2] == ["gemm_api"] and len(fields) > 6 and _PROBLEM.fullmatch(fields[6]):
        fields = [*fields[:6], "", *fields[6:]]
    elif fields[1:2] == ["sdpa"] and len(fields) > 7 and fields[5].startswith("key:"):
        end = max(i for i, field in enumerate(fields) if ":" in field) + 1
        info = [*fields[:3], "undef", " ".join(fields[4:end]), fields[3], "", ""]
        return _timed(_with_info(event, info), fields[end:])
    if len(fields) < 8:
        return None
    info, after = _without_locale(fields)
    may_be_untimed &= "gpu" in info[0]
    if may_be_untimed and info[7] == WHOLE_TIME:  # a 1-D size was cut off as if it were the time
        return Record("glued", is_open=True)
    if not _PROBLEM.fullmatch(info[7]):
        is_scalar = not info[7] and after in ([""], [WHOLE_TIME])
        # A later version may have put new fields before the problem.
        at = next(
            (i for i, field in enumerate(after[:-1]) if re.match(SHAPE_FIELD, f",{field},")), None
        )
        if at is not None:
            info[7], after[at] = after[at], info[7]
        elif not info[1] or (info[1] in _KINDS_WITH_SHAPE and not is_scalar):
            return None
    event = _with_info(event, info)
    return event if may_be_untimed and after in ([], [NO_TIME]) else _timed(event, after)


def _without_locale(fields: list[str]) -> tuple[list[str], list[str]]:
    """INFO and what follows, without the commas that a locale put into floats and sizes."""
    has_decimal_comma = fields[-1] == WHOLE_TIME and fields[-2].isdigit()
    surplus = len(fields) - 9 - has_decimal_comma
    if surplus > 0:
        fields = _COMMA_IN_FLOAT.sub(r"\1.", ",".join(fields), count=surplus).split(",")
    info, after = fields[:8], fields[8:]
    while len(after) > 1 + has_decimal_comma and _THOUSANDS.fullmatch(after[0]):
        if ("." in after[0] and _NUMBER.fullmatch(after[0])) or _closed_time(after) is not None:
            break
        info[7] += after.pop(0)
    if info[1] != "lrn":
        info[7] = re.sub(r"(?<=\d)\.(?=\d{3})", "", info[7])
    return info, after


def _graph(op: str, state: str, fields: list[str]) -> Record | None:
    event = Record("events", component="graph", engine=fields[0] if fields else "")
    mode = next((i for i, field in enumerate(fields) if field.startswith("fpm:")), 0)
    if mode >= 6:
        names = re.compile(r"[^\d\x02\x03].*")
        end = next((i for i in range(mode, len(fields)) if not names.fullmatch(fields[i])), 0)
        tail = [field for field in fields[mode + 1 : end] if not field.startswith("scratchpad:")]
        event = event._replace(
            op="graph_exec" if op == "exec" else "graph_compile",
            cache=_CACHE_STATES.get(state, "other"),
            kind=fields[2],
            impl=tail[0] if tail else "",
            mds=fields[mode - 1],
            attrs=" ".join(field for field in fields[mode:end] if field not in tail),
            aux=f"id:{fields[1]} {fields[mode - 2]}".strip(),
            problem=",".join(fields[3 : mode - 2]),
        )
        after = fields[end:]
        if len(after) > 4 and _NUMBER.fullmatch(after[0]):  # 3.0 to 3.2 may go on after the time
            return event._replace(inner_ms=float(after[0]))
        return _timed(event, after) if tail else None
    found = _GRAPH_OP.fullmatch(",".join(fields[1:]))
    if not found:
        return None
    kind, name, attrs, tensors, after_text = found.groups("")
    event = event._replace(op="graph_op", kind=kind, problem=name, attrs=attrs, mds=tensors)
    return _timed(event, after_text.split(","))
