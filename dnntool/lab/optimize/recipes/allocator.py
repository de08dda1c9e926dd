"""Has glibc keep freed memory, so that a step does not fault its buffers in again."""

import platform

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage

_FAULT_MS = 0.002  # with zeroing the page and giving it back, in a virtual machine
_TUNABLES = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4294967296"


class Allocator(Recipe):
    name = "allocator"
    stage = Stage.PROCESS
    caveat = "the process keeps up to 4 GiB of freed memory"

    def environment(self, facts: Facts) -> dict[str, str]:
        return {"GLIBC_TUNABLES": _TUNABLES}

    def obstacle(self, facts: Facts) -> str:
        return "" if platform.libc_ver()[0] == "glibc" else "needs glibc"

    def promise(self, facts: Facts) -> float:
        return min(facts.page_faults * _FAULT_MS / max(facts.step_ms, _FAULT_MS), 0.5)
