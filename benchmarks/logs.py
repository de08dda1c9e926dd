"""Large logs, built from the real ones in sample_logs/ and kept in a temporary folder."""

import random
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import count, cycle, repeat
from pathlib import Path

SAMPLES = Path(__file__).parent.parent / "sample_logs"
CACHE = Path(tempfile.gettempdir()) / "dnntool-benchmark-logs"
DISTINCT_PROBLEMS = 100_000

_SOURCES = {
    "clean": ["resnet50_f32_nchw", "cnn_train_f32", "distilbert_bf16_varlen"],
    "prefixed": ["resnet50_f32_nchw", "cnn_train_f32", "distilbert_bf16_varlen"],
    "dispatch": ["resnet50_all_dispatch", "cnn_int8_ref_fallback_avx2"],
    "distinct": ["resnet50_f32_nchw"],
    "graph": ["cnn_graph_fusion"],
}
_MIXED = ["resnet50_all_dispatch", "cnn_train_f32", "distilbert_bf16_varlen"]
KINDS = (*_SOURCES, "mixed")
_START = re.compile(r"^onednn_verbose,v1,(\d+\.\d+,)?")


def build(kind: str, megabytes: int) -> Path:
    """Returns a log whose times are jittered and whose timestamps advance, or the `mixed` one."""
    lines = _joined() if kind == "mixed" else _lines(kind)
    return filled(CACHE / f"{kind}-{megabytes}MB.log", lines, megabytes)


def filled(path: Path, lines: Iterable[str], megabytes: int) -> Path:
    """Writes `lines` to `path` until it has that size, unless the file is there already."""
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("wb", dir=CACHE, delete=False) as file:
            size = 0
            for line in lines:
                size += file.write(line.encode())
                if size >= megabytes * 1_000_000:
                    break
        Path(file.name).replace(path)
    return path


def _joined() -> Iterator[str]:
    """Repeats three real logs as they are, headers and dispatch lines too, without timestamps."""
    text = "".join((SAMPLES / f"{name}.log").read_text() for name in _MIXED)
    text = re.sub(r"(?<=_verbose,v1,)\d+\.\d+,|(?<=template:)timestamp,", "", text)
    yield from repeat(text)


def _lines(kind: str) -> Iterator[str]:
    lines = [
        _START.sub("", line)
        for name in _SOURCES[kind]
        for line in (SAMPLES / f"{name}.log").read_text().splitlines()
        if _START.match(line)
    ]
    is_header = re.compile(r"(\w+,)?(debug)?info,").match
    for line in dict.fromkeys(filter(is_header, lines)):
        if "template:operation" not in line:
            yield f"onednn_verbose,v1,{line}\n"
    records = [line.rpartition(",")[::2] for line in lines if not is_header(line)]
    if kind == "distinct":
        records = _with_distinct_problems(records)
    jitter, now = random.Random(0).random, 1_790_000_000_000.0
    for number, (body, last) in zip(count(), cycle(records)):
        prefix = ""
        if kind == "prefixed":
            prefix = (
                f"2026-03-04T05:06:{number % 60_000_000 / 1e6:010.7f}Z [rank{number // 7 % 4}]:"
            )
        ms = 0.0
        if last[0].isdigit():
            ms = round(float(last) * (0.9 + 0.2 * jitter()) * 4096) / 4096
            last = f"{ms:g}"
        yield f"{prefix}onednn_verbose,v1,{now:.6f},{body},{last}\n"
        now += ms + 0.01


def _with_distinct_problems(records: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each logged call at many batch sizes."""
    calls = {body: ms for body, ms in records if ",exec," in body}
    batched = {body.rpartition(",")[2]: (body, ms) for body, ms in calls.items()}
    result: dict[str, tuple[str, str]] = {}
    for batch in count(1):
        for problem, (body, ms) in batched.items():
            resized = re.sub(r"^(mb)?\d+", rf"\g<1>{batch}", problem)
            result[resized] = (body.removesuffix(problem) + resized, ms)
            if len(result) == DISTINCT_PROBLEMS:
                return list(result.values())
    raise AssertionError
