"""Each tuned problem with its candidates, then what they would save on the whole log."""

import math
from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.lab.tune.result import TRADEOFFS, Candidate, Gap, Timing, Tuned, Tuning
from dnntool.report.style import counted, duration, heading, percent, plain, rate, table

_HEADERS = ("change", "implementation", ">time", ">reorders", ">spread", ">speed-up", ">saves")
_MUCH_MORE = 2  # a change with a price is in the verdict if it saves this many times more
_PRECISION = (
    "Lower precision is net of its casts and of the layers that it slows, among those tuned. "
    "The rest of the model may get slower: time the whole with `dnntool optimize --tolerance`."
)


def render(result: Tuning, rows: int | None = 5) -> RenderableType:
    """Render the report, with `rows` candidates for each problem."""
    return Group(*_parts(result, rows))


def _parts(result: Tuning, rows: int | None) -> Iterator[RenderableType]:
    yield plain(f"{result.device}, {counted(result.threads, 'thread')}", "bold")
    yield from (plain(note, "yellow") for note in result.notes)
    for each in result.problems:
        yield from _problem(result, each, rows)
    if result.skipped:
        yield heading("Not tuned")
        skipped = (
            (s.logged.sig, s.logged.kind, s.logged.shape, duration(s.logged.total_ms), s.reason)
            for s in result.skipped
        )
        yield table((">id", "kind", "problem", ">logged", "reason"), skipped)
    if changes := result.changes:
        yield heading("Each change on its own")
        yield table(
            ("change", ">problems", ">saves", ">of the log", "at the price of"),
            (
                (
                    each.change,
                    each.problems,
                    duration(each.saving_ms),
                    percent(result.share(each.saving_ms)),
                    TRADEOFFS.get(each.tradeoff or "", ""),
                )
                for each in changes
            ),
        )
        if any(each.tradeoff == "precision" for each in changes):
            yield plain(_PRECISION, "dim")
    yield _verdict(result)


def _problem(result: Tuning, tuned: Tuned, rows: int | None) -> Iterator[RenderableType]:
    logged = tuned.logged
    kind = logged.kind if logged.problem.is_forward else f"{logged.kind} {logged.problem.prop}"
    title = heading(f"#{logged.sig} {kind} {logged.shape}")
    facts = [counted(logged.calls, "call")]
    if logged.median_ms is not None:
        facts += duration(tuned.steady_ms), f"{percent(result.share(tuned.steady_ms))} of the log"
    if tuned.working_set:
        facts.append(f"cold weights ({rate(tuned.working_set / 2**20)} MiB in the model)")
    yield title.append(f"  {', '.join(facts)}", "not bold dim")
    yield from (plain(f"Note: {note}.", "yellow") for note in tuned.notes)
    if tuned.gap and not tuned.is_disturbed:
        yield plain(_gap(tuned, tuned.gap), "yellow")
    unchanged = next((each for each in tuned.wins if not each.change), None)
    notable = (*tuned.candidates[:rows], tuned.best, unchanged)
    shown = [each for each in tuned.candidates if each in notable]
    lines: list[tuple[object, ...]] = []
    if logged.median_ms is not None:
        lines.append((plain("logged", "bold"), *_as_logged(tuned, logged.median_ms), "", "", ""))
    if not (tuned.gap and tuned.gap.change):
        lines.append((plain("picked", "bold"), *_measured(tuned.picked), "", ""))
    yield table(_HEADERS, lines + [_candidate(each, each is tuned.best) for each in shown])
    if hidden := len(tuned.candidates) - len(shown):
        yield plain(f"and {hidden} more; --all or --json shows them", "dim")
    elif not (tuned.candidates or tuned.dropped):
        yield plain("The engine offers no other way to run it.", "dim")
    for reason, count in Counter(each.reason for each in tuned.dropped).items():
        first_dropped = next(each for each in tuned.dropped if each.reason == reason)
        name = ", ".join(filter(None, [first_dropped.impl, first_dropped.change]))
        more = f" and {count - 1} more" if count > 1 else ""
        yield plain(f"Dropped {name}{more}: {reason}", "dim" if "budget" in reason else "red")


def _as_logged(tuned: Tuned, kernel_ms: float) -> tuple[object, ...]:
    ms = tuned.steady_ms / tuned.logged.calls
    reorders = "-" if math.isclose(ms, kernel_ms) else duration(ms - kernel_ms)
    return tuned.logged.impl, duration(ms), reorders


