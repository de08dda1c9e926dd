"""ResNet-50's convolutions on the numpy engine against libdnnl, on one thread.

Usage: python benchmarks/numpy_engine.py [LIBDNNL]
"""

import os
import sys
from pathlib import Path

import threadpoolctl

from dnntool.analysis.problems import logged_problems
from dnntool.model import Problem
from dnntool.runtime import Engine, get_engine
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.trial import Trial
from dnntool.trace import read_logs

LOG = Path(__file__).parent.parent / "sample_logs/resnet50_f32_nchw_2thr_contended.log"
FORWARDS = 5  # in that log, which has all 53 convolutions
TARGET, ROUNDS = 3.0, 25


def best_ms(engines: list[Engine], problem: Problem) -> list[float]:
    """Each engine chooses its layouts. Runs alternate, so that noise hits both alike."""
    opened = problem.with_descs(src="any", weights="any", dst="any")
    trials = [Trial(engine, opened, make_inputs(problem)) for engine in engines]
    rounds = [[min(t.time_ms(), t.time_ms()) for t in trials] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    library = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("DNNTOOL_TEST_LIBDNNL")
    ours, theirs = get_engine("numpy"), get_engine("onednn", lib=library, threads=1)
    layers = [p for p in logged_problems(read_logs([LOG])).runnable if p.kind == "convolution"]
    kernels = {pool.get("architecture") for pool in threadpoolctl.threadpool_info()} - {None}
    settings = [f"{name}={value}" for name, value in os.environ.items() if "OPENBLAS" in name[:8]]
    print(f"numpy {ours.version} with {', '.join(kernels)} BLAS kernels against {theirs.banner}")
    if settings:
        print(f"{' '.join(settings)} is set, which can slow numpy by up to 1.8x")
    totals, worst = [0.0, 0.0], 0.0
    print(f"{'problem':62} layers  numpy ms  libdnnl ms  ratio")
    with ours.using_threads(1):
        for layer in sorted(layers, key=lambda layer: layer.sig):
            mine, other = best_ms([ours, theirs], layer.problem)
            count = layer.calls // FORWARDS
            totals = [totals[0] + count * mine, totals[1] + count * other]
            worst = max(worst, mine / other)
            print(f"{layer.shape:62} {count:6} {mine:9.3f} {other:11.3f} {mine / other:5.2f}x")
    print(f"{'all convolutions':69} {totals[0]:9.3f} {totals[1]:11.3f}")
    print(f"numpy takes {totals[0] / totals[1]:.2f}x libdnnl's time (target: at most {TARGET:g}x)")
    print(f"the worst layer takes {worst:.2f}x")


if __name__ == "__main__":
    main()
