"""Keeps the failures of a run: groups them, and shrinks one of each group."""

from __future__ import annotations

from dataclasses import replace

from dnntool.checks.builds import build_names
from dnntool.checks.fuzz.bench import Bench, isas_of, varies_threads
from dnntool.checks.fuzz.causes import Failure, symptom
from dnntool.checks.fuzz.results import Fault
from dnntool.checks.fuzz.scout import Case
from dnntool.checks.fuzz.shrink import shrink
from dnntool.checks.results import Checked
from dnntool.errors import InternalError


class Triage:
    """Only `work_on` may be called from other threads."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.waiting: list[Failure] = []
        self.active: list[Failure] = []
        self.causes: list[Failure] = []

    def add(self, case: Case, checked: Checked) -> None:
        failure = Failure(case, checked, impls=[checked.impl])
        if not self._absorb(failure):
            self.waiting.append(failure)

    def _absorb(self, failure: Failure) -> bool:
        cause = next((each for each in self.causes if each.explains(failure)), None)
        if cause:
            cause.impls += failure.impls
        return cause is not None

    def take(self) -> Failure | None:
        """Return the next failure to shrink: one of the kernel with the fewest known causes."""
        busy, known = {each.site for each in self.active}, [each.site for each in self.causes]
        free = (each for each in self.waiting if each.site not in busy)
        failure = min(free, key=lambda each: known.count(each.site), default=None)
        if failure:
            self.waiting.remove(failure)
            self.active.append(failure)
        return failure

    def work_on(self, failure: Failure, seconds: float) -> None:
        """Shrink a failure in place, so that a run that is stopped keeps the steps so far."""
        try:
            with self.bench.stop.after(seconds):
                self._shrink(failure)
        except Exception as error:  # raising it would lose all that the run has found
            self.bench.errors.append(internal := InternalError.of(error))
            internal.add_note(f"while shrinking {failure.case.problem}")

    def _shrink(self, failure: Failure) -> None:
        wanted = symptom(failure.checked)

        def fails(case: Case, like: Checked | None = failure.checked) -> bool:
            if self.bench.refuses(case):
                return False
            checked = self.bench.check(case, like)
            if not (checked.findings and symptom(checked) == wanted):
                return False
            failure.case, failure.checked = case, checked
            return True

        self._compare_builds(failure)  # now too, in case there is no time later
        start = failure.case
        shrink(start, fails, self.bench.engines[start.build].isa)
        failure.needs_its_rank = self._passes_with_one_more_dim(failure)
        failure.is_minimal = True
        if failure.case is not start:
            fails(failure.case, like=None)  # for a command without the options of shrinking
            self._compare_builds(failure)

    def _passes_with_one_more_dim(self, failure: Failure) -> bool:
        """Tell a fault of tensors without spatial axes from one that merely shrank to them."""
        case, shape = failure.case, failure.case.problem.shape
        if shape.tensors or shape.axes or "ic" not in shape.sizes:
            return False
        larger = replace(case, sketch=case.sketch.with_dim(2))
        if not larger.sketch.is_valid or self.bench.refuses(larger):
            return False
        return not self.bench.check(larger, failure.checked).findings

    def _compare_builds(self, failure: Failure) -> None:
        found, case = {}, failure.case
        for build, engine in enumerate(self.bench.engines):
            isa = case.isa if case.isa in isas_of(engine) else engine.isa
            threads = case.threads if varies_threads(engine) else None
            there = replace(case, build=build, isa=isa, threads=threads)
            if build == case.build:
                found[build] = failure.checked
                continue
            # Names change between versions, so the first pick stands in for one that is not there.
            for each in there, replace(there, impl=None):
                if not self.bench.refuses(each):
                    found[build] = self.bench.check(each)
                    break
        failure.builds = found

    def finish(self, failure: Failure) -> None:
        self.active.remove(failure)
        if self._absorb(failure):
            return
        for other in [each for each in self.causes if failure.explains(each)]:
            self.causes.remove(other)
            failure.impls += other.impls
        self.causes.append(failure)
        self.waiting = [each for each in self.waiting if not self._absorb(each)]

    def faults(self) -> tuple[Fault, ...]:
        """Return every cause. What was not shrunk is grouped by kernel and symptom alone."""
        rest: dict[tuple[str, ...], Failure] = {}
        for failure in *self.active, *self.waiting:
            if not self._absorb(failure) and rest.setdefault(failure.site, failure) is not failure:
                rest[failure.site].impls += failure.impls
        found = sorted([*self.causes, *rest.values()], key=lambda f: (not f.is_minimal, f.site))
        groups: dict[object, list[Failure]] = {}
        for failure in found:
            groups.setdefault(failure.trigger or failure, []).append(failure)
        return tuple(map(self._fault, groups.values()))

    def _fault(self, group: list[Failure]) -> Fault:
        failure, *others = sorted(group, key=lambda each: -len(each.impls))
        names, builds = build_names(self.bench.devices), {}
        if len(names) > 1:
            known = failure.builds | {failure.case.build: failure.checked}
            builds = {
                n: known[at].status if at in known else "skipped" for at, n in enumerate(names)
            }
        seen = [impl for each in group for impl in each.impls]
        impls, build = tuple(dict.fromkeys([failure.checked.impl, *seen])), failure.case.build
        related = tuple(each.checked for each in others)
        return Fault(failure.checked, len(seen), impls, failure.is_minimal, build, builds, related)
