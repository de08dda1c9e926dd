"""Measures this machine's compute and memory peaks, for the roofline of a log made on it."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from timeit import timeit

import numpy as np
from threadpoolctl import threadpool_limits

from dnntool.analysis.roofline import INT8, Peaks
from dnntool.errors import DnntoolError
from dnntool.execute.timing import repeat
from dnntool.model import Problem
from dnntool.runtime import EngineUnavailable, Unimplemented, get_engine
from dnntool.trace import Trace

_SECONDS = 0.25
_COPIED_BYTES = 256 << 20  # with its copy, beyond the last-level cache of most processors
_TYPES = {"f32": ("f32",) * 3, "bf16": ("bf16",) * 3, "f16": ("f16",) * 3, INT8: ("u8", "s8", "u8")}
# Little data and much arithmetic, in runs short enough to fit between interruptions.
_DENSE_PROBLEMS = (
    "convolution,forward_inference,{mds},,alg:convolution_direct,"
    "mb{threads}_ic128oc128_ih30oh28kh3sh1dh0ph0_iw30ow28kw3sw1dw0pw0",
    "matmul,undef,{mds},,,{threads}x256x512:1x512x512",
)


def measure_peaks(threads: int | None = None) -> Peaks:
    """Measure oneDNN's best rate in each data type, and the speed of copying a large array."""
    if threads is not None and threads < 1:
        raise DnntoolError(f"the number of threads must be at least 1, not {threads}")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    used = min(filter(None, [threads, cores or 1]))
    origin = f"measured on this machine with {used} {'thread' if used == 1 else 'threads'}"
    if threads and threads > used:
        origin += f", not {threads}"
    try:
        gflops = _of_onednn(used)
    except EngineUnavailable:
        gflops = {"f32": _of_blas(used)}
        origin += ", by NumPy's BLAS, which can be half as fast as oneDNN"
    sources, copies = np.ones((2, used, _COPIED_BYTES // used), np.uint8)
    with ThreadPoolExecutor(used) as pool:
        seconds = _best_seconds(lambda: list(pool.map(np.copyto, copies, sources)))
    return Peaks(gflops, 2 * sources.nbytes / seconds / 1e9, origin)


def measure_peaks_for(trace: Trace) -> Peaks:
    """Measure the peaks with as many threads as the log's header names."""
    if trace.signatures["engine"][trace.execs["sig"].unique()].str.starts_with("gpu").any():
        raise DnntoolError("this log has GPU calls, and only the CPU can be measured; give peaks")
    return measure_peaks(max((s.header.threads or 0 for s in trace.sources), default=0) or None)


def _of_onednn(threads: int) -> dict[str, float]:
    engine, peaks = get_engine("onednn", threads=threads), dict[str, float]()
    for name, types in _TYPES.items():
        mds = "src:{}::any:any::f0 wei:{}::any:any::f0 dst:{}::any:any::f0".format(*types)
        for text in _DENSE_PROBLEMS:
            problem = Problem.parse(text.format(mds=mds, threads=threads))
            with suppress(Unimplemented):
                primitive = engine.create(problem)
                if not primitive.impl.is_reference:
                    call = primitive.bind(**{n: primitive.allocate(n) for n in primitive.arguments})
                    gflops = (problem.flops or 0) / _best_seconds(call) / 1e9
                    peaks[name] = max(gflops, peaks.get(name, 0))
    return peaks


def _of_blas(threads: int) -> float:
    side = 512 * min(threads, 8)
    left, right, product = np.ones((3, side, side), np.float32)
    with threadpool_limits(threads):
        return 2 * side**3 / _best_seconds(lambda: np.matmul(left, right, out=product)) / 1e9


def _best_seconds(work: Callable[[], object]) -> float:
    return min(repeat(partial(timeit, work, number=1), 5, math.inf, _SECONDS))
