"""Probes decisions in a worker, the costliest first, until the time is spent."""

from __future__ import annotations

from functools import partial
from threading import Event
from time import monotonic
from typing import TYPE_CHECKING, Any

from dnntool.analysis.dispatch.fixes import Probe
from dnntool.errors import DnntoolError, InternalError
from dnntool.execute.builds import Lib
from dnntool.execute.outcome import Cancelled
from dnntool.execute.worker import NO_SPINNING, Worker
from dnntool.lab.probe.plan import Plan, installed, plan_for
from dnntool.lab.probe.search import Question, answer, load
from dnntool.trace.trace import problem_of

if TYPE_CHECKING:
    import polars as pl

    from dnntool.trace import Trace

_ALWAYS_ASKED = 3  # however busy the machine is
_MOST_SHARES = 4  # one problem gets a share of the budget, so a hopeless one leaves some time
_ENVIRONMENT = NO_SPINNING | {"OPENBLAS_NUM_THREADS": "1"}  # its pool would delay the start
_HANG_S = 5.0
_LOAD_S = 30.0  # a large file may be on a slow disk


class Session:
    """One round of probing. Its results are `probes`, by id, and `notes`."""

    def __init__(self, trace: Trace, lib: Lib | None, budget: float, cancel: Event | None) -> None:
        self.probes: dict[int, Probe] = {}
        self.notes: list[str] = []
        self._trace, self._budget, self._cancel = trace, budget, cancel
        self._builds = installed(lib)
        self._plans: dict[object, Plan] = {}
        self._with_reasons = set(trace.rejections["source"].unique())
        self._worker = Worker(_ENVIRONMENT, preload=answer)
        self._deadline: float | None = None

    def run(self, targets: pl.DataFrame) -> None:
        """Probes rows of `Dispatch.table` that also have the column `source`."""
        unfit: dict[str, int] = {}
        asked = 0
        with self._worker:
            try:
                for source, count in targets["source"].value_counts(sort=True).rows():
                    if not (plan := self._plan(source)).libraries:
                        unfit[plan.caveat] = unfit.get(plan.caveat, 0) + count
                for row in targets.iter_rows(named=True):
                    if asked >= _ALWAYS_ASKED and monotonic() > (self._deadline or 0):
                        break
                    if (plan := self._plan(row["source"])).libraries:
                        self._probe(row, plan, self._budget / min(targets.height, _MOST_SHARES))
                        asked += 1
            except Cancelled:
                pass
            except InternalError:
                raise
            except DnntoolError as error:
                unfit[str(error)] = targets.height - asked - sum(unfit.values())
        self.notes += [f"{count:,} not probed: {why}." for why, count in unfit.items()]
        if left := targets.height - asked - sum(unfit.values()):
            self.notes.append(
                f"{left:,} of {targets.height:,} not probed for lack of time; "
                "`dnntool why LOG ID` probes any one."
            )

    def _plan(self, source: int) -> Plan:
        header = self._trace.sources[source].header
        if header not in self._plans:
            self._plans[header] = plan_for(self._trace, source, self._builds)
        return self._plans[header]

    def _probe(self, row: dict[str, Any], plan: Plan, seconds: float) -> None:
        if not self._worker.is_used:
            loading = partial(load, plan.libraries[0])
            loaded = self._worker.run(loading, timeout=_LOAD_S, cancel=self._cancel)
            if loaded.status != "passed":
                raise DnntoolError(f"loading {plan.libraries[0].name} failed: {loaded.reason}")
        self._deadline = self._deadline or monotonic() + self._budget
        problem, wants_candidates = problem_of(row), row["source"] not in self._with_reasons
        question = Question(
            problem.as_requested(), row["impl"], plan.libraries, plan.moves, wants_candidates
        )
        job = partial(answer, question, seconds)
        outcome = self._worker.run(job, timeout=min(seconds, 60) + _HANG_S, cancel=self._cancel)
        if outcome.status == "passed":
            probe = outcome.value
        elif outcome.death:
            what = "hung" if outcome.death.hung else "crashed"
            probe = Probe("failed", f"The library {what} when asked: it {outcome.death.cause}.")
        else:
            probe = Probe("not-reproduced", f"The library cannot be asked: {outcome.reason}.")
        self.probes[row["id"]] = probe
        if probe.library and (note := plan.note(probe.library)) not in self.notes:
            self.notes.append(note)
