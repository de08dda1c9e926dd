"""Reads the lines that dnntool adds to a log: scopes, steps, samples and operators."""

from urllib.parse import unquote

from dnntool.trace.formats.fields import damaged, free_form, message, with_time
from dnntool.trace.formats.line_format import CUT, LineFormat, Record
from dnntool.trace.formats.own_writer import MARKER

_SPANS = ("scope", "wall", "sampling", "sample", "thinned", "exiting")
_NUMBERS = r",cpu_ms:(?P<cpu_ms>[0-9.]+),page_faults:(?P<page_faults>[0-9]+)"


def _parse(_marker: str, key: str, _headers: frozenset[str]) -> Record:
    kind, *rest = fields = key.split(",")
    if kind == "damaged":  # the reader marks a record that it cannot restore in this way
        return damaged(",".join(rest).strip())._replace(is_open=False)
    if kind == "exit":
        return message("info", fields)
    if kind in _SPANS and len(rest) == 3:
        record = Record("scopes", kind=kind, thread=rest[0], name=unquote(rest[1]))
    elif kind == "step" and len(rest) == 4 and rest[2].endswith(CUT):
        record = Record("steps", kind=rest[1], thread=rest[0], name=unquote(rest[2][:-1]))
    elif kind == "op" and len(rest) == 6:
        thread, phase, name, tensors, options, _ = rest
        record = Record("operators", thread=thread, prop=phase, name=unquote(name))
        record = record._replace(mds=tensors, aux=options)
    elif kind in (*_SPANS, "step", "op"):
        return damaged(key)
    else:
        return free_form(fields)
    # As a rule the time was cut off, and a sample has hundreds of keys.
    return record if not rest[-1] else with_time(record, rest[-1:]) or damaged(key)


FORMAT = LineFormat((MARKER,), _parse, has_onednn_layout=True, numbers=_NUMBERS)
