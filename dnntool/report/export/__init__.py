"""Exports a trace, or a diff of two, in the formats of other tools."""

from __future__ import annotations

from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from dnntool.analysis.timeline import thinning
from dnntool.errors import DnntoolError
from dnntool.report.output import PathLike, atomic_file
from dnntool.report.style import counted
from dnntool.trace import Trace

if TYPE_CHECKING:
    from dnntool.analysis.diff import Diff
    from dnntool.analysis.roofline import Peaks

FORMATS = {
    "benchdnn": ".sh",
    "perfetto": ".json",
    "html": ".html",
    "parquet": ".parquet",
    "csv": ".csv",
}
DIFF_FORMATS = ("html", "parquet", "csv")
_REASONS_SHOWN = 5


@dataclass(frozen=True, repr=False)
class Exported:
    path: Path | None
    notes: tuple[str, ...]  # what was left out or assumed
    data: bytes | None = None  # if no path was given

    @property
    def text(self) -> str:
        return (self.path.read_bytes() if self.path else self.data or b"").decode()

    def __repr__(self) -> str:
        place = f"to {self.path}" if self.path else f"{len(self.data or b''):,} bytes in .data"
        return "\n".join([f"<Exported {place}>", *self.notes])


def format_of(path: PathLike) -> str:
    for name, suffix in FORMATS.items():
        if Path(path).suffix.lower() == suffix:
            return name
    raise DnntoolError(f"choose a format with --to: {', '.join(FORMATS)}")


def export(
    subject: Trace | Diff,
    to: str,
    path: PathLike | None = None,
    *,
    force: bool = False,
    peaks: Peaks | None = None,
    benchdnn: str = "benchdnn",
    probe: bool = True,
) -> Exported:
    """Writes a file, whole or not at all. With no `path`, the result holds the bytes."""
    if path is None:
        buffer = BytesIO()
        notes = write(subject, to, buffer, peaks=peaks, benchdnn=benchdnn, probe=probe)
        return Exported(None, notes, buffer.getvalue())
    with atomic_file(path, force=force) as file:
        notes = write(subject, to, file, peaks=peaks, benchdnn=benchdnn, probe=probe)
        return Exported(Path(path), notes)


def write(
    subject: Trace | Diff,
    to: str,
    stream: BinaryIO,
    *,
    peaks: Peaks | None,
    benchdnn: str,
    probe: bool = True,
) -> tuple[str, ...]:
    """Writes to `stream` and returns notes for the user. It imports only the format in use."""
    formats = FORMATS if isinstance(subject, Trace) else DIFF_FORMATS
    if to not in formats:
        what = "trace" if isinstance(subject, Trace) else "diff"
        raise DnntoolError(f"a {what} exports as {', '.join(formats)}, not as {to!r}")
    if to == "html":
        from dnntool.report.html import pages

        if isinstance(subject, Trace):
            page = pages.trace_page(subject, peaks, probe=probe)
        else:
            page = pages.diff_page(subject)
        stream.write(page.encode(errors="replace"))
        return ()
    if to in ("parquet", "csv"):
        from dnntool.report.export import tabular

        if isinstance(subject, Trace):
            return tabular.write_events(subject, to, stream) + _thinned(subject)
        tabular.write_frame(subject.changes, to, stream)
        return ()
    assert isinstance(subject, Trace)
    if to == "perfetto":
        from dnntool.report.export.perfetto import write_perfetto

        return write_perfetto(subject, stream) + _thinned(subject)
    return _write_benchdnn(subject, stream, benchdnn)


def _thinned(trace: Trace) -> tuple[str, ...]:
    return (f"the log has {note}",) if (note := thinning(trace)) else ()


def _write_benchdnn(trace: Trace, stream: BinaryIO, program: str) -> tuple[str, ...]:
    from dnntool.report.benchdnn import reproducers, script

    rows = reproducers(trace)
    if rows.is_empty():
        raise DnntoolError("no primitive is in this log, or none passes the filters")
    for chunk in script(rows, program):
        stream.write(chunk.encode())
    reasons = rows.filter(rows["arguments"].is_null())["note"].value_counts(sort=True)
    notes = [f"no reproducer for {counted(n, 'problem')}: {why}" for why, n in reasons.rows()]
    if len(notes) > _REASONS_SHOWN:
        notes[_REASONS_SHOWN:] = ["the script's comments give the other reasons"]
    return tuple(notes)
