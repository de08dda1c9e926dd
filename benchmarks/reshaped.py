"""Large logs in the shapes that people have them in, made from those of `logs.py`."""

import csv
import gzip
import html
import io
import json
import re
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import count, cycle
from pathlib import Path

from logs import CACHE, SAMPLES, build, filled

Lines = Iterable[str]  # each with its line break

_STAMP = re.compile(r"(?<=^\w{6}_verbose,v1,)\d+\.\d+|(?<=^\w{7}_verbose,v1,)\d+\.\d+")
_SHEET_COLUMNS = 16


def _clean(megabytes: int, kind: str = "clean") -> Lines:
    with build(kind, megabytes).open() as file:
        yield from file


def _each(change: Callable[[str], str]) -> Callable[[int], Lines]:
    return lambda megabytes: (change(line[:-1]) + "\n" for line in _clean(megabytes))


def _repeated(sample: str) -> Iterator[str]:
    """Yields a real log again and again, each copy later than the one before."""
    lines = (SAMPLES / sample).read_text().splitlines(keepends=True)
    parts = [(_STAMP.split(line), _STAMP.search(line)) for line in lines]
    stamps = [float(found[0]) for _, found in parts if found]
    period = max(stamps) - min(stamps) + 100
    for copy in count():
        for pieces, found in parts:
            if found:
                yield f"{float(found[0]) + copy * period:.6f}".join(pieces)
            elif not copy or "info," not in pieces[0]:
                yield pieces[0]


def _ranks(ranks: int, megabytes: int) -> Lines:
    """Every rank prints the same lines, in turns."""
    return (f"[rank{rank}]:{line}" for line in _clean(megabytes) for rank in range(ranks))


def _unlike_ranks(ranks: int, megabytes: int) -> Lines:
    """Each rank prints another stretch of the clean log."""
    each = sum(1 for _ in _clean(megabytes)) // ranks + 1
    return (f"[rank{n // each}]:{line}" for n, line in enumerate(_clean(megabytes)))


def _recorded_ranks(_megabytes: int) -> Lines:
    lines = (SAMPLES / "resnet50_steps.log").read_text().splitlines(keepends=True)
    return (f"[rank{rank}]:{line}" for rank in count() for line in lines)


def _wrapped(line: str) -> str:
    return "\n".join(line[at : at + 80] for at in range(0, len(line), 80))


def _logged(line: str) -> str:
    """Returns a wrapped line as a CI runner saves it, with its clock before each piece."""
    clock = f"2026-03-04T05:06:07.{len(line):07}Z "
    return clock + _wrapped(line).replace("\n", f"\n{clock}")


def _around_calls(
    megabytes: int, calls: int, line_for: Callable[[int, float, float], str]
) -> Lines:
    """Adds a line of dnntool's after every few calls. `line_for` takes its number, start and ms."""
    numbers, starts = count(), []
    for line in _clean(megabytes):
        if found := _STAMP.search(line):
            starts.append(float(found[0]))
        if len(starts) > calls:
            yield line_for(next(numbers), starts[0] - 0.002, starts[-1] - starts[0] - 0.002)
            del starts[:-1]
        yield line


def _scopes(megabytes: int) -> Lines:
    return _around_calls(
        megabytes,
        2,
        lambda n, start, ms: f"dnntool_verbose,v1,{start:.6f},scope,1,net.{n % 50_000},{ms:.6f}\n",
    )


def _steps(megabytes: int) -> Lines:
    """A step for each call: 3 million of them in 1 GB."""

    def step(number: int, start: float, ms: float) -> str:
        used = f"cpu_ms:{ms * 1.9:.3f},page_faults:{number % 7}"
        return f"dnntool_verbose,v1,{start:.6f},step,1,model,Net,{used},{ms:.6f}\n"

    return _around_calls(megabytes, 1, step)


def _mkl(_megabytes: int) -> Lines:
    lines = (SAMPLES / "mkl_and_onednn.log").read_text().splitlines(keepends=True)
    calls = [line for line in lines if line.startswith("MKL_VERBOSE") and "0x" in line]
    parts = [re.split(r"(?<=0x)[0-9a-f]{6}|(?<=\) )[0-9.]+", line) for line in calls]
    for number, (*before, last_pointer, settings) in enumerate(cycle(parts)):
        pointers = f"{number % 65_521:06x}".join([*before, last_pointer])
        yield f"{pointers}{number % 9973 / 100:.2f}{settings}"


