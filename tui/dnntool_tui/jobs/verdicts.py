"""Sums up the result of a job in one line, which fits however small its pane is."""

from functools import singledispatch

from dnntool.checks import CheckResult
from dnntool.lab.optimize.result import Optimization
from dnntool.lab.replay import Replay
from dnntool.lab.tune.result import Tuning
from dnntool.model import Result
from dnntool.report.style import counted, duration


@singledispatch
def verdict(result: Result) -> str:
    return "done"


@verdict.register
def _of_replay(result: Replay) -> str:
    logged, here = result.totals_ms
    if len(result.replayed) == 1:
        [only] = result.replayed
        before = duration(only.logged.median_ms)
        return f"{duration(only.ms)} a call on {only.impl}; {before} in the log"
    if result.replayed:
        return f"{duration(here)} here; {duration(logged)} in the log"
    not_run = (*result.failed, *result.skipped)
    return f"not run: {not_run[0].reason}" if not_run else "nothing to run"


@verdict.register
def _of_tune(result: Tuning) -> str:
    if not result.problems:
        return f"not run: {result.skipped[0].reason}" if result.skipped else "nothing to run"
    gaps = [each.gap.factor for each in result.problems if each.gap and not each.gap.change]
    if gaps and not result.changes:
        return f"{max(gaps):,.0f}× as fast here as in the log"
    if not result.changes:
        if any(each.is_disturbed for each in result.problems):
            return "the machine was too busy to judge"
        if all(each.logged.is_mkl for each in result.problems):
            return "oneDNN was no faster than MKL"
        return "nothing was faster than the library's pick"
    best = next((each for each in result.changes if not each.tradeoff), result.changes[0])
    is_conditional = any(
        win.label == best.change and problem.assumes_constant(win)
        for problem in result.problems
        for win in problem.wins
    )
    condition = ", if the second matrix is constant" if is_conditional else ""
    return f"{best.change} would save {duration(best.saving_ms)}{condition}"


@verdict.register
def _of_optimize(result: Optimization) -> str:
    if best := result.best:
        times = f"{duration(result.baseline_ms)} → {duration(best.ms)} a step"
        found = f"{best.speedup:.2f}× as fast with {best.name}, {times}"
    elif any(each.status != "skipped" for each in result.trials):
        found = "nothing won"
    else:
        found = "nothing was tried"
    return f"cancelled; so far, {found}" if result.cancelled else found


@verdict.register
def _of_check(result: CheckResult) -> str:
    if result.findings:
        rules = ", ".join(dict.fromkeys(finding.rule for finding in result.findings))
        return f"{counted(len(result.findings), 'finding')}: {rules}"
    return f"{len(result.passed):,} passed, {len(result.skipped):,} skipped on {result.engine}"
