"""What the runtime adds to a call, and what recording costs beside torch.profiler."""

import gc
import time
import timeit

import numpy as np
import torch
from measure import report

from dnntool.analysis.summary.breakdown import top
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation, Recorder, get_engine

CALLS = 20_000
EVENTS = 100_000


class Nothing(Implementation):
    name, kind = "nothing", "eltwise"

    def execute(self, call):
        pass


def nanoseconds(function):
    return min(timeit.repeat(function, number=CALLS, repeat=5)) / CALLS * 1e9


def added(recorder, function):
    """Nanoseconds a call: over the whole `with` block, and over the loop inside it."""
    alone, whole, inside = nanoseconds(function), [], []
    for _ in range(5):
        start = time.perf_counter()
        with recorder():
            inside.append(timeit.timeit(function, "gc.enable()", number=CALLS, globals={"gc": gc}))
        whole.append(time.perf_counter() - start)
    return (min(times) / CALLS * 1e9 - alone for times in (whole, inside))


def main():
    torch.set_num_threads(1)
    x, y = np.ones(4, np.float32), np.ones(4, np.float32)
    primitive = get_engine("numpy").create(
        build.eltwise(MemoryDesc.plain((4,)), "relu"), impl=Nothing
    )
    call = primitive.bind(src=x, dst=y)

    add = min(timeit.repeat("add(x, x, y)", number=CALLS, globals={"add": np.add, "x": x, "y": y}))
    add *= 1e9 / CALLS
    idle = nanoseconds(call)  # the empty kernel counts as overhead too
    detail = f"{idle:.0f} ns against {add:.0f} ns"
    report("execute / one tiny numpy.add", idle / add, at_most=3, detail=detail)

    tensor = torch.ones(4)
    operation = tensor.neg_  # one event: it calls no other operator
    ours, ours_inside = added(Recorder, call)
    theirs, theirs_inside = added(torch.profiler.profile, operation)
    what = "added to a call by a `with` block: Recorder / torch.profiler"
    report(what, ours / theirs, at_most=0.5, detail=f"{ours:.0f} ns against {theirs:.0f} ns")
    print(
        f"  of which before the block ends: {ours_inside:.0f} ns against {theirs_inside:.0f} ns"
        f" ({ours_inside / theirs_inside:.2f}x); torch.profiler does most of its work as it stops."
        f" Reading the clock twice takes {2 * nanoseconds(time.perf_counter):.0f} ns."
    )

    with Recorder() as warm_up:  # imports are not part of it, on either side
        call()
    table_of(warm_up)
    with Recorder() as recorder:
        for _ in range(EVENTS):
            call()
    ours = seconds(lambda: table_of(recorder))
    with torch.profiler.profile() as profile:
        for _ in range(EVENTS):
            operation()
    theirs = seconds(lambda: profile.key_averages().table())
    detail = f"{ours:.3f} s against {theirs:.1f} s"
    report(
        f"{EVENTS:,} events to a table: torch.profiler / ours",
        theirs / ours,
        at_least=50,
        detail=detail,
    )


def table_of(recorder):
    return top(recorder.trace())


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


if __name__ == "__main__":
    main()
