"""The source of a line: its file, its rank or process tag, and that process's header."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import PurePath

import polars as pl


@dataclass(frozen=True)
class Header:
    """What a source's first header says. A field is empty where the log does not give it."""

    version: str = ""
    isa: str = ""
    runtime: str = ""
    threads: int | None = None
    gpus: tuple[str, ...] = ()
    processes: int = 0  # how many headers there were
    engine: str = ""  # set if dnntool's runtime wrote the log: `numpy engine 2.4.6`
    framework: str = ""  # set if dnntool recorded its steps: `PyTorch 2.13.0`
    vendor: str = ""  # of the CPU, as it names itself: `AuthenticAMD`
    mkl: str = ""  # the version

    @property
    def release(self) -> tuple[int, ...]:
        """The major and minor version of oneDNN, or () if the log does not give them."""
        return tuple(int(part) for part in self.version.split(".")[:2] if 0 < len(part) < 9)

    @classmethod
    def parse(cls, lines: Iterable[tuple[str, int]]) -> Header:
        """Parses distinct `info` lines, each given with the number of times it was printed."""
        counts = dict(lines)
        text = "\n".join(counts)

        def first(pattern: str) -> str:
            found = re.search(pattern, text, re.MULTILINE)
            return found[1].strip() if found else ""

        version = r"^(?:oneDNN|DNNL|Intel(?:\(R\))? MKL-DNN)"
        threads = first(r"^cpu,runtime:.*nthr:([0-9]{1,9})")
        threads = threads or first(r"^framework:.*,threads:([0-9]{1,9})")
        return cls(
            version=first(rf"{version}(?: Graph)? v([0-9.]+)"),
            isa=first(r"^(?:cpu,isa:|Detected ISA is |.*\(Git Hash .*?\),)(.*)"),
            runtime=first(r"^cpu,runtime:([^,\n]*)"),
            threads=int(threads) if threads else None,
            gpus=tuple(dict.fromkeys(re.findall(r"^gpu,engine,.*name:([^,\n]*)", text, re.M))),
            processes=sum(n for line, n in counts.items() if re.match(rf"{version} v", line)),
            engine=first(r"^dnntool (.* engine.*)"),
            framework=first(r"^framework:([^,\n]*)"),
            vendor=first(r"^framework:.*,vendor:([^,\n]*)"),
            mkl=first(r"^(?:oneMKL|Intel\(R\) MKL) ([0-9.]+(?: Update [0-9]+)?)"),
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
    """Returns a Source for each path and tag in `origins`, with its header from `messages`."""
    info = messages.filter(pl.col("level") == "info")
    lines: dict[int, list[tuple[str, int]]] = {}
    for source, text, count in info.group_by("source", "text", maintain_order=True).len().rows():
        lines.setdefault(source, []).append((text, count))
    parse = cache(Header.parse)  # ranks print the same header
    return tuple(
        Source(name, *origin, parse(tuple(lines.get(index, ()))))
        for index, (name, origin) in enumerate(zip(source_names(origins), origins, strict=True))
    )


def source_names(origins: Sequence[tuple[str, str]]) -> list[str]:
    """Names each source by its tag and, if there are several files, its shortened path."""
    paths = {path: PurePath(path).parts or ("",) for path, _ in origins}
    folders = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    files = {path: str(PurePath(*parts[shared:])) for path, parts in paths.items()}
    if len(paths) == 1:
        return [tag or files[path] for path, tag in origins]
    return [f"{files[path]} {tag}".strip() for path, tag in origins]
