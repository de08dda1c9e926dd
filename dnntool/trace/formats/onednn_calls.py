"""Parses the fields of oneDNN's timed lines: primitives, graphs and external kernels."""

import re

from dnntool.trace.formats.fields import NUMBER, closed_time, with_time
from dnntool.trace.formats.line_format import NO_TIME, SHAPE_FIELD, WHOLE_TIME, Record
from dnntool.trace.formats.splices import is_spliced

ENGINE = re.compile(r"(cpu|gpu)(:\d+)?(2(cpu|gpu)(:\d+)?)?")
_PROBLEM = re.compile(r"[a-z]*[0-9*][\w*:.+-]*( [0-9x]+)*", re.ASCII)
_RUNTIME_SIZE = str(-(2**63))  # what 1.x prints where later versions print `*`
_THOUSANDS = re.compile(r"\d{3}(\D.*)?")
_COMMA_IN_FLOAT = re.compile(
    r"((?:\b(?:alpha|eps|p):|beta:?|(?:eltwise_\w{1,40}|sum|qparams)(?::-?[\d.]+){0,3}:"
    r"|(?:oscale|src\d*|wei|dst):\d+:)-?\d+),(?=\d+[ :+,;_'e])"
)
_GRAPH_OP = re.compile(
    r"(\w+)\((?>(.*?)\),\d+,)(?>attrs:(.*?),(?=inputs:))?((?>inputs:.*?outputs:\{)[^}]*\}),(.*)"
)


def with_info(record: Record, info: list[str]) -> Record:
    engine, kind, impl, prop, mds, attrs, aux, problem = info
    record = record._replace(engine=engine, kind=kind.removesuffix("_v2"), impl=impl, prop=prop)
    return record._replace(mds=mds.strip(), attrs=attrs.strip(), aux=aux.strip(), problem=problem)


def external(fields: list[str]) -> Record | None:
    name = ",".join(fields[:-1])
    if fields[-1:] == [WHOLE_TIME]:
        name = re.sub(r",\d+$", "", name)  # what came before a decimal comma
    event = Record("events", "external", component="external", impl=name)
    return with_time(event, fields[name.count(",") + 1 :]) if name else None


def primitive(
    fields: list[str], is_mkldnn: bool, may_be_untimed: bool, has_new_fields: bool
) -> Record | None:
    event = Record("events")
    stub = next((i for i, f in enumerate(fields) if re.search("unknown (primitive )?info", f)), -1)
    if stub >= 0:
        names = [field for field in fields[:stub] if not ENGINE.fullmatch(field)]
        return with_time(event._replace(kind=(names or ["unknown"])[0]), fields[stub + 1 :])
    if is_mkldnn:
        fields = fields if fields and ENGINE.fullmatch(fields[0]) else ["cpu", *fields]
        fields = [*fields[:5], "", *fields[5:]]
    elif fields[1:2] == ["gemm_api"] and len(fields) > 6 and _PROBLEM.fullmatch(fields[6]):
        fields = [*fields[:6], "", *fields[6:]]
    elif fields[1:2] == ["sdpa"] and len(fields) > 7 and fields[5].startswith("key:"):
        end = max(i for i, field in enumerate(fields) if ":" in field) + 1
        info = [*fields[:3], "undef", " ".join(fields[4:end]), fields[3], "", ""]
        return with_time(with_info(event, info), fields[end:])
    if len(fields) < 8:
        return None
    from dnntool.model import kinds  # slow to load, and capture needs only the markers

    info, after = _without_locale(fields)
    kind = kinds.of(info[1])
    if not kind.shape_has_fraction:  # a point is then a locale's digit separator
        info[7] = re.sub(r"(?<=\d)\.(?=\d{3})", "", info[7])
    may_be_untimed &= "gpu" in info[0]
    if may_be_untimed and info[7] == WHOLE_TIME:  # a 1-D size was cut off as if it were the time
        return Record("glued", is_open=True)
    info[7] = info[7].replace(_RUNTIME_SIZE, "*")
    if not _PROBLEM.fullmatch(info[7]):
        is_scalar = not info[7] and after in ([""], [WHOLE_TIME])
        # A later version may have put new fields before the problem.
        at = next(
            (i for i, field in enumerate(after[:-1]) if re.match(SHAPE_FIELD, f",{field},")), None
        )
        if at is not None:
            info[7], after[at] = after[at], info[7]
        elif not info[1] or (kind.prints_shape and not is_scalar):
            return None
    event = with_info(event, info)
    call = event if may_be_untimed and after in ([], [NO_TIME]) else with_time(event, after)
    if not call:
        return None
    # Whatever follows the time is harmless, as the comma before it shows that the time is whole.
    has_new_fields |= bool(after and "." in after[0] and NUMBER.fullmatch(after[0]))
    return (
        None if is_spliced(call, kind.prints_shape, kind.is_convolution, has_new_fields) else call
    )


def _without_locale(fields: list[str]) -> tuple[list[str], list[str]]:
    """Returns the eight INFO fields and the rest, without commas that a locale put into numbers."""
    has_decimal_comma = fields[-1] == WHOLE_TIME and fields[-2].isdigit()
    surplus = len(fields) - 9 - has_decimal_comma
    if surplus > 0:
        fields = _COMMA_IN_FLOAT.sub(r"\1.", ",".join(fields), count=surplus).split(",")
    info, after = fields[:8], fields[8:]
    while len(after) > 1 + has_decimal_comma and _THOUSANDS.fullmatch(after[0]):
        if ("." in after[0] and NUMBER.fullmatch(after[0])) or closed_time(after) is not None:
            break
        info[7] += after.pop(0)
    return info, after


def graph(op: str, cache: str | None, fields: list[str]) -> Record | None:
    event = Record("events", component="graph", engine=fields[0] if fields else "")
    mode = next((i for i, field in enumerate(fields) if field.startswith("fpm:")), 0)
    if mode >= 6:
        names = re.compile(r"[^\d\x02\x03].*")
        end = next((i for i in range(mode, len(fields)) if not names.fullmatch(fields[i])), 0)
        tail = [field for field in fields[mode + 1 : end] if not field.startswith("scratchpad:")]
        event = event._replace(
            op="graph_exec" if op == "exec" else "graph_compile",
            cache=cache,
            kind=fields[2],
            impl=tail[0] if tail else "",
            mds=fields[mode - 1],
            attrs=" ".join(field for field in fields[mode:end] if field not in tail),
            aux=f"id:{fields[1]} {fields[mode - 2]}".strip(),
            problem=",".join(fields[3 : mode - 2]),
        )
        after = fields[end:]
        if len(after) > 4 and NUMBER.fullmatch(after[0]):  # 3.0 to 3.2 may go on after the time
            return event._replace(inner_ms=float(after[0]))
        return with_time(event, after) if tail else None
    found = _GRAPH_OP.fullmatch(",".join(fields[1:]))
    if not found:
        return None
    kind, name, attrs, tensors, after_text = found.groups("")
    event = event._replace(op="graph_op", kind=kind, problem=name, attrs=attrs, mds=tensors)
    return with_time(event, after_text.split(","))
