"""Large logs, built from the real ones in sample_logs/ and kept in a temporary folder."""

import random
import re
import tempfile
from collections.abc import Iterator
from itertools import count, cycle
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
KINDS = tuple(_SOURCES)
_START = re.compile(r"^onednn_verbose,v1,(\d+\.\d+,)?")


def build(kind: str, megabytes: int) -> Path:
    """Times are jittered and timestamps advance, so that no two lines are alike."""
    path = CACHE / f"{kind}-{megabytes}MB.log"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=CACHE, delete=False) as file:
            size = 0
            for line in _lines(kind):
                size += file.write(line)
                if size >= megabytes * 1_000_000:
                    break
        Path(file.name).replace(path)
    return path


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
