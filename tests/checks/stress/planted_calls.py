"""Bugs that show only in some way of calling. With `bug` false, each kernel is right."""

import ctypes
import itertools
import os
import random
import threading

import numpy as np

from dnntool.model import build
from tests.checks.stress.planting import F, planter, t

PLANTED = {}
plant = planter(PLANTED)
ROWS = t(6, 37)
RELU, SOFTMAX = build.eltwise(ROWS, "relu"), build.softmax(ROWS)
MATMUL = build.matmul(t(9, 70), t(70, 11), t(9, 11))
WAYS = {
    "packed_weights_cached_by_address": "new data at the same addresses",
    "source_pointer_cached": "the same data at new addresses",
    "source_read_after_the_destination_is_written": "in place",
    "head_before_an_aligned_address_forgotten": "unaligned buffers",
    "aligned_load": "unaligned buffers",
    "static_buffer": "concurrent calls",
    "rows_left_over_by_threads": "thread",
}


@plant(MATMUL)
def packed_weights_cached_by_address(a, bug):
    memory = a.call["weights"]
    packed = a.state.setdefault(memory, a.weights) if bug else a.weights
    return a.src @ packed


@plant(RELU)
def source_pointer_cached(a, bug):
    source = a.call["src"].array
    return np.maximum(a.state.setdefault(a.call.primitive, source) if bug else source, 0)


@plant(build.eltwise(ROWS, "swish", 1))
def source_read_after_the_destination_is_written(a, bug):
    source, dst = a.call["src"].array if bug else a.src, a.call["dst"].array
    dst[:] = 1 / (1 + np.exp(-source))
    dst *= source


@plant(build.eltwise(t(4, 16), "relu"), "unwritten-output")
def head_before_an_aligned_address_forgotten(a, bug):
    head = -a.call["dst"].address % 64 // 4 if bug else 0
    a.call["dst"].array.flat[head:] = np.maximum(a.src.flat[head:], 0)


@plant(RELU, "crash")
def aligned_load(a, bug):
    if bug and a.call["src"].address % 16:
        os.abort()
    return np.maximum(a.src, 0)


@plant(SOFTMAX, "nondeterministic")
def static_buffer(a, bug):
    powers = a.state.setdefault("powers", np.empty((6, 37), F)) if bug else np.empty((6, 37), F)
    powers[:] = np.exp(a.src - a.src.max(1, keepdims=True))
    total = powers.sum(1, keepdims=True)
    return powers / total


@plant(SOFTMAX, "nondeterministic")
def lock_taken_too_late(a, bug):
    lock = a.state.setdefault("lock", threading.Lock())
    early = a.state if bug else {}
    early["shifted"] = a.src - a.src.max(1, keepdims=True)
    with lock:
        a.state["powers"] = np.exp(early["shifted"])
        return a.state["powers"] / a.state["powers"].sum(1, keepdims=True)


@plant(build.eltwise(t(64, 5), "relu"), "unwritten-output")
def rows_left_over_by_threads(a, bug):
    threads = a.call.impl.engine.threads
    done = 64 // threads * threads if bug and threads % 2 else 64
    a.call["dst"].array[:done] = np.maximum(a.src[:done], 0)


@plant(MATMUL, "nondeterministic")
def update_lost_now_and_then(a, bug):
    is_lost = bug and next(a.state.setdefault("calls", itertools.count())) % 5 == 3
    return a.src[:, is_lost:] @ a.weights[is_lost:]


@plant(MATMUL, "nondeterministic")
def update_lost_at_random(a, bug):
    kept = np.arange(70) != (random.randrange(70) if bug else -1)
    return a.src[:, kept] @ a.weights[kept]


@plant(RELU, "float-state")
def rounding_mode_left_changed(a, bug):
    libm, before = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libm.fegetenv(before)
    libm.fesetround(0xC00) and libm.fesetround(0xC00000)  # toward zero, on x86 or else on Arm
    if not bug:
        libm.fesetenv(before)
    return np.maximum(a.src, 0)


@plant(RELU, "memory-growth")
def temporary_never_freed(a, bug):
    if "libc" not in a.state:
        a.state["libc"] = ctypes.CDLL(None)
    libc = a.state["libc"]
    libc.malloc.restype = ctypes.c_void_p
    block = libc.malloc(64)
    if not bug:
        libc.free(ctypes.c_void_p(block))
    return np.maximum(a.src, 0)


@plant(RELU, "memory-growth")
def leak_beside_cyclic_garbage(a, bug):
    cycle = [a.src]
    cycle.append(cycle)
    a.state.pop("libc", None)  # a new CDLL makes a class, which is garbage too
    return temporary_never_freed(a, bug)


@plant(RELU, "memory-growth")
def history_without_a_limit(a, bug):
    history = a.state.setdefault("history", [])
    history.append(a.src)
    if not bug:
        del history[:-200]
    return np.maximum(a.src, 0)
