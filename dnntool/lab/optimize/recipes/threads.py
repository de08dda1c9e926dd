"""Changes the number of threads."""

import os

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage

_SHORT_STEP_MS = 5.0


class Threads(Recipe):
    name = "threads"
    stage = Stage.PROCESS
    caveat = "it needs the cores to itself"

    def lines(self, facts: Facts) -> str:
        return f"torch.set_num_threads({_count(facts)})"

    def obstacle(self, facts: Facts) -> str:
        return "there is only one core" if _count(facts) == facts.threads else ""

    def promise(self, facts: Facts) -> float:
        if _count(facts) > facts.threads or facts.threads > _cores():
            return 0.4
        return 0.1 if facts.step_ms < _SHORT_STEP_MS * facts.threads**2 else 0.0


def _cores() -> int:
    return len(os.sched_getaffinity(0))


def _count(facts: Facts) -> int:
    """Returns all cores if far fewer or more are used, and otherwise half as many threads."""
    if facts.threads > _cores() or facts.threads == 1 or facts.threads * 2 < _cores():
        return _cores()
    return facts.threads // 2
