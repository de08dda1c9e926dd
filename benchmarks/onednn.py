"""The onednn engine against libdnnl's own clock, and what tune finds.

    python benchmarks/onednn.py [LIBDNNL]

LIBDNNL is oneDNN 3.13; it defaults to DNNTOOL_TEST_LIBDNNL.
"""

import os
import statistics
import sys
from pathlib import Path

from measure import report

from dnntool.lab.replay import replay
from dnntool.lab.tune import tune
from dnntool.runtime import get_engine
from dnntool.trace import read_logs, read_text
from dnntool_onednn.library import LOG_VARIABLE

SAMPLES = Path(__file__).parent.parent / "sample_logs"
TIMED_LOGS = ("resnet50_f32_nchw.log", "distilbert_bf16_varlen.log", "all_kinds.log")
LONG_MS = 0.1


def against_verbose(lib: str | None) -> None:
    """Both clocks time the same calls, so replay's includes the printing of the library's line."""
    engine = get_engine("onednn", lib=lib, threads=1)
    printed: list[str] = []
    trace = read_logs([SAMPLES / name for name in TIMED_LOGS])
    result = replay(
        trace,
        engine,
        repeats=9,
        in_process=True,
        progress=lambda *_: printed.append(engine.library.take_output()),
    )
    owns = [read_text(text).execs["ms"] for text in printed[1:]]
    owns = [own[-9:].median() for own in owns if own.len() >= 9]
    pairs = list(zip((each.ms for each in result.replayed), owns, strict=True))
    ratios = [ours / own for ours, own in pairs if own > LONG_MS]
    added = statistics.median(ours - own for ours, own in pairs if own < LONG_MS) * 1e3
    report(
        f"replay / verbose time, worst kernel over 0.1 ms, {engine.version}",
        max(max(ratios), 1 / min(ratios)),
        at_most=1.1,
        detail=f"{len(ratios)} kernels, median {statistics.median(ratios):.3f}; "
        f"{added:.1f} us a call with the printing",
    )


def coverage(lib: str) -> None:
    result = replay(
        read_logs([SAMPLES / "all_kinds.log"]), get_engine("onednn", lib=lib), repeats=1
    )
    ran = len(result.replayed)
    total = ran + len(result.skipped) + len(result.failed)
    report("all_kinds.log problems run", ran / total, at_least=0.95, detail=f"{ran}/{total}")


def tuning(lib: str) -> None:
    engine = get_engine("onednn", lib=lib)
    result = tune(read_logs([SAMPLES / "capi_plain_layouts_v3_13.log"]), engine)
    worst = result.problems[0]
    other = next(each for each in worst.wins if each.change is None)
    for what, found in ("best alternative", worst.best), ("best other implementation", other):
        detail = f"{found.label}, {found.impl}: {worst.picked.ms:.0f} -> {found.ms:.2f} ms"
        report(
            f"tune, plain-layout convolution: {what}", found.speedup, at_least=100, detail=detail
        )
    print(f"tuning all {len(result.problems)} problems took {result.spent_s:.1f} s")


if __name__ == "__main__":
    newest = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("DNNTOOL_TEST_LIBDNNL")
    if not newest:
        sys.exit(__doc__)
    os.environ[LOG_VARIABLE] = os.devnull  # turns the library's own timing on
    for build in None, newest:
        against_verbose(build)
    del os.environ[LOG_VARIABLE]  # tune's worker loads the library anew
    coverage(newest)
    tuning(newest)