def _gap(tuned: Tuned, gap: Gap) -> str:
    differs = f" What differs: {'; '.join(gap.differs)}." if gap.differs else ""
    if tuned.logged.is_mkl:
        fastest = tuned.best or min((tuned.picked, *tuned.candidates), key=lambda each: each.ms)
        there, here = (rate(tuned.gflops(ms)) for ms in (tuned.logged.median_ms, fastest.ms))
        alone = " on one thread" if tuned.logged.threads == fastest.threads == 1 else ""
        return f"MKL ran this at {there} GFLOP/s{alone}; oneDNN does {here}.{differs}"
    said = f"The pick is {_factor(gap.factor)} as fast here as the logged call.{differs}"
    return said if gap.change else f"{said} Savings use the time here."


def _factor(factor: float) -> str:
    return f"{factor:,.0f}×" if factor >= 100 else f"{factor:.3g}×"


def _measured(timing: Timing) -> tuple[object, ...]:
    reorders = duration(timing.reorder_ms) if timing.reorders else "-"
    return timing.impl, duration(timing.ms), reorders, percent(timing.spread)


def _candidate(each: Candidate, is_best: bool) -> tuple[object, ...]:
    style = "bold green" if is_best else "green" if each.verdict == "faster" else "dim"
    unclear = "noise" if len(each.times_ms) > 2 else "unclear"
    price = f" (needs {TRADEOFFS[each.tradeoff]})" if each.tradeoff in ("cpu", "problem") else ""
    return (
        plain(each.label + price, style),
        *_measured(each),
        plain(unclear if each.verdict == "noise" else _factor(each.speedup), style),
        plain(duration(each.saving_ms) if each.saving_ms else "", style),
    )


def _how_to_get_it(result: Tuning) -> Iterator[str]:
    saved = result.step_saving_ms
    for step in result.steps:
        if saved[step.name]:
            after = duration(step.median_ms - saved[step.name])
            share = percent(saved[step.name] / step.median_ms)
            yield f"A step of {step.name}: {duration(step.median_ms)} → {after}, {share} less."
    for change in result.changes:
        if change.how:
            command = f"{change.how} -- python YOUR_PROGRAM.py"
            yield f"To get the {duration(change.saving_ms)} of MKL's calls in PyTorch: {command}"
    gaps = (each.gap for each in result.problems if each.best and not each.logged.is_mkl)
    yield from dict.fromkeys(f"To get it: {gap.change}." for gap in gaps if gap and gap.change)


def _conclusions(result: Tuning) -> Iterator[str]:
    changes = result.changes
    if result.saving_ms:
        share = percent(result.share(result.saving_ms))
        yield (
            f"Projected saving: {duration(result.saving_ms)}, {share} of the log's "
            f"{duration(result.total_ms)}, at the same precision and thread count."
        )
        yield from _how_to_get_it(result)
    elif any(each.best for each in result.problems):
        yield "There are faster ways, but no logged time to project a saving on."
    priced = next((each for each in changes if each.tradeoff), None)
    if priced and priced.saving_ms > _MUCH_MORE * result.saving_ms:
        yield (
            f"At the price of {TRADEOFFS[priced.tradeoff or '']}, {duration(priced.saving_ms)} "
            f"({percent(result.share(priced.saving_ms))}) can be saved: {priced.change}."
        )
    if conditional := result.conditional:
        ids = ", ".join(f"#{each.logged.sig}" for each in conditional)
        sure = result.unconditional_saving_ms
        yield (
            f"Packing or transposing once needs the second matrix of {ids} to be constant, as a "
            "layer's weights are. A log cannot show that: if it is data, as in attention, "
            + (f"the saving is {duration(sure)}." if sure else "no saving is projected.")
        )
    repeated = [each for each in result.problems if each.logged.calls > 1 or not changes]
    if gaps := [each.gap for each in repeated if each.gap and not each.gap.change]:
        differs = "; ".join(dict.fromkeys(what for gap in gaps for what in gap.differs))
        yield (
            f"The same work is up to {_factor(max(gap.factor for gap in gaps))} as fast here as in"
            f" the log, on {counted(len(gaps), 'problem')}. What differs: {differs}."
        )
    if disturbed := sum(each.is_disturbed for each in result.problems):
        yield f"The machine was too busy to judge {counted(disturbed, 'problem')}: tune again."


def _verdict(result: Tuning) -> Text:
    nothing = "No win beyond the noise." if result.problems else "Nothing was tuned."
    verdict = "\n".join(_conclusions(result)) or nothing
    improved = sum(each.best is not None for each in result.problems)
    covered = f"{result.left_out:,} left out"
    if result.total_ms:
        share = result.share(sum(each.steady_ms for each in result.problems))
        covered = f"{percent(share)} of the log"
    ending = "cancelled" if result.cancelled else f"budget {result.budget_s:g} s"
    detail = (
        f"\n{counted(len(result.problems), 'problem')} ({covered}) tuned in "
        f"{result.spent_s:.1f} s, {ending}; {improved} improved."
    )
    return plain(f"\n{verdict}", "bold").append(detail, "not bold")
