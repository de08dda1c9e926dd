"""Holds recorded steps against the program's own clock and against torch.profiler.

usage: python benchmarks/steps.py [WORKLOAD...]
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch
from measure import report
from workloads import NAMES, NEW_TOKENS, STEADY_MALLOC, workload

import dnntool

STEPS, TOP = 16, 3
TIE = 0.01  # of a step; torch.profiler itself ranks closer operators differently each time


def timed_ms(step: Callable[[], object]) -> float:
    start = time.perf_counter()
    step()
    return (time.perf_counter() - start) * 1e3


def profiler_shares(step: Callable[[], object]) -> dict[str, float]:
    """Returns each operator's own time by torch.profiler, as a share of an unprofiled step."""
    runs = []
    for _ in range(7):
        step()  # the last table has emptied the caches
        plain_us = timed_ms(step) * 1e3
        with torch.profiler.profile() as profiler:
            step()
        rows = profiler.key_averages()
        runs.append({row.key: row.self_cpu_time_total / plain_us for row in rows})
    return {name: statistics.median(run.get(name, 0) for run in runs) for name in runs[0]}


def compare_operators(name: str, ours: dict[str, float], theirs: dict[str, float]) -> None:
    """Takes each operator's share of a step."""
    our_top, their_top = (sorted(by, key=by.__getitem__)[::-1][:TOP] for by in (ours, theirs))
    shared = [each for each in our_top if theirs.get(each, 0) > theirs[their_top[-1]] - TIE]
    report(f"{name}: shared top operators", len(shared), at_least=TOP)
    pairs = {each: (ours[each], theirs.get(each, 0)) for each in (*our_top, *their_top)}
    detail = ", ".join(f"{each} {a:.1%} and {b:.1%}" for each, (a, b) in pairs.items())
    gap = max(abs(a - b) for a, b in pairs.values())
    report(f"{name}: largest gap in their shares", gap, at_most=0.05, detail=detail)


def compare(name: str) -> None:
    step = workload(name)
    with dnntool.profile() as trace:
        median_ms = statistics.median(timed_ms(step) for _ in range(STEPS))
    steps = trace.summary().steps
    # One call of `generate` is a prefill step, decode steps, and its own work between them.
    gap_ms = steps.main.gap_ms if name == "gpt2" else 0
    ms = sum((kind.median_ms + gap_ms) * kind.count / STEPS for kind in steps.kinds)
    counts = {kind.name: kind.count for kind in steps.kinds}
    assert sum(counts.values()) == STEPS * (NEW_TOKENS if name == "gpt2" else 1), counts
    error = abs(ms / median_ms - 1)
    report(f"{name}: error of the median", error, at_most=0.05, detail=f"{ms:.1f} ms, {counts}")
    shares = {library: round(share, 3) for library, share in steps.main.by_library.items()}
    report(f"{name}: outside", shares["outside"], at_most=0.1, detail=str(shares))
    ours: dict[str, float] = {}
    for kind in steps.kinds:
        for operator, own_ms in kind.operators["operator", "ms"].rows():
            ours[operator] = ours.get(operator, 0) + own_ms * kind.count / STEPS / median_ms
    del ours["(none)"]
    # `generate` runs other operators between its steps.
    theirs = {each: share for each, share in profiler_shares(step).items() if each in ours}
    compare_operators(name, ours, theirs)


if __name__ == "__main__":
    if not STEADY_MALLOC.items() <= os.environ.items():
        sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | STEADY_MALLOC))
    for name in sys.argv[1:] or NAMES:
        compare(name)
