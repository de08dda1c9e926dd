"""Renders a roofline as a table."""

from rich.console import Group, RenderableType

from dnntool.analysis.roofline import ALL_TYPES, Peaks, Roofline
from dnntool.report.style import counted, duration, percent, plain, rate, table

NO_PEAKS = (
    "No roof is drawn, since a log does not tell its machine's peaks. Give --peak-gflops and "
    "--peak-gbps, or --measure-peaks on the machine that made the log."
)


def describe_peaks(peaks: Peaks | None) -> str:
    if peaks is None:
        return NO_PEAKS
    compute = (
        f"{rate(gflops)} GFLOP/s" + ("" if name == ALL_TYPES else f" in {name}")
        for name, gflops in peaks.by_type.items()
    )
    return f"Peaks ({peaks.origin}): {', '.join(compute)}, {rate(peaks.gbps)} GB/s"


def render(result: Roofline, limit: int = 20) -> RenderableType:
    headers = [">id", "kind", "problem", ">total", ">GFLOP/s", ">GB/s", ">FLOP/B"]
    headers += ["bound", ">of roof", ">to gain"] if result.peaks else []
    rows = [
        [
            *(row[name] for name in ("id", "kind", "problem")),
            duration(row["ms"]),
            *(rate(row[name]) for name in ("gflops", "gbps", "intensity")),
            row["bound"] or "-",
            percent(row["efficiency"]),
            duration(row["gain_ms"]),
        ][: len(headers)]
        for row in result.rows.with_columns(result.kinds).head(limit).iter_rows(named=True)
    ]
    notes = list(result.notes)
    if result.rows.height > limit:
        notes.insert(0, f"{counted(result.rows.height - limit, 'cheaper problem')} not shown.")
    return Group(
        plain(describe_peaks(result.peaks), "bold" if result.peaks else ""),
        table(headers, rows) if rows else plain("No timed call has a known size."),
        *(plain(note, "dim") for note in notes),
    )
