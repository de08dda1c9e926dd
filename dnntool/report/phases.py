"""Warm-up and steady state in a sentence."""

from dnntool.analysis.phases import Phases
from dnntool.report.text import counted, duration

_ORDERS = {"exact": "", "shapes vary": " with varying shapes", "interleaved": ", interleaved"}
_LOOPS_SHOWN = 3


def describe(phases: Phases) -> str:
    if not phases.found:
        return "No repeating iteration was found, so warm-up cannot be told from steady state."
    loops = [
        f"{counted(loop.steady_iterations, 'iteration')} of {counted(loop.period, 'call')} and "
        f"{duration(loop.iteration_ms)}{_ORDERS[loop.order]} from line {loop.steady_line:,}"
        for loop in phases.loops[:_LOOPS_SHOWN]
    ]
    if len(phases.loops) > _LOOPS_SHOWN:
        loops.append(counted(len(phases.loops) - _LOOPS_SHOWN, "more loop"))
    return (
        f"Steady state: {'; '.join(loops)}. "
        f"Warm-up and set-up: {counted(phases.warmup_calls, 'call')}, {duration(phases.warmup_ms)}."
    )
