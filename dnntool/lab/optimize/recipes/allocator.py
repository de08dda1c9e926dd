"""Has glibc keep freed memory, so that a step does not fault its buffers in again."""

import platform

from dnntool.analysis.doctor.step_rules.page_faults import FAULT_MS, TUNABLES
from dnntool.lab.optimize.recipe import Facts, Recipe, Stage

_MANY_FAULTS = 0.05  # as a share of the step


class Allocator(Recipe):
    name = "allocator"
    stage = Stage.PROCESS
    caveat = "the process keeps up to 4 GiB of freed memory"

    def environment(self, facts: Facts) -> dict[str, str]:
        return {"GLIBC_TUNABLES": TUNABLES}

    def obstacle(self, facts: Facts) -> str:
        return "" if platform.libc_ver()[0] == "glibc" else "needs glibc"

    def promise(self, facts: Facts) -> float:
        return min(facts.page_faults * FAULT_MS / max(facts.step_ms, FAULT_MS), 0.5)

    def steadies(self, facts: Facts) -> bool:
        # Of two processes that run the same lines, often only one has the original's page faults.
        return self.promise(facts) > _MANY_FAULTS
