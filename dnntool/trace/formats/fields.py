"""Parsing that formats with oneDNN's layout share: the time at the end, and messages."""

import re

from dnntool.trace.formats.line_format import NO_TIME, WHOLE_TIME, Record

NUMBER = re.compile(r"-?[0-9]{1,20}(?:\.[0-9]+)?(?:[eE][-+]0?[0-9]{2})?")
# Markdown, HTML, JSON, a table or a spelled-out control character may close the line.
TIME = re.compile(rf"(?:\*\*)?({NUMBER.pattern})(?:$|[\s`\"'*|<\\)\];^#$\ufffd]|\[0?m|ms)")
CLOSING = " \t\r`\"'*|"
_AFTER_TEXT = re.compile(r"(?:</\w+>|\\(?:par)?|[;$│])\s?$|\t\S+$")  # markup, or another column
# oneDNN prints at most six digits, so a time that has them all was not cut.
_FULL_TIME_THEN_TEXT = re.compile(
    r"(0\.0*[1-9][0-9]{5}|(?=[0-9.]{7}[^0-9])[1-9][0-9]*\.[0-9]+)(?:[^0-9e]|e[^-+])"
)
_WHOLE_MS = re.compile("[0-9]{1,9}")
_LEVELS = {level: level for level in ("error", "warning", "info")}
_LEVELS |= {"warn": "warning", "debuginfo": "debug"}
_GPU_FAILURES = ("ocl_error", "ze_error", "sycl_exception")  # up to 3.1
_MAX_QUOTED_CHARS = 2000
_MAX_EXTRA_FIELDS = 4  # more are another program's output, run into a record that was cut


def damaged(key: str) -> Record:
    text = key.rstrip(WHOLE_TIME + NO_TIME)[:_MAX_QUOTED_CHARS]
    return Record("messages", level="damaged", text=text, is_open=True)


def message(level: str, fields: list[str], is_open: bool = False) -> Record:
    text = _AFTER_TEXT.sub("", ",".join(fields)[:_MAX_QUOTED_CHARS])
    text = text.rstrip(WHOLE_TIME + NO_TIME + CLOSING)
    return Record("messages", level=level, text=text, is_open=is_open)


def free_form(fields: list[str]) -> Record:
    at = next((i for i, field in enumerate(fields[:2]) if field in _LEVELS), None)
    if at is None:
        return message("error" if set(fields[:2]) & set(_GPU_FAILURES) else "other", fields)
    text = ",".join(fields)
    is_open = "template:" in text and "exec_time" not in text
    return message(_LEVELS[fields[at]], fields[:at] + fields[at + 1 :], is_open)


def closed_time(fields: list[str]) -> float | None:
    """Returns the time that starts `fields`, if other text follows it in the same field."""
    has_comma = len(fields) > 1 and bool(_WHOLE_MS.fullmatch(fields[0]))
    found = TIME.match(fields[has_comma]) or _FULL_TIME_THEN_TEXT.match(fields[0])
    if not found or found.end() == found.end(1):
        return None
    return float(f"{fields[0]}.{found[1]}" if has_comma and found[1].isdigit() else found[1])


def with_time(record: Record, after: list[str]) -> Record | None:
    """Completes `record` from the fields after its last known one. Returns None without a time."""
    if not after:
        return None
    if (ms := closed_time(after)) is not None:
        return record._replace(inner_ms=ms)
    *extra, last = after
    if sum(map(bool, extra)) > _MAX_EXTRA_FIELDS:
        return None
    if last == WHOLE_TIME and extra and _WHOLE_MS.fullmatch(extra[-1]):
        return record._replace(whole_ms=int(extra[-1]), extra=",".join(extra[:-1]))
    at = next((i for i, field in enumerate(extra) if NUMBER.fullmatch(field)), None)
    if last == "" or (last == WHOLE_TIME and at is None):
        return record._replace(extra=",".join(extra))
    if at is None or (after[at + 1 :] == [NO_TIME] and "." not in extra[at]):
        return None
    others = ",".join(after[:at] + after[at + 1 :]).replace(WHOLE_TIME, "(number)")
    return record._replace(inner_ms=float(extra[at]), extra=others.strip("," + NO_TIME))
