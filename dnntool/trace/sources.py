"""Who printed a line: a file, a rank or process tag in it, and the header that it printed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl

_MARKER_END = r"(?:onednn|dnnl|mkldnn|onednn_graph|dnntool)$"
_STRONG_TAGS = (
    r"\[(?:default|gw|pid[ =:]?)[0-9]+\]",  # torchrun, pytest-xdist, strace
    r"\[?\b(?:[Rr]ank|RANK)[ =:_]?[0-9]+(?:/[0-9]+)?\]?",
    r"\[[0-9]+,[0-9]+\]<std(?:out|err)>",  # Open MPI
    r"\((?:[\w.]+ )?pid=[0-9]+(?:, ip=[0-9.]+)?\)",  # Ray, vLLM
    r"\[pod/[^\]]+\]",  # kubectl logs --prefix
    r"^[a-zA-Z][\w.-]*[-_][0-9]+ +\|",  # docker compose
    r"\b[\w.-]+\[[0-9]+\]:",  # syslog
)
# A counter or a label looks the same, so these count only right before a tag or the marker.
_WEAK_TAG = r"^ *(?:\[[0-9]+\]|\[[0-9]+,[0-9]+\]|(?:[a-zA-Z][\w.-]*)?[0-9]:|[0-9]+: )"
_STRONG_TAG = f"(?:(?:{'|'.join(_STRONG_TAGS)})[: ]*)+"
_TAG = f"{_WEAK_TAG}[: ]*(?:{_STRONG_TAG}|{_MARKER_END})|{_STRONG_TAG}"


def tags_of(prefixes: pl.Series) -> pl.Series:
    """The rank or process tag in the text up to each `_verbose`, or null."""
    return prefixes.str.extract(_TAG, 0)


def tidy_tag(tag: str) -> str:
    return re.sub(rf"<std(out|err)>|{_MARKER_END}", "", tag).strip(" :|")


@dataclass(frozen=True)
class Header:
    """Empty where the log does not say. Of several headers, the first counts."""

    version: str = ""
    isa: str = ""
    runtime: str = ""
    threads: int | None = None
    gpus: tuple[str, ...] = ()
    processes: int = 0  # how many headers there were

    @classmethod
    def parse(cls, lines: Iterable[tuple[str, int]]) -> Header:
        """From distinct `info` lines, each with the number of times that it was printed."""
        counts = dict(lines)
        text = "\n".join(counts)

        def first(pattern: str) -> str:
            found = re.search(pattern, text, re.MULTILINE)
            return found[1].strip() if found else ""

        version = r"^(?:oneDNN|DNNL|Intel(?:\(R\))? MKL-DNN)"
        threads = first(r"^cpu,runtime:.*nthr:([0-9]{1,9})")
        return cls(
            version=first(rf"{version}(?: Graph)? v([0-9.]+)"),
            isa=first(r"^(?:cpu,isa:|Detected ISA is |.*\(Git Hash .*?\),)(.*)"),
            runtime=first(r"^cpu,runtime:([^,\n]*)"),
            threads=int(threads) if threads else None,
            gpus=tuple(dict.fromkeys(re.findall(r"^gpu,engine,.*name:([^,\n]*)", text, re.M))),
            processes=sum(n for line, n in counts.items() if re.match(rf"{version} v", line)),
        )


@dataclass(frozen=True)
class Source:
    name: str  # short, and unique in its Trace
    path: str
    tag: str
    header: Header


def describe_sources(
    origins: Sequence[tuple[str, str]], messages: pl.DataFrame
) -> tuple[Source, ...]:
    """`origins` has the path and tag of each source."""
    info = messages.filter(pl.col("level") == "info")
    lines: dict[int, list[tuple[str, int]]] = {}
    for source, text, count in info.group_by("source", "text", maintain_order=True).len().rows():
        lines.setdefault(source, []).append((text, count))
    paths = list(dict.fromkeys(path for path, _ in origins))
    shared = len(os.path.commonprefix(paths).rpartition(os.sep)[0])
    sources = []
    for index, (path, tag) in enumerate(origins):
        file = path[shared:].lstrip(os.sep)
        name = (tag or file) if len(paths) == 1 else f"{file} {tag}".strip()
        sources.append(Source(name, path, tag, Header.parse(lines.get(index, ()))))
    return tuple(sources)
