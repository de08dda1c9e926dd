"""How a record starts, what may stand before it, and the lines that dnntool adds to a log."""

import re
from urllib.parse import quote

_NAMES = "(?:onednn_graph|onednn|mkldnn|dnnl|dnntool)"
MARKER_TAIL = "_verbose,"
MARKER = _NAMES + MARKER_TAIL

_STRONG_TAGS = (
    r"\[(?:default|gw|pid[ =:]?)[0-9]+\]",  # torchrun, pytest-xdist, strace
    r"\[?\b(?:[Rr]ank|RANK)[ =:_]?[0-9]+(?:/[0-9]+)?\]?",
    r"\[[0-9]+,[0-9]+\]<std(?:out|err)>",  # Open MPI
    r"\((?:[\w.]+ )?pid=[0-9]+(?:, ip=[0-9.]+)?\)",  # Ray, vLLM
    r"\[pod/[^\]]+\]",  # kubectl logs --prefix
    r"^[a-zA-Z][\w.-]*[-_][0-9]+ +\|",  # docker compose
    r"\b[a-zA-Z][\w.-]*\[[0-9]+\]:",  # syslog
)
# A counter or a label looks the same, so these count only right before a tag or the marker.
_WEAK_TAG = r"^ *(?:\[[0-9]+\]|\[[0-9]+,[0-9]+\]|[a-zA-Z][\w.-]*[0-9]: |[0-9]+: )"
_STRONG_TAG = f"(?:(?:{'|'.join(_STRONG_TAGS)})[: ]*)+"
# Finds the rank or process tag in the text up to `_verbose`.
TAG = f"{_WEAK_TAG}[: ]*(?:{_STRONG_TAG}|{_NAMES}$)|{_STRONG_TAG}"


def tidy_tag(tag: str) -> str:
    return re.sub(rf"<std(out|err)>|{_NAMES}$", "", tag).strip(" :|")


def escaped_name(name: str) -> str:
    """ASCII, with no comma, line break or marker."""
    return quote(name, safe=" ()[]#/:=+<>", errors="replace").replace("_verbose", "%5Fverbose")


def span_line(kind: str, thread: str, escaped: str, start: float, end: float) -> str:
    """`kind` is scope or wall. Times are in seconds since the epoch."""
    ms = (end - start) * 1e3
    return f"dnntool_verbose,v1,{start * 1e3:.6f},{kind},{thread},{escaped},{ms:.6f}\n"
