"""The lines that dnntool adds to a log: scopes, and the wall time of a recording."""

from urllib.parse import unquote

from dnntool.trace.formats.fields import damaged, free_form, with_time
from dnntool.trace.formats.line_format import LineFormat, Record


def _parse(_marker: str, key: str, _headers: frozenset[str]) -> Record:
    kind, *rest = fields = key.split(",")
    if kind == "damaged":  # the reader marks a record that it cannot restore in this way
        return damaged(",".join(rest).strip())._replace(is_open=False)
    if kind not in ("scope", "wall"):
        return free_form(fields)
    if len(rest) != 3:
        return damaged(key)
    scope = Record("scopes", kind=kind, thread=rest[0], name=unquote(rest[1]))
    return with_time(scope, rest[2:]) or damaged(key)


FORMAT = LineFormat(("dnntool_verbose,",), _parse, has_onednn_layout=True)
