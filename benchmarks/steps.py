"""Holds recorded steps against the program's own clock and against torch.profiler.

usage: python benchmarks/steps.py [WORKLOAD...]
"""

import statistics
import sys
import time

import torch
from measure import report
from workloads import NAMES, NEW_TOKENS, workload

import dnntool

STEPS, TOP = 16, 3


def compare(name: str) -> None:
    step, times = workload(name), []
    with dnntool.profile() as trace:
        for _ in range(STEPS):
            start = time.perf_counter()
            step()
            times.append((time.perf_counter() - start) * 1e3)
    with torch.profiler.profile() as profiler:
        step(), step()
    steps = trace.summary().steps
    # One call of `generate` is a prefill step, decode steps, and its own work between them.
    gap_ms = steps.main.gap_ms if name == "gpt2" else 0
    ours = sum((kind.median_ms + gap_ms) * kind.count / STEPS for kind in steps.kinds)
    counts = {kind.name: kind.count for kind in steps.kinds}
    assert sum(counts.values()) == STEPS * (NEW_TOKENS if name == "gpt2" else 1), counts
    error = abs(ours / statistics.median(times) - 1)
    report(f"{name}: error of the median", error, at_most=0.05, detail=f"{ours:.1f} ms, {counts}")
    shares = {library: round(share, 3) for library, share in steps.main.by_library.items()}
    report(f"{name}: outside", shares["outside"], at_most=0.1, detail=str(shares))
    ranked = sorted(profiler.key_averages(), key=lambda row: -row.self_cpu_time_total)
    in_steps = set(trace.top("operator").rows["operator"])  # `generate` has others between steps
    theirs = [row.key for row in ranked if row.key in in_steps][:TOP]
    top = [n for n in trace.top("operator", steady=True).rows["operator"] if n != "(none)"][:TOP]
    report(
        f"{name}: shared top operators",
        len({*top} & {*theirs}),
        at_least=TOP,
        detail=f"{top} {theirs}",
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        compare(name)
