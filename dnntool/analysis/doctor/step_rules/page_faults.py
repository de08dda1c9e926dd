"""The allocator hands memory back after every step, and the next step faults it in again."""

from collections.abc import Iterator

from dnntool.analysis.doctor.step_case import StepCase
from dnntool.analysis.recipes import try_recipe
from dnntool.analysis.units import counted, duration
from dnntool.model import Evidence, Finding

FAULT_MS = 0.002  # an estimate; 1.7 to 5 µs were measured in a virtual machine
TUNABLES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4294967296"
_LEAST_FAULTS = 1000
_LEAST_SHARE = 0.05
_LEAST_STEPS = 3  # the heap grows in the first steps of any program
_REMEDY = (
    f"Let glibc keep freed memory, at the price of a larger process: GLIBC_TUNABLES={TUNABLES}\n"
    "That does not help if each step keeps what it allocates. "
)


def rule(steps: StepCase) -> Iterator[Finding]:
    faulting = [
        kind
        for kind in steps.kinds
        if kind.count >= _LEAST_STEPS and kind.page_faults >= _LEAST_FAULTS
    ]
    # The faults of a parallel operator are spread over its threads.
    times = {
        kind: min(kind.page_faults * FAULT_MS / max(kind.cpu_ms, kind.median_ms), 1)
        * kind.median_ms
        for kind in faulting
    }
    if steps.share(times) < _LEAST_SHARE:
        return
    worst = max(faulting, key=lambda kind: times[kind] * kind.count)
    evidence = (
        Evidence(
            f"{steps.named(kind)}a median of {counted(round(kind.page_faults), 'fault')} in "
            f"{duration(kind.cpu_ms)} of CPU time, at an estimated {duration(FAULT_MS)} each",
            *kind.timed.select("line", "source").row(0),
        )
        for kind in faulting
    )
    yield steps.finding(
        "page-faults",
        f"a step takes {counted(round(worst.page_faults), 'page fault')}, so its tensors get "
        "fresh memory from the system each time",
        _REMEDY + try_recipe("allocator"),
        times,
        evidence,
        {"recipe": "allocator", "page_faults": worst.page_faults},
    )
