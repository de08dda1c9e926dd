"""Saving what a view shows. The file's suffix names the format."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

import polars as pl
from textual.widget import Widget

from dnntool.errors import DnntoolError
from dnntool.report.export.spreadsheet import inert
from dnntool.report.output import atomic_file, write_text
from dnntool_tui.background import Latest
from dnntool_tui.panels.dialogs import Choice, Prompt
from dnntool_tui.scene import Scene

_ABOUT = """\
.csv  .json  .parquet   this table, as filtered and sorted
.svg                    a picture of the screen
.html                   a report of the selected calls
.perfetto               their timeline, for ui.perfetto.dev
.benchdnn               their reproducers"""
_OF_CALLS = (".html", ".perfetto", ".benchdnn")
_OF_TABLE = (".csv", ".json", ".parquet")
_KEEP, _REPLACE = "Keep it", "Replace it"


class Export:
    def __init__(self, view: Widget, rows: Callable[[], pl.DataFrame], scene: Scene) -> None:
        self._view, self._scene = view, scene
        self._rows = rows
        self._picture = view.app.export_screenshot(simplify=True)  # before a dialog covers it

    def ask(self) -> None:
        self._view.app.push_screen(Prompt("Export to", _ABOUT, f"{self._view.id}.csv"), self._named)

    def _named(self, name: str | None) -> None:
        if not name:
            return
        path = os.path.expanduser(name)
        if os.path.isfile(path):
            self._view.app.push_screen(
                Choice(f"{name} exists", [_KEEP, _REPLACE]),
                lambda answer: self._save(path, force=True) if answer == _REPLACE else None,
            )
        else:
            self._save(path, force=False)

    def _save(self, path: str, force: bool) -> None:
        notify = self._view.notify
        saver = Latest(self._view, lambda why: notify(why, severity="error", markup=False))
        saver.run(lambda: self._write(path, force), lambda said: notify(said, markup=False))

    def _write(self, path: str, force: bool) -> str:
        suffix = Path(path).suffix.lower()
        notes: tuple[str, ...] = ()
        if suffix == ".svg":
            write_text(path, self._picture, force=force)
        elif suffix in _OF_CALLS:
            from dnntool.report.export import export

            notes = export(self._scene.narrowed, suffix[1:], path, force=force).notes
        elif suffix in _OF_TABLE:
            rows = self._rows().drop("group", "index", "described", strict=False)
            if suffix == ".csv":
                rows = inert(rows.with_columns(pl.col(pl.List(pl.String)).list.join(" ")))
            with atomic_file(path, force=force) as file:
                getattr(rows, f"write_{suffix[1:]}")(file)
        else:
            known = ", ".join([*_OF_TABLE, ".svg", *_OF_CALLS])
            raise DnntoolError(f"Nothing was saved: the name must end in one of {known}")
        return "\n".join([f"Saved {path}", *notes[:3]])
