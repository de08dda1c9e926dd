"""Asks a real library about the decisions on the screen, in the background."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rich.console import Group, RenderableType
from rich.text import Text
from textual.widget import Widget

from dnntool.analysis.dispatch import Dispatch
from dnntool.report.style import plain
from dnntool.report.text.dispatch_tree import render_tree
from dnntool.trace import Trace
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.session import Session


class Proofs:
    """Keeps each answer by the id of its decision, so that a live log asks only once."""

    def __init__(self, owner: Widget, session: Session, answered: Callable[[], object]) -> None:
        self._session, self._answered = session, answered
        self._worker = BackgroundWorker(owner)
        self._answers: dict[int, Dispatch] = {}

    def ask(self, trace: Trace, decisions: Callable[[], Dispatch], ids: Sequence[int]) -> None:
        """Probes those of `ids` that are new. `decisions` is called in a thread."""
        new = [id for id in ids if id not in self._answers]
        if not (new and self._session.probes):
            return

        def probe() -> None:
            from dnntool.lab.probe import probed

            for id in new:
                if id not in self._answers:
                    lib = self._session.jobs.engine.lib
                    self._answers[id] = probed(trace, decisions().only(id), lib=lib)

        self._worker.run(probe, lambda _: self._answered())

    def tree(self, dispatch: Dispatch, id: int, fold_routine: bool) -> RenderableType:
        """Renders a decision with what is known of it so far."""
        notes: list[Text] = []
        if answer := self._answers.get(id):
            dispatch = dispatch.only(id).with_probes(answer.probes, answer.notes)
            notes = [plain(note, "dim") for note in answer.notes]
        return Group(render_tree(dispatch.decision(id), fold_routine=fold_routine), *notes)
