"""What this machine reaches, for the roofline of a log that the user says came from it."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import ThreadpoolController

from dnntool.analysis.roofline import Peaks
from dnntool.errors import DnntoolError
from dnntool.trace import Trace

_SECONDS = 0.6
_MATRIX_SIDE = 1024
_COPIED_BYTES = 256 << 20  # with its copy, beyond the last-level cache of most processors


def measure_peaks(threads: int | None = None) -> Peaks:
    """The best f32 matrix product of NumPy's BLAS, and the best copy of a large array."""
    if threads is not None and threads < 1:
        raise DnntoolError(f"the number of threads must be at least 1, not {threads}")
    blas = ThreadpoolController().select(user_api="blas")
    available = max((library["num_threads"] for library in blas.info()), default=1)
    used = min(threads or available, available)
    side = _MATRIX_SIDE * min(4, 1 + used // 8)
    left, right, product = np.ones((3, side, side), np.float32)
    with blas.limit(limits=used):
        gflops = 2 * side**3 / _best_seconds(lambda: np.matmul(left, right, out=product)) / 1e9
    sources, copies = np.ones((2, used, _COPIED_BYTES // used), np.uint8)
    with ThreadPoolExecutor(used) as pool:
        seconds = _best_seconds(lambda: list(pool.map(np.copyto, copies, sources)))
    origin = f"measured on this machine with {used} thread{'s' * (used > 1)}"
    if threads and threads > used:
        origin += f", not the {threads} asked for"
    return Peaks({"f32": gflops}, 2 * sources.nbytes / seconds / 1e9, origin)


def measure_peaks_for(trace: Trace) -> Peaks:
    """With as many threads as the log's header names."""
    if trace.signatures["engine"][trace.execs["sig"].unique()].str.starts_with("gpu").any():
        raise DnntoolError("this log has GPU calls, and only the CPU can be measured; give peaks")
    return measure_peaks(max((s.header.threads or 0 for s in trace.sources), default=0) or None)


def _best_seconds(work: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
