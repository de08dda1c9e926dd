"""Who printed a line: a file, a rank or process tag in it, and the header that it printed."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl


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
