"""Saves what a view shows, in the format that the file's suffix names."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import polars as pl
from textual.widget import Widget

from dnntool.errors import DnntoolError
from dnntool.report.export.spreadsheet import safe_for_csv
from dnntool.report.output import atomic_file, write_text
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.scene import Scene
from dnntool_tui.widgets.dialogs import Choice, Prompt

_ABOUT = """\
.csv  .json  .parquet   this table, as filtered and sorted
.svg                    a picture of the screen
.html                   a report of the selected calls
.perfetto               their timeline, for ui.perfetto.dev
.benchdnn               their reproducers"""
_CALL_SUFFIXES = (".html", ".perfetto", ".benchdnn")
_TABLE_SUFFIXES = (".csv", ".json", ".parquet")
_KEEP, _REPLACE = "Keep it", "Replace it"


def save_as(owner: Widget, prompt: Prompt, write: Callable[[str, bool], str]) -> None:
    """Asks for a name, and before replacing a file. `write(path, force)` returns its message."""

    def save(path: str, force: bool) -> None:
        BackgroundWorker(owner).run(lambda: write(path, force), partial(owner.notify, markup=False))

    def on_name(name: str | None) -> None:
        if not name:
            return
        path = os.path.expanduser(name)
        if os.path.isfile(path):
            owner.app.push_screen(
                Choice(f"{name} exists", [_KEEP, _REPLACE]),
                lambda answer: save(path, force=True) if answer == _REPLACE else None,
            )
        else:
            save(path, force=False)

    owner.app.push_screen(prompt, on_name)


class Export:
    def __init__(
        self, view: Widget, rows: Callable[[], pl.DataFrame], scene: Scene, *, probe: bool
    ) -> None:
        self._probe = probe
        self._view, self._rows, self._scene = view, rows, scene
        self._picture = view.app.export_screenshot(simplify=True)  # before a dialog covers it

    def ask(self) -> None:
        save_as(self._view, Prompt("Export to", _ABOUT, f"{self._view.id}.csv"), self._write)

    def _write(self, path: str, force: bool) -> str:
        suffix = Path(path).suffix.lower()
        notes: tuple[str, ...] = ()
        if suffix == ".svg":
            write_text(path, self._picture, force=force)
        elif suffix in _CALL_SUFFIXES:
            from dnntool.report.export import export

            notes = export(
                self._scene.narrowed, suffix[1:], path, force=force, probe=self._probe
            ).notes
        elif suffix in _TABLE_SUFFIXES:
            rows = self._rows().drop("group", "index", "described", strict=False)
            if suffix == ".csv":
                rows = safe_for_csv(rows)
            with atomic_file(path, force=force) as file:
                getattr(rows, f"write_{suffix[1:]}")(file)
        else:
            known = ", ".join([*_TABLE_SUFFIXES, ".svg", *_CALL_SUFFIXES])
            raise DnntoolError(f"Nothing was saved: the name must end in one of {known}")
        return "\n".join([f"Saved {path}", *notes[:3]])
