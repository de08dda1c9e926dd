"""Renders a run's steps: how long one takes, and which library and operator that time is in."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from dnntool.analysis.steps.overview import StepKind, Steps
from dnntool.analysis.steps.parts import NO_OPERATOR, place
from dnntool.report.style import counted, duration, heading, percent, plain, table

LIBRARY_NAMES = {
    "onednn": "oneDNN",
    "mkl": "MKL",
    "framework": "PyTorch's own kernels",
    "outside": "outside any operator",
}
LIBRARY_COLOURS = {"onednn": "blue", "mkl": "magenta", "framework": "yellow", "outside": "white"}
_BAR = 30
_SHOWN = 5
_NOTABLE_SHARE = 0.01
_NOTABLE_OUTSIDE = 0.1


def headline(kind: StepKind) -> str:
    """Returns, for example, `ResNet: 8 steps, 1 of them warm-up`."""
    text = f"{kind.name}: {counted(kind.count, 'step')}"
    if kind.processes > 1:
        text += f" in each of {kind.processes:,} processes"
    return f"{text}, {kind.warm_up:,} of them warm-up" if kind.warm_up else text


def library_rows(kind: StepKind) -> list[tuple[str, str, float]]:
    """Returns the key, name and share of each library that has any of the step."""
    names = LIBRARY_NAMES if kind.sampled else LIBRARY_NAMES | {"outside": "elsewhere"}
    return [(key, names[key], share) for key, share in kind.by_library.items() if share]


def basis(kind: StepKind) -> str:
    """Says what the shares of a step rest on."""
    if not kind.sampled:
        return "No operator was recorded in these steps, so only oneDNN's share is known."
    if kind.is_cold:
        return "Shares are of a warm-up step; a longer run gives warm ones."
    return f"Shares are from {counted(kind.sampled, 'sampled step')}.{_about_outside(kind)}"


def _about_outside(kind: StepKind) -> str:
    """Tells Python's overhead, which is spread thin, from a wait in one place."""
    if kind.by_library["outside"] < _NOTABLE_OUTSIDE or kind.calls_from_python < 1:
        return ""
    places, calls = kind.outside_by_module, kind.calls_from_python
    (module, most_ms), ms = places.row(0), float(places["ms"].sum())
    return (
        f" Python calls {counted(round(calls), 'operator')}, with {duration(ms / calls)} outside "
        f"for each; the largest part is {duration(most_ms)} {place(module)}."
    )


def logged_part(steps: Steps) -> str:
    """Says of which part of the run oneDNN's calls are in the log."""
    if steps.thinned_after_ms is None:
        return "over the whole run"
    return f"in the first {duration(steps.thinned_after_ms)} and the sampled steps after that"


def render_lines(steps: Steps, limit: int = _SHOWN) -> Iterator[RenderableType]:
    main = steps.main
    time = (f"{duration(main.median_ms):>9}", "bold")
    yield Text.assemble(f"{'Step':<8}", time, plain(f"  median of {headline(main)}"))
    for key, name, share in library_rows(main):
        bar = ("█" * round(share * _BAR) or "▏", LIBRARY_COLOURS[key])
        figures = f"{duration(share * main.median_ms):>17}  {percent(share):>6}  "
        yield Text.assemble(figures, f"{name:<22}", bar)
    used = (
        f"{duration(main.cpu_ms)} of CPU time and {counted(round(main.page_faults), 'page fault')}"
    )
    yield plain(f"A step takes {used}. {basis(main)}", "dim")
    if steps.unplaced_mkl_ms > _NOTABLE_SHARE * float(main.parts["sampled_ms"].sum()):
        unplaced = duration(steps.unplaced_mkl_ms)
        yield plain(f"{unplaced} of MKL's calls fit no operator, and count as PyTorch's.", "yellow")
    if main.sampled:
        yield heading("Costliest operators of a step")
        rows = main.operators.filter(main.operators["operator"] != NO_OPERATOR).head(limit)
        cells = (
            (name, LIBRARY_NAMES[library], duration(ms), percent(share))
            for name, library, ms, share in rows.rows()
        )
        yield table(["operator", "mostly in", ">own time", ">share"], cells)
    if others := steps.kinds[1:]:
        yield heading("Other kinds of step")
        yield table(["step", ">count", ">median", "time in"], map(_brief, others[:limit]))
        if more := len(others[limit:]) + steps.more_kinds:
            yield plain(f"{more:,} more: see `dnntool top --by step`", "dim")


def _brief(kind: StepKind) -> tuple[str, str, str, str]:
    largest = sorted(library_rows(kind), key=lambda row: -row[2])[:2]
    shares = ", ".join(f"{name} {percent(share)}" for _, name, share in largest)
    return kind.name, f"{kind.count:,}", duration(kind.median_ms), shares
