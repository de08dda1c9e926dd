"""How a record starts, and what may stand before it."""

import re
from functools import lru_cache

from dnntool.trace.formats.registry import FORMATS

MARKERS = tuple(marker for each in FORMATS for marker in each.markers)
MARKER = f"(?:{'|'.join(map(re.escape, MARKERS))})"
MARKER_TAIL = "_verbose,"  # ends the markers of oneDNN and of dnntool
CLOCK = re.compile(r"\d\d:\d\d|\d\.\d{3}")  # in a prefix, whose digits then vary by line

_STRONG_TAGS = (
    # torchrun, pytest-xdist, strace, loggers
    r"\[(?:default|trainer|gw|pid|PID|[Ww]orker|[Pp]roc(?:ess)?|node|host)[ =:_-]{0,2}[0-9]+\]",
    r"\[?\b(?:(?:local_)?rank|Rank|RANK)[ =:_-]{0,2}[0-9]+(?:/[0-9]+)?\]?",
    r"\[[0-9][0-9a-z,:-]*\]<std(?:out|err)>",  # Open MPI, Horovod, SageMaker
    r"^[\w./-]+\.(?:log|txt|out):",  # grep in several files
    r"\((?:[\w.]+ )?pid=[0-9]+(?:, ip=[0-9.]+)?\)",  # Ray, vLLM
    r"\[pod/[^\]]+\]",  # kubectl logs --prefix
    r"^[a-zA-Z][\w.-]*[-_][0-9]+ +\|",  # docker compose
    r"\b[a-zA-Z][\w.-]*\[[0-9]+\]:",  # syslog
)
# A counter or a label looks the same, so these count only right before a tag or the marker.
_WEAK_TAGS = (
    r"\[[0-9]+(?:,[0-9]+)?\]",  # MPI
    r"[a-zA-Z][\w.-]*[0-9]: ",  # pdsh
    r"[0-9]+(?:(?:\.[0-9]+){3})?: ",  # Slurm, or pdsh with an address
    r"[a-zA-Z][\w.-]*[0-9] [0-9]+: ",  # Cray PALS
)
_WEAK_TAG = f"(?:^ *|Z )(?:{'|'.join(_WEAK_TAGS)})"  # Z ends a CI timestamp
_STRONG_TAG = f"(?:(?:{'|'.join(_STRONG_TAGS)})[: ]*)+"
# Finds the rank or process tag in the text before a marker, which may go on up to `_verbose`.
TAG = f"{_WEAK_TAG}[: ]*(?:{_STRONG_TAG}|{MARKER.replace(MARKER_TAIL, '')}?$)|{_STRONG_TAG}"


@lru_cache(maxsize=65536)
def tidy_tag(tag: str) -> str:
    return re.sub("^Z |<std(out|err)>", "", tag).strip(" :|")
