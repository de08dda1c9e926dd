"""Says why a log gives the rules nothing to judge, so that it is not taken for a healthy run."""

import polars as pl

from dnntool.analysis.case import Case
from dnntool.analysis.doctor.step_case import StepCase
from dnntool.analysis.units import counted, duration, percent
from dnntool.model import kinds
from dnntool.trace import Trace

_BYPASSED = (
    "The program failed early, or does its work elsewhere: PyTorch runs f32 linear layers and "
    "small convolutions outside oneDNN."
)


def why_unjudged(case: Case) -> str | None:
    """Returns the reason why execution could not be judged, or None if it could."""
    trace, totals = case.trace, case.totals
    executed = totals.filter(pl.col("op").is_in(["exec", "graph_exec"]))
    calls, untimed = executed.select(pl.col("calls", "untimed").sum()).row(0)
    damaged = damaged_lines(trace)
    if damaged > trace.whole.events.height:
        return (
            f"{counted(damaged, 'line')} of the log {'are' if damaged > 1 else 'is'} cut short, "
            f"against {counted(trace.whole.events.height, 'whole record')}. `dnntool summary` says "
            "where; look for whatever wraps or truncates the program's output."
        )
    if calls > untimed:
        moves = pl.col("kind").is_in(kinds.where(lambda kind: kind.only_moves_data))
        only_moves = calls == case.kernels.filter(moves)["calls"].sum()
        if only_moves and not (case.phases.found or trace.selection):
            return f"oneDNN only moved data, in {counted(calls, 'call')}. {_BYPASSED}"
        return None
    if calls:
        return f"its {counted(calls, 'call')} {'are' if calls > 1 else 'is'} logged with no time."
    if trace.selection and trace.whole.execs.height:
        return "no execution passes the filters."
    walls = trace.scopes.filter(kind="wall")["ms"]
    if not (totals.height or trace.rejections.height) and len(walls):
        return (
            f"the run took {duration(float(walls.sum()))} and made no calls to oneDNN. {_BYPASSED}"
        )
    record = case.setting.how_to_record
    if totals.height or trace.rejections.height:
        return f"the log has no exec lines, only {_other_lines(case)}. {record}"
    return f"the log has no calls. {_BYPASSED} Or execution was not logged. {record}"


def unseen_in_steps(steps: StepCase) -> list[str]:
    """Returns a note for each part of a recorded run that the rules about steps could not see."""
    main, notes = steps.kinds[0], []
    if not main.sampled:
        elsewhere = percent(main.by_library["outside"])
        notes.append(
            f"Not judged: the {elsewhere} of a step outside oneDNN, since no operator was recorded."
        )
    elif main.is_cold or main.count < 3:
        notes.append(
            "Only a warm-up step was sampled, so page faults, casts and the time outside operators "
            "are not judged. Record three steps or more."
        )
    if len(steps.kinds) == 1 and main.count > 1 and main.gap_ms > max(main.median_ms, 1):
        notes.append(f"Not judged: {duration(main.gap_ms)} between one step and the next.")
    return notes


def damaged_lines(trace: Trace) -> int:
    return int((trace.messages["level"] == "damaged").sum())


def _other_lines(case: Case) -> str:
    trace = case.trace
    counts = case.totals.group_by("op").agg(pl.sum("calls")).sort("op").rows()
    parts = [counted(calls, f"{op.replace('_', ' ')} line") for op, calls in counts]
    if count := trace.rejections.height:
        texts = trace.reasons["text"][trace.rejections["reason"]]
        commonest = texts.mode().sort()[0]
        parts.append(f"{counted(count, 'dispatch line')} (“{commonest}”; see `dnntool why`)")
    return " and ".join(parts)
