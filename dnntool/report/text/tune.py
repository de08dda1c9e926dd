"""Each tuned problem with its candidates, then what they would save on the whole log."""

from collections import Counter
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.lab.tune.result import Candidate, Timing, Tuned, Tuning
from dnntool.report.style import counted, duration, heading, percent, plain, table

_HEADERS = ("change", "implementation", ">time", ">reorders", ">spread", ">speed-up", ">saves")
_TRADEOFFS = {"precision": "lower precision", "threads": "another thread count"}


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
        yield heading("Each change on its own, wherever it wins")
        yield table(
            ("change", ">problems", ">saves", ">of the log", "at the price of"),
            (
                (
                    each.change,
                    each.problems,
                    duration(each.saving_ms),
                    percent(result.share(each.saving_ms)),
                    _TRADEOFFS.get(each.tradeoff or "", ""),
                )
                for each in changes
            ),
        )
    yield _verdict(result)


def _problem(result: Tuning, tuned: Tuned, rows: int | None) -> Iterator[RenderableType]:
    logged = tuned.logged
    kind = logged.kind if logged.problem.is_forward else f"{logged.kind} {logged.problem.prop}"
    title = heading(f"#{logged.sig} {kind} {logged.shape}")
    cost = f"{duration(tuned.steady_ms)}, {percent(result.share(tuned.steady_ms))} of the log"
    yield title.append(f"  {counted(logged.calls, 'call')}, {cost}", "not bold dim")
    yield from (plain(f"Note: {note}.", "yellow") for note in tuned.notes)
    unchanged = next((each for each in tuned.wins if not each.change), None)
    notable = (*tuned.candidates[:rows], tuned.best, unchanged)
    shown = [each for each in tuned.candidates if each in notable]
    lines = [(plain("picked", "bold"), *_measured(tuned.picked), "", "")]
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


def _measured(timing: Timing) -> tuple[object, ...]:
    reorders = duration(timing.reorder_ms) if timing.reorders else "-"
    return timing.impl, duration(timing.ms), reorders, percent(timing.spread)


def _candidate(each: Candidate, is_best: bool) -> tuple[object, ...]:
    style = "bold green" if is_best else "green" if each.verdict == "faster" else "dim"
    factor = f"{each.speedup:,.0f}×" if each.speedup >= 100 else f"{each.speedup:.3g}×"
    unclear = "noise" if len(each.times_ms) > 2 else "unclear"
    return (
        plain(each.label, style),
        *_measured(each),
        plain(unclear if each.verdict == "noise" else factor, style),
        plain(duration(each.saving_ms) if each.verdict == "faster" else "", style),
    )


def _verdict(result: Tuning) -> Text:
    improved = sum(each.best is not None for each in result.problems)
    if improved:
        share = (
            f"{percent(result.share(result.saving_ms))} of the log's {duration(result.total_ms)}"
        )
        verdict = f"Projected saving: {duration(result.saving_ms)}, {share}"
        verdict += ", at the same precision and thread count."
    elif result.changes:
        verdict = "No win beyond the noise at the same precision and thread count."
    else:
        verdict = "No win beyond the noise." if result.problems else "Nothing was tuned."
    covered = percent(result.share(sum(each.steady_ms for each in result.problems)))
    ending = "cancelled" if result.cancelled else f"budget {result.budget_s:g} s"
    detail = (
        f"\n{counted(len(result.problems), 'problem')} ({covered} of the log) tuned in "
        f"{result.spent_s:.1f} s, {ending}; {improved} improved."
    )
    return plain(f"\n{verdict}", "bold").append(detail, "not bold")
