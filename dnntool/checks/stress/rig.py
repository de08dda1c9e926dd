"""A primitive bound to buffers, to be run many times."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import Executor

from dnntool.checks.job import CheckJob
from dnntool.checks.sanitizers.fills import FillProbe, Snapshot
from dnntool.model import Problem, kinds
from dnntool.runtime import Implementation, Primitive, arrays
from dnntool.runtime.arrays import Array
from dnntool.runtime.trial import Trial

_STALE = 0xFF  # so that no run finds the right result left by the one before


class Rig:
    """Runs one call as a phase of a job. Setting `on_stack` measures the next run's stack."""

    def __init__(
        self,
        job: CheckJob,
        what: Implementation | Primitive,
        inputs: Mapping[str, Array],
        *,
        in_place: bool = False,
        pool: Executor | None = None,
    ) -> None:
        job.begin("prepare")
        self.job, self.on_stack = job, False
        self.trial = trial = Trial(job.engine, what, inputs)
        self.problem, self.primitive = trial.problem, trial.primitive
        if in_place and (pair := in_place_pair(self.problem)):
            source, target = pair
            # libdnnl counts the gap after the last row, in a layout that it chose.
            shared = max(trial.memory[source], trial.memory[target], key=lambda each: each.nbytes)
            if shared is not trial.memory[source]:
                trial.memory[source] = shared.view(self.problem[source]).write(inputs[source])
            trial.memory[target] = shared.view(self.problem[target])
            trial.call = self.primitive.bind(**trial.memory)
        if pool:
            trial.call = self.primitive.bind(job.engine.stream(pool), **trial.memory)
        self.probe = FillProbe(trial.call, self._execute)

    def load(self, inputs: Mapping[str, Array]) -> Rig:
        """Put other data at the same addresses."""
        self.job.begin("execute")  # of the forward pass, or of a reorder
        self.trial.load(inputs)
        self.probe.save()
        return self

    def run(self) -> Snapshot:
        return self.probe.run(_STALE if self.job.wants("poison") else 0)

    def values(self, outputs: Snapshot) -> dict[str, Array]:
        return {name: arrays.decode(raw, self.problem[name]) for name, raw in outputs.items()}

    def call(self) -> None:
        self.trial.call()
        self.trial.call.stream.wait()

    def _execute(self) -> None:
        self.job.measured("execute", self.call, on_stack=self.on_stack)
        self.on_stack = False


def in_place_pair(problem: Problem) -> tuple[str, str] | None:
    """Return the input and the output that oneDNN lets share a buffer, if there are any."""
    if not kinds.of(problem.kind).runs_in_place:
        return None
    source = "src" if "src" in problem.arguments else "src0"
    source, target = (source, "dst") if problem.is_forward else ("diff_dst", "diff_src")
    if problem.arguments[target].is_read:
        return None
    one, other = problem[source], problem[target]
    is_alike = (one.dims, one.dtype) == (other.dims, other.dtype) and one.same_layout(other)
    return (source, target) if is_alike else None
