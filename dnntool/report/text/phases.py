"""Describes warm-up and steady state in a sentence."""

from itertools import groupby

from dnntool.analysis.phases import Phases
from dnntool.analysis.phases.loop import Loop
from dnntool.report.style import counted, duration

_ORDERS = {"exact": "", "shapes vary": " with varying shapes", "interleaved": ", interleaved"}
_LOOPS_SHOWN = 3


def describe(phases: Phases) -> str:
    if not phases.found:
        return "No repeating iteration was found, so warm-up cannot be told from steady state."
    alike: dict[tuple[object, ...], list[Loop]] = {}
    for _, of_source in groupby(phases.loops, lambda loop: loop.source):
        for nth, loop in enumerate(of_source):
            alike.setdefault((nth, loop.period, loop.order), []).append(loop)
    loops = list(map(_described, list(alike.values())[:_LOOPS_SHOWN]))
    if len(alike) > _LOOPS_SHOWN:
        loops.append(counted(len(alike) - _LOOPS_SHOWN, "more loop"))
    return (
        f"Steady state: {'; '.join(loops)}. "
        f"Warm-up and set-up: {counted(phases.warmup_calls, 'call')}, {duration(phases.warmup_ms)}."
    )


def _described(loops: list[Loop]) -> str:
    """Describes one loop, or the same loop in several sources."""
    first, iterations = loops[0], sum(loop.steady_iterations for loop in loops)
    times = sorted(loop.iteration_ms for loop in loops)
    span = " to ".join(dict.fromkeys(map(duration, (times[0], times[-1]))))
    where = f"in {len(loops):,} sources" if len(loops) > 1 else f"from line {first.steady_line:,}"
    calls = counted(first.period, "call")
    if first.order == "recorded":
        return f"{counted(iterations, 'recorded step')}, each with {calls} of oneDNN, {where}"
    return f"{counted(iterations, 'iteration')} of {calls} and {span}{_ORDERS[first.order]} {where}"
