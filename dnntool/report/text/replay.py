"""Replayed times beside the logged ones, and what did not run."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from dnntool.analysis.problems import LoggedProblem, Skipped
from dnntool.lab.replay import Replay, Replayed
from dnntool.lab.replay.compare import Compared, Comparison, OnBuild
from dnntool.model.impl import ASKED
from dnntool.report.style import counted, duration, heading, percent, plain, table

_HEADERS = (
    ">id",
    "kind",
    "type",
    "problem",
    "implementation",
    ">calls",
    ">logged",
    ">replayed",
    ">spread",
)
_NOTABLE_RATIO = 1.25
_IDS_SHOWN = 12
_DATA = ("src", "src0", "dst", "diff_src", "diff_dst")


def render(result: Replay | Comparison, rows: int | None = 30) -> RenderableType:
    if isinstance(result, Comparison):
        return Group(*_comparison(result, rows))
    return Group(*_parts(result, rows))


def _parts(result: Replay, rows: int | None) -> Iterator[RenderableType]:
    yield plain(f"{result.device}, {counted(result.threads, 'thread')}", "bold")
    yield from (plain(note, "yellow") for note in result.notes)
    yield from _busy(sum(each.is_disturbed for each in result.replayed))
    shown = result.replayed[:rows]
    if shown:
        yield heading("Median time of a call, costliest problems first")
        yield table((*_HEADERS, ">ratio"), map(_row, shown))
    if hidden := len(result.replayed) - len(shown):
        yield plain(f"and {hidden:,} cheaper; --all or --json shows them", "dim")
    yield from _caveats(result, Counter(note for each in result.replayed for note in each.notes))
    yield _verdict(result)


def _comparison(result: Comparison, rows: int | None) -> Iterator[RenderableType]:
    for nth, device in enumerate(result.devices, 1):
        yield plain(f"Build {nth}: {device}, {counted(result.threads, 'thread')}", "bold")
    yield from (plain(note, "yellow") for note in result.notes)
    yield from _busy(sum(each.is_disturbed for each in result.compared))
    differing_first = sorted(
        result.compared, key=lambda each: all(on.verdict == "noise" for on in each.builds)
    )
    if shown := differing_first[:rows]:
        others = range(2, len(result.devices) + 1)
        headers = [header for nth in others for header in (f">build {nth}", ">speed-up")]
        yield heading("Median time of a call: problems that differ, then the rest, costliest first")
        yield table((*_HEADERS[:6], ">build 1", *headers), map(_compared_row, shown))
    if hidden := len(result.compared) - len(shown):
        yield plain(f"and {hidden:,} more; --all or --json shows them", "dim")
    notes = (dict.fromkeys(n for on in each.builds for n in on.notes) for each in result.compared)
    yield from _caveats(result, Counter(note for each in notes for note in each))
    yield _counts(result, f"{len(result.compared):,} compared")
    for nth in range(1, len(result.devices) if result.compared else 0):
        faster, slower, alike = (result.count(nth, v) for v in ("faster", "slower", "noise"))
        yield plain(
            f"Build {nth + 1} is faster on {faster:,}, slower on {slower:,} and within the noise on"
            f" {alike:,}. The calls take {duration(result.total_ms(nth))} on it and"
            f" {duration(result.total_ms(0))} on build 1."
        )


def _compared_row(each: Compared) -> tuple[object, ...]:
    first, *others = each.builds
    impls = " → ".join(dict.fromkeys(on.impl for on in each.builds))
    cells = [cell for on in others for cell in (duration(on.ms), _speedup(on))]
    return *_named(each.logged), impls, f"{each.logged.calls:,}", duration(first.ms), *cells


def _speedup(on: OnBuild) -> Text:
    if on.verdict == "noise":
        return plain("noise", "dim")
    return plain(_times(on.speedup), "green" if on.verdict == "faster" else "red")


def _busy(disturbed: int) -> Iterator[Text]:
    if disturbed:
        busy = f"The machine was busy during {counted(disturbed, 'problem')}"
        yield plain(f"{busy}, whose times may be far too long.", "yellow")


def _caveats(result: Replay | Comparison, changes: Counter[str]) -> Iterator[RenderableType]:
    if changes:
        yield heading("Not exactly as logged")
        yield from (plain(f"{counted(n, 'problem')}: {note}") for note, n in changes.most_common())
    for title, listed in ("Skipped", result.skipped), ("Failed", result.failed):
        if listed:
            yield heading(title)
            yield table((">problems", ">logged", "reason", "ids"), _by_reason(listed))


def _named(logged: LoggedProblem) -> tuple[object, ...]:
    prop = logged.problem.prop.replace("backward", "bwd")
    types = [arg.desc.dtype for name, arg in logged.problem.arguments.items() if name in _DATA]
    return (
        logged.sig,
        logged.kind if logged.problem.is_forward else f"{logged.kind} {prop}",
        "→".join(dict.fromkeys(types[:1] + types[-1:])),
        logged.shape,
    )


def _row(each: Replayed) -> tuple[object, ...]:
    logged, impl = each.logged, plain(each.impl)
    if logged.impl not in ("", ASKED, each.impl):
        impl.append_text(plain(f" (log: {logged.impl})", "dim"))
    return (
        *_named(logged),
        impl,
        f"{logged.calls:,}",
        duration(logged.median_ms),
        duration(each.ms),
        percent(each.spread),
        _ratio(each.ratio),
    )


def _ratio(ratio: float | None) -> Text:
    if not ratio:
        return plain("-")
    colour = "red" if ratio > _NOTABLE_RATIO else "green" if ratio < 1 / _NOTABLE_RATIO else ""
    return plain(_times(ratio), colour)


def _times(ratio: float) -> str:
    return f"1/{1 / ratio:,.0f}" if 0 < ratio < 0.1 else f"{ratio:,.2f}×"


def _by_reason(listed: Iterable[Skipped]) -> Iterator[tuple[object, ...]]:
    groups: dict[str, list[Skipped]] = {}
    for each in listed:
        groups.setdefault(each.reason, []).append(each)
    for reason, group in groups.items():
        ids = " ".join(str(each.logged.sig) for each in group[:_IDS_SHOWN])
        if len(group) > _IDS_SHOWN:
            ids += " …"
        first = group[0].logged
        yield (
            len(group),
            duration(sum(each.logged.total_ms for each in group)),
            reason,
            f"{ids}: {first.kind} {first.shape}" if len(group) == 1 else ids,
        )


def _counts(result: Replay | Comparison, timed: str) -> Text:
    counts = [
        timed,
        f"{len(result.skipped):,} skipped",
        f"{len(result.failed):,} failed",
    ]
    if result.left_out:
        counts.append(f"{result.left_out:,} {'cancelled' if result.cancelled else 'left out'}")
    return plain(f"\n{', '.join(counts)}.", "bold red" if result.failed else "bold")


def _verdict(result: Replay) -> Text:
    verdict = _counts(result, f"{len(result.replayed):,} replayed")
    logged, here = result.totals_ms
    if logged:
        verdict.append(
            f" At their medians the replayed calls take {duration(here)} here"
            f" and {duration(logged)} in the log ({_times(here / logged)}).",
            "not bold",
        )
    return verdict
