"""All the checks of one problem, in the worker."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from functools import cache, partial

from dnntool.checks.findings import MemoryGrowth
from dnntool.checks.job import ON_DEVICE, CheckJob
from dnntool.checks.sanitizers import growth
from dnntool.checks.sanitizers.fills import Examination, Snapshot, same_bytes
from dnntool.checks.settings import Settings
from dnntool.checks.stress.effort import Effort
from dnntool.checks.stress.families import Drawer
from dnntool.checks.stress.harder_calls import HarderCalls
from dnntool.checks.stress.harder_inputs import HarderInputs
from dnntool.checks.stress.judge import Judge, padding_faults
from dnntool.checks.stress.rig import Rig
from dnntool.execute import journal
from dnntool.execute.pages import Side
from dnntool.model import Problem
from dnntool.runtime import Implementation, Unimplemented, primitive_cache
from dnntool.runtime.arrays import Array
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.requests import dispatch_logged
from dnntool.runtime.trial import memory_limit, require_memory

ARGUMENT_ALIGNMENT = 64
TAME = "tame"
_SMALL = 1e7  # operations

_memory_limit = cache(memory_limit)


def offered(settings: Settings, problem: Problem) -> list[str]:
    """Return the names of the implementations that take a problem."""
    engine, _ = settings.kernels
    request = dispatch_logged(engine, problem, "ref")[0].request
    return list(dict.fromkeys(each.name for each in engine.offers(request)))


class ProblemJob(CheckJob):
    def __init__(
        self,
        settings: Settings,
        problem: Problem,
        logged_impl: str,
        wanted: str | None,
        threads: int | None = None,
    ) -> None:
        super().__init__(settings, str(problem), threads)
        self.problem, self.logged_impl, self.wanted = problem, logged_impl, wanted

    def examine(self) -> None:
        self._limit = self.settings.memory_limit or _memory_limit()
        require_memory(self.problem, self._limit)
        for name, argument in self.problem.arguments.items():
            if argument.is_written and argument.desc.overlaps_itself:
                raise Unimplemented(f"the strides of {name} put several points at one address")
        self.is_small = max(self.problem.flops or 0, 100 * (self.problem.nbytes or 0)) < _SMALL
        self.pool = None
        if self.wants("state"):
            growth.prepare()
        with ExitStack() as stack:
            if self.threads:  # for kernels that use `call.parallel`
                self.pool = stack.enter_context(ThreadPoolExecutor(self.threads))
            self._examine(self._create())

    def _examine(self, impl: Implementation) -> None:
        with self.trying(family=TAME):
            self.begin("making the inputs", tested=False)
            self.inputs = make_inputs(self.problem, self.settings.seed)
            rig, seen, earlier = self._check_memory(impl)
            self.fail(seen.findings)  # those would explain any mismatch
            judge = self._check_result(rig, seen.outputs, earlier)
            is_slow = impl.is_reference and self.engine.name != "numpy"
            effort = Effort.of(self.problem, is_slow, self.settings.seconds_each)
            drawer = Drawer(self.problem, self.inputs, self.settings.seed)
            if judge:
                self._check_families(rig, judge, seen.outputs, drawer, effort)
                self.ran.append("reference")
            if self.wants("calls"):
                self.begin("making the inputs", tested=False)
                other = rig.trial.inputs
                if len(self.families) < 2 or effort.affords_all_calls:
                    other = drawer.inputs("full") or other
                calls = HarderCalls(self, rig, self.inputs, seen.outputs, judge, self._again)
                calls.run(other, in_full=effort.affords_all_calls)
                self.ran.append("calls")
            if self.wants("state"):
                self._check_growth(rig, effort)
                self.ran.append("state")

    def _create(self) -> Implementation:
        wanted = self.forced or self.wanted
        search = partial(dispatch_logged, self.engine, self.problem, self.logged_impl, impl=wanted)
        impl, note = self.measured("create", search)
        self.impl, self._request = impl.name, impl.request
        journal.tell(journal.Subject.of(self.title, impl))
        self.notes += filter(None, [note])
        require_memory(impl, self._limit)
        self.measured("create", partial(self.engine.create, impl))
        return impl

    def _again(self) -> Implementation:
        """Dispatch and build the same kernel anew."""
        primitive_cache.clear()
        self.begin("create")
        impl = self.engine.dispatch(self._request, impl=self.forced or self.impl)
        require_memory(impl, self._limit)
        return impl

    def _afresh(self, inputs: Mapping[str, Array]) -> Rig:
        return Rig(self, self._again(), inputs, pool=self.pool)

    def _check_memory(self, impl: Implementation) -> tuple[Rig, Examination, list[Snapshot]]:
        earlier = self._guarded_runs(impl) if self.wants("guard") and self.engine.is_host else []
        rig, seen = self._run(impl, "after", examine=self.wants("poison"))
        if not self.engine.is_host:
            self.not_run |= self.settings.without(ON_DEVICE, "guard")
        self.ran += [c for c in ("guard", "poison") if self.wants(c)]
        self.judge_stack()
        return rig, seen, earlier

    def _run(
        self, impl: Implementation, side: Side, *, examine: bool = False
    ) -> tuple[Rig, Examination]:
        with self.guard_pages(side) as self._guard:
            rig = Rig(self, impl, self.inputs, pool=self.pool)
            rig.on_stack = True
            return rig, rig.probe.examine() if examine else Examination(rig.probe.run())

    def _guarded_runs(self, impl: Implementation) -> list[Snapshot]:
        """Run with the guards elsewhere, and keep the outputs: a kernel may be wrong only once."""

        def outputs(side: Side) -> Snapshot:
            return self._run(impl, side)[1].outputs

        flush = self.run_flush(outputs) if _has_slack(impl) else None
        runs = [outputs("before")]
        if flush and not same_bytes(flush, runs[0]):
            again = self.run_flush(outputs)
            if again and not same_bytes(flush, again):  # a repeatable difference is from alignment
                runs.insert(0, flush)
        return runs

    def _check_result(self, rig: Rig, outputs: Snapshot, earlier: list[Snapshot]) -> Judge | None:
        """Compare the runs on tame inputs with the reference, if there is one."""
        if not self.wants("reference"):
            return None
        written = (name for name, arg in rig.problem.arguments.items() if arg.is_written)
        judge = Judge(self, self.problem, self.inputs, TAME)
        try:
            if opaque := [name for name in written if name not in outputs]:
                raise Unimplemented(f"the layout of {opaque[0]} is private to the library")
            self.begin("computing the reference", tested=False)
            found = judge.faults(rig, outputs)
        except Unimplemented as error:
            self.not_run["reference"] = f"there is no reference: {error}"
            self.fail(padding_faults(rig, outputs))
            return None
        others = [run for run in earlier if not same_bytes(run, outputs)]
        wrong = {id(run): faults for run in others if (faults := judge.faults(rig, run))}
        if found or wrong:
            race = rig.probe.instability(outputs, rig.probe.run)
            is_first_call = not found and list(wrong) == [id(earlier[0])]
            if not (race or is_first_call):
                race = next(
                    filter(None, (rig.probe.difference(outputs, run) for run in others)), None
                )
            with self.trying(way="the first call only" if is_first_call and not race else ""):
                self.fail([race] if race else found or next(iter(wrong.values())))
        self.families.append(TAME)
        return judge

    def _check_families(
        self, rig: Rig, judge: Judge, outputs: Snapshot, drawer: Drawer, effort: Effort
    ) -> None:
        harder = HarderInputs(self, rig, drawer, self._afresh)
        self.fail(judge.biases(rig, outputs, harder.roundings))
        asked = self.settings.families
        # The guard pages stay. Watching inputs and canaries too would double a family's cost.
        guard = self._guard if self.is_users(rig.primitive.impl) else None
        with guard or nullcontext():
            if asked is None:
                harder.run(effort.families, effort.most_families)
            else:
                harder.run([name for name in asked if name != TAME], len(asked))

    def _check_growth(self, rig: Rig, effort: Effort) -> None:
        if not effort.affords_all_calls:
            self.notes.append("too large to look for memory that grows with each call")
            return
        call = rig.trial.call

        def execute() -> None:  # past the observers, which may keep a record of each call
            call.impl.execute(call)
            call.stream.wait()

        rig.load(self.inputs)
        self.begin("execute")
        has_team = "lib" in self.engine.options and self.engine.threads > 1
        size, calls = growth.bytes_per_call(execute, has_openmp_team=has_team)
        self.fail([MemoryGrowth(size, calls)] if size else [])


def _has_slack(impl: Implementation) -> bool:
    if any(region.nbytes % region.alignment for region in impl.scratchpad.regions.values()):
        return True
    return any(
        argument.desc.has_runtime_dims or impl.size_of(name) % ARGUMENT_ALIGNMENT
        for name, argument in impl.arguments.items()
    )
