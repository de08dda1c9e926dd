"""What a line format declares, and the record that its parser returns.

The reader cuts off the parts that vary from line to line, for many lines at once. What is left is
a key. Keys repeat, so a format's parser runs in Python only once for each distinct key.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

# Control characters that the reader puts into a key.
WHOLE_TIME = "\x02"  # stands for a last field that is a number with no point
NO_TIME = "\x03"  # stands for an empty last field
MARKER_END = "\x04"  # separates the marker from the rest
CUT = "\x05"  # stands for a match of `LineFormat.numbers`
SHAPE_FIELD = r",(?:(?:g[0-9]+)?mb[0-9]|[0-9*]+x[0-9*])[0-9a-z_*:]*,"


class Record(NamedTuple):
    table: str  # a name in `tables.SCHEMAS`, or `glued` if `mend` must rewrite the line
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
    name: str = ""
    thread: str = ""


class LineFormat(NamedTuple):
    """One source of log lines. Its patterns must be valid in Polars' regex syntax."""

    markers: tuple[str, ...]  # the texts that a record can start with
    parse: Callable[[str, str, frozenset[str]], Record]  # takes marker, key and `headers` seen
    has_onednn_layout: bool = False  # MARKER[v1,][timestamp,]key[,ms], which is cut fastest
    numbers: str = ""  # a pattern with a named group for each column, and maybe one for the `unit`
    units: Mapping[str, float] = {}  # what a value in each unit is multiplied by
    ignored: str = ""  # a pattern for text that varies and means nothing, such as a pointer
    headers: tuple[str, ...] = ()  # patterns for keys that change how later lines are parsed
