"""All the checks of one problem, in the worker."""

from __future__ import annotations

from functools import partial

from dnntool.checks.findings import Mismatch, NonzeroPadding, Points
from dnntool.checks.job import ON_DEVICE, CheckJob
from dnntool.checks.sanitizers.fills import Examination, FillProbe, Snapshot, same_bytes
from dnntool.checks.settings import Settings
from dnntool.execute import journal
from dnntool.execute.pages import Side
from dnntool.execute.verify.outputs import Expected, nonzero_padding
from dnntool.model import MemoryDesc, Problem
from dnntool.runtime import Implementation, Unimplemented, arrays
from dnntool.runtime.arrays import Array
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged
from dnntool.runtime.trial import Trial, require_memory

ARGUMENT_ALIGNMENT = 64


def offered(settings: Settings, problem: Problem) -> list[str]:
    """Return the names of the implementations that take a problem."""
    engine, _ = settings.kernels
    request = dispatch_logged(engine, problem, "ref")[0].request
    return list(dict.fromkeys(each.name for each in engine.offers(request)))


class ProblemJob(CheckJob):
    def __init__(
        self, settings: Settings, problem: Problem, logged_impl: str, wanted: str | None
    ) -> None:
        super().__init__(settings, str(problem))
        self.problem, self.logged_impl, self.wanted = problem, logged_impl, wanted

    def examine(self) -> None:
        require_memory(self.problem, self.settings.memory_limit)
        impl = self._create()
        self.begin("making the inputs", tested=False)
        self.inputs = make_inputs(self.problem, self.settings.seed)
        earlier = self._guarded_runs(impl) if self.wants("guard") and self.engine.is_host else []
        trial, seen = self._run(impl, "after", examine=self.wants("poison"))
        if not self.engine.is_host:
            self.not_run |= self.settings.without(ON_DEVICE, "guard")
        self.ran += [c for c in ("guard", "poison") if self.wants(c)]
        for finding in seen.findings:
            journal.tell(finding)
        self.judge_stack()
        if self.wants("reference") and not seen.findings:  # those would explain any mismatch
            others = [run for run in earlier if not same_bytes(run, seen.outputs)]
            self._compare(trial.problem, [seen.outputs, *others])

    def _create(self) -> Implementation:
        wanted = self.forced or self.wanted
        search = partial(dispatch_logged, self.engine, self.problem, self.logged_impl, impl=wanted)
        impl, note = self.measured("create", search)
        self.impl = impl.name
        journal.tell(journal.Subject.of(self.title, impl))
        self.notes += filter(None, [note])
        require_memory(impl, self.settings.memory_limit)
        self.measured("create", partial(self.engine.create, impl))
        return impl

    def _run(
        self, impl: Implementation, side: Side, *, examine: bool = False
    ) -> tuple[Trial, Examination]:
        with self.guard_pages(side):
            self.begin("prepare")
            trial = Trial(self.engine, impl, self.inputs)

            def execute() -> None:
                trial.call()
                trial.call.stream.wait()

            probe = FillProbe(trial.call, partial(self.measured, "execute", execute))
            return trial, probe.examine() if examine else Examination(probe.run())

    def _guarded_runs(self, impl: Implementation) -> list[Snapshot]:
        """Run with the guards elsewhere, and keep the outputs: a kernel may be wrong only once."""

        def outputs(side: Side) -> Snapshot:
            return self._run(impl, side)[1].outputs

        flush = self.run_flush(outputs) if _has_slack(impl) else None
        runs = [outputs("before")]
        if flush and not same_bytes(flush, runs[0]):
            again = self.run_flush(outputs)
            if again and not same_bytes(flush, again):  # a repeatable difference is from alignment
                runs.append(flush)
        return runs

    def _compare(self, problem: Problem, runs: list[Snapshot]) -> None:
        self.begin("computing the reference", tested=False)
        outputs = runs[0]
        for name, raw in outputs.items():
            _check_padding(name, raw, problem[name])
        if opaque := [n for n, a in problem.arguments.items() if a.is_written and n not in outputs]:
            self.not_run["reference"] = f"the layout of {opaque[0]} is private to the library"
            return
        try:
            expected = Expected(self.problem, self.inputs)
        except Unimplemented as error:
            self.not_run["reference"] = f"there is no reference: {error}"
            return
        for name in outputs:
            values = (arrays.decode(run[name], problem[name]) for run in runs)
            results = (expected.compare(name, got, self.impl, problem) for got in values)
            worst = max(results, key=lambda each: (not each.passed, each.failing))
            if not worst:
                journal.tell(Mismatch(name, worst))
            elif worst.passed_by_norm:
                self.notes.append(f"{name} passed only by norm: {worst}")
        self.ran.append("reference")


def _has_slack(impl: Implementation) -> bool:
    if any(region.nbytes % region.alignment for region in impl.scratchpad.regions.values()):
        return True
    return any(
        argument.desc.has_runtime_dims or impl.size_of(name) % ARGUMENT_ALIGNMENT
        for name, argument in impl.arguments.items()
    )


def _check_padding(name: str, raw: Array, desc: MemoryDesc) -> None:
    if desc.padded_dims != desc.dims:
        padded = arrays.decode(raw, desc, padded=True)
        if (mask := nonzero_padding(padded, desc)).any():
            points = Points.of(mask)
            values = tuple(float(padded[index]) for index in points.indices)
            journal.tell(NonzeroPadding(name, points, values))