def _long_record(megabytes: int) -> Lines:
    yield f"onednn_verbose,v1,primitive,exec,cpu,reorder,{'x' * (28 << 20)},1.5\n"
    yield from _clean(megabytes)


def _old(line: str) -> str:
    """Returns the line as oneDNN 2.4 prints it."""
    return re.sub(r"^onednn_verbose,v1,([\d.]+,)?(primitive,)?", "dnnl_verbose,", line)


def _decimal_commas(line: str) -> str:
    return re.sub(r"(?<=\d)\.(?=\d+$|\d{6},)", ",", line)


def _sheet(megabytes: int, **dialect: object) -> Lines:
    writer = csv.writer(out := io.StringIO(), **dialect)  # type: ignore[arg-type]
    for line in _clean(megabytes):
        cells = line[:-1].split(",")
        writer.writerow(cells + [""] * (_SHEET_COLUMNS - len(cells)))
        yield out.getvalue()
        out.seek(0)
        out.truncate()


def _page(megabytes: int) -> Lines:
    yield "<html><body><pre>\n"
    yield from map(html.escape, _clean(megabytes))


def _notebook(text: bytes) -> bytes:
    output = {"name": "stdout", "output_type": "stream", "text": text.decode().splitlines(True)}
    cells = [{"cell_type": "code", "outputs": [output]}]
    return json.dumps({"cells": cells, "nbformat": 4}, indent=1).encode()


def _zip(text: bytes) -> bytes:
    with zipfile.ZipFile(out := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        zipped.writestr("run.log", text)
    return out.getvalue()


def _tar(text: bytes) -> bytes:
    member = tarfile.TarInfo("run.log")
    member.size = len(text)
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        archive.addfile(member, io.BytesIO(text))
    return out.getvalue()


# These are cut off at the size asked for.
_LINES: dict[str, Callable[[int], Lines]] = {
    "2000-ranks": partial(_ranks, 2000),
    "200-ranks": partial(_ranks, 200),
    "200-unlike-ranks": partial(_unlike_ranks, 200),
    "problems": partial(_clean, kind="distinct"),
    "scopes": _scopes,
    "long-record": _long_record,
    "recorded": lambda _: _repeated("resnet50_steps.log"),
    "recorded-ranks": _recorded_ranks,
    "steps": _steps,
    "mkl": _mkl,
    "old": _each(_old),
    "decimal-commas": _each(_decimal_commas),
    "wrapped": _each(_wrapped),
    "wrapped-ranks": _each(lambda line: _wrapped(f"[rank{len(line) % 16}]:{line}")),
    "wrapped-logged": _each(_logged),
    "wrapped-colour": _each(lambda line: f"\x1b[32m{_wrapped(line)}\x1b[0m"),
    "colour": _each(lambda line: f"\x1b[32m{line}\x1b[0m"),
    "json-lines": _each(lambda line: json.dumps({"textPayload": line, "severity": "INFO"})),
    "csv-commas": _sheet,
    "csv-quoted": partial(_sheet, quoting=csv.QUOTE_ALL),
    "csv-semicolons": partial(_sheet, delimiter=";"),
    "html": _page,
    "markdown": _each(lambda line: line.replace("_", r"\_")),
    "no-break-spaces": _each(lambda line: line.replace(" ", "\xa0")),
}
# These hold a clean log of that size.
_CONTAINERS: dict[str, Callable[[bytes], bytes]] = {
    "notebook": _notebook,
    "utf-16": lambda text: text[: text.rindex(b"\n", 0, len(text) // 2)].decode().encode("utf-16"),
    "gzip": partial(gzip.compress, compresslevel=1),
    "zip": _zip,
    "tar": _tar,
}
SHAPES = (*_LINES, *_CONTAINERS)


def reshape(shape: str, megabytes: int) -> Path:
    path = CACHE / f"{shape}-{megabytes}MB.log"
    if shape in _LINES:
        return filled(path, _LINES[shape](megabytes), megabytes)
    if not path.exists():
        path.write_bytes(_CONTAINERS[shape](build("clean", megabytes).read_bytes()))
    return path
