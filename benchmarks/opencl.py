"""The opencl engine: cache blobs against source, and the tiled matmul against its peers.

The share of cuBLAS is printed if PyTorch sees the same GPU.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyopencl as cl
from measure import report

from dnntool.model import MemoryDesc, build
from dnntool.runtime import get_engine

DRIVER_CACHE_OFF = {
    "POCL_KERNEL_CACHE": "0",
    "CUDA_CACHE_DISABLE": "1",
    "NEO_CACHE_PERSISTENT": "0",
}


def square_matmul(size):
    return build.matmul(MemoryDesc.plain((size, size)), MemoryDesc.plain((size, size)))


CREATED = {
    "matmul": square_matmul(512),
    "convolution": build.convolution(
        MemoryDesc((1, 64, 56, 56)),
        MemoryDesc((64, 64, 3, 3)),
        padding=1,
        attrs="attr-post-ops:eltwise_relu",
    ),
    "eltwise": build.eltwise(MemoryDesc.plain((64, 1024)), "gelu_erf"),
}


def bound(primitive):
    random = np.random.default_rng(0)
    memory = {
        name: primitive.allocate(name).write(random.random(argument.desc.dims, np.float32))
        for name, argument in primitive.arguments.items()
    }
    return primitive.bind(**memory)


def seconds_of(call):
    start = time.perf_counter()
    call()
    call.stream.wait()
    return time.perf_counter() - start


def create_in_this_process(name, path):
    """Prints the seconds to create and to run once, from the blob at `path` if there is one."""
    engine, blob = get_engine("opencl"), path.read_bytes() if path.exists() else None
    # The driver's start-up is the same either way, and is paid once.
    seconds_of(bound(engine.create(build.eltwise(MemoryDesc.plain((1,)), "abs"))))
    start = time.perf_counter()
    primitive = engine.create(CREATED[name], blob=blob)
    print(time.perf_counter() - start, seconds_of(bound(primitive)))
    assert primitive.cache_state == ("persistent_cache_hit" if blob else "cache_miss")
    if not blob:
        path.write_bytes(primitive.cache_blob())


def create_in_new_process(name, path):
    command = [sys.executable, __file__, name, path]
    output = subprocess.check_output(command, env=os.environ | DRIVER_CACHE_OFF)
    return [float(word) * 1e3 for word in output.split()]


def blobs():
    for name in CREATED:
        with tempfile.TemporaryDirectory() as folder:
            source, blob = (create_in_new_process(name, Path(folder, "blob")) for _ in range(2))
        detail = f"{source[0]:.1f} ms against {blob[0]:.1f}; "
        detail += f"with the first run, {sum(source):.1f} against {sum(blob):.1f}"
        report(
            f"create {name}: from source / from a blob",
            source[0] / blob[0],
            at_least=5,
            detail=detail,
        )


def cublas_seconds(size):
    import torch

    if not torch.cuda.is_available():
        return None
    torch.backends.cuda.matmul.allow_tf32 = False  # true f32, as ours is
    left, right = torch.rand(2, size, size, device="cuda")
    times = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        left @ right
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def matmul(engine, size, is_gpu):
    problem, seconds = square_matmul(size), {}
    for impl in "ocl:ref", "ocl:tiled":
        call = bound(engine.create(problem, impl=impl))
        seconds[impl] = statistics.median(seconds_of(call) for _ in range(9))
    ratio, what = seconds["ocl:ref"] / seconds["ocl:tiled"], f"f32 matmul {size}: reference / tiled"
    if is_gpu and find_spec("torch") and (cublas := cublas_seconds(size)):
        seconds["cuBLAS"] = cublas
    detail = (
        ", ".join(f"{name} {problem.flops / s / 1e9:,.0f}" for name, s in seconds.items())
        + " GFLOP/s"
    )
    if "cuBLAS" in seconds:
        detail += f"; {seconds['cuBLAS'] / seconds['ocl:tiled']:.0%} of cuBLAS"
    if is_gpu:
        report(what, ratio, at_least=5, detail=detail)
    else:
        print(f"{what:<58} {ratio:8.3g}x  the target is for GPUs {detail}")


def main():
    engine = get_engine("opencl")
    print(f"{engine.device}, {engine.version}", flush=True)
    blobs()
    is_gpu = bool(engine.cl.handle.type & cl.device_type.GPU)
    for size in (2048, 4096, 8192) if is_gpu else (512,):
        matmul(engine, size, is_gpu)


if __name__ == "__main__":
    if sys.argv[1:]:
        create_in_this_process(sys.argv[1], Path(sys.argv[2]))
    else:
        main()
