"""The trials of `optimize`, why the best is faster, and its lines."""

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from dnntool.lab.optimize.result import Optimization, Trial
from dnntool.report.style import Code, counted, duration, heading, percent, plain, table, visible
from dnntool.report.text import diff

_HEADERS = ("trial", "result", ">step", ">speed-up", ">spread", ">error", ">set-up", "note")
_STYLES = {"faster": "green", "lossy": "yellow", "wrong": "red", "failed": "red"}
_ORDER = {"faster": 0, "noise": 1, "slower": 1, "lossy": 2, "wrong": 3, "failed": 4, "skipped": 5}
_CAUSES = 4
_LEAST_NOTE_WIDTH = 30
_UNSTEADY = 0.25
_COMPARED = {
    "inference": "outputs",
    "generate": "outputs and logits",
    "training": "the loss and the updated weights",
}


def render(result: Optimization, *, with_code: bool = True) -> RenderableType:
    return Group(*_parts(result, with_code))


def _parts(result: Optimization, with_code: bool) -> Iterator[RenderableType]:
    facts, best = result.facts, result.best
    if result.baseline_ms is None:
        yield plain(f"Cancelled before {result.title} was measured.", "bold")
        return
    on = f" on {facts.shapes}" if facts.shapes else ""
    step = f"{duration(result.baseline_ms)} a step, {counted(facts.threads, 'thread')}"
    yield plain(f"{result.title}{on}: {step}, PyTorch {facts.torch_version}", "bold")
    yield from (plain(note, "yellow") for note in result.notes)
    trials = sorted(result.trials, key=lambda t: (_ORDER[t.status], -(t.speedup or 0)))
    if trials:
        yield _Trials([_row(each, each == best) for each in trials])
    yield plain(_footnote(result), "dim")
    if result.why:
        yield heading("Why it is faster (from recorded steps, which logging slows)")
        yield from map(plain, diff.headlines(result.why)[:2])
        if (causes := diff.main_causes(result.why, _CAUSES)).height:
            yield diff.causes_table(causes)
    if not best:
        yield heading(_no_winner(result))
        if any(each.status == "noise" and _is_unsteady(each) for each in trials):
            yield plain("The times vary widely, which can hide a gain. Was the machine busy?")
        return
    yield heading(
        f"Best: {best.name}, {best.speedup:.2f}× ({duration(result.baseline_ms)} → "
        f"{duration(best.ms)}), error {_error(best)}."
    )
    yield from (plain(line) for line in _conditions(result, best))
    if with_code:
        yield from (Text(), Code(visible(best.code.rstrip())))


@dataclass(frozen=True)
class _Trials:
    """The table of trials. Where it would squeeze the notes, they go below it."""

    rows: list[tuple[Text | str, ...]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        figures = table(_HEADERS[:-1], (row[:-1] for row in self.rows))
        room = options.max_width - console.measure(figures, options=options).maximum - 2
        longest = max(len(row[-1]) for row in self.rows)
        if longest and room >= min(longest, _LEAST_NOTE_WIDTH):
            yield table(_HEADERS, self.rows)
            return
        yield figures
        for note in dict.fromkeys(str(row[-1]) for row in self.rows if row[-1]):
            names = ", ".join(str(row[0]) for row in self.rows if str(row[-1]) == note)
            yield Text.assemble((f"{names}: ", "dim"), note)


def _row(trial: Trial, is_best: bool) -> tuple[Text | str, ...]:
    style = "bold green" if is_best else _STYLES.get(trial.status, "dim")
    marks = sorted({word for word in ("deprecated", "private") if word in " ".join(trial.rests_on)})
    note = [trial.reason, f"{' and '.join(marks)} API" if marks and trial.ms else ""]
    return (
        plain(trial.name, style),
        plain("best" if is_best else trial.status, style),
        duration(trial.ms) if trial.ms else "",
        plain(f"{trial.speedup:.2f}×" if trial.speedup else "", style),
        percent(trial.spread) if trial.ms else "",
        _error(trial),
        "" if trial.setup_s is None else duration(1e3 * trial.setup_s),
        plain("; ".join(filter(None, note)), "dim" if trial.status == "skipped" else ""),
    )


def _error(trial: Trial) -> str:
    errors = (each for each in (trial.error, trial.update_error) if each is not None)
    return " / ".join(f"{each:.2g}" for each in errors)


def _footnote(result: Optimization) -> str:
    counts = result.compared
    inputs = counted(counts["real_inputs"], "real input")
    if counts["derived_inputs"]:
        inputs += f" and {counts['derived_inputs']} derived"
    if counts["shapes"]:
        inputs += f", of {counted(counts['shapes'], 'shape')}"
    ending = "cancelled" if result.cancelled else f"budget {result.budget_s:g} s"
    return (
        "Speed-up is over the original, timed in turns. Spread is the interquartile range. "
        f"Error is the largest relative L2 error of {_COMPARED[result.facts.kind]}, on {inputs}. "
        f"Took {result.spent_s:.0f} s, {ending}."
    )


def _no_winner(result: Optimization) -> str:
    if not any(each.status != "skipped" for each in result.trials):
        return "Nothing was tried."
    within = "at f32 accuracy" if result.tolerance is None else "within the tolerance"
    return f"Nothing that was tried is faster {within}, beyond the noise."


def _is_unsteady(trial: Trial) -> bool:
    return (trial.spread or 0) > _UNSTEADY


def _conditions(result: Optimization, best: Trial) -> Iterator[str]:
    if best.pays_after:
        setup = duration(1e3 * (best.setup_s or 0))
        yield f"Its set-up takes {setup}, and pays after {counted(best.pays_after, 'step')}."
    if best.reason:
        yield f"Note: {best.reason}."
    if _is_unsteady(best):
        yield "Its times vary widely, so the speed-up is uncertain. Was the machine busy?"
    yield from (f"It rests on an API that is {each}." for each in best.rests_on)
    yield from (f"{each}." for each in best.caveats)
    if result.builder and (local := result.model_trial) != best:
        has = f"has {local.name} ({local.speedup:.2f}×)" if local else "is unchanged"
        yield f"result.model {has}, and leaves this process's settings alone; see result.apply()."
