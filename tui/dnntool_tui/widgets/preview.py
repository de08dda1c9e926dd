"""The small timeline at the bottom of the Overview."""

from __future__ import annotations

from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.strip import Strip

from dnntool.analysis.timeline import is_timed
from dnntool_tui.background import BackgroundWorker
from dnntool_tui.navigation import Jump
from dnntool_tui.scene import Scene
from dnntool_tui.widgets.pane import Pane
from dnntool_tui.widgets.timeline_picture import SAMPLED_STEPS, draw
from dnntool_tui.widgets.title import set_title


class Preview(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "open", "open"),
        Binding("up,k", "app.focus_previous", show=False),
    ]

    def __init__(self) -> None:
        super().__init__(id="preview")
        self._scene: Scene | None = None
        self._worker = BackgroundWorker(self, lambda _: self._paint([]))  # the view shows the error

    def present(self, scene: Scene) -> None:
        self._scene = scene
        title = "Over time" if is_timed(scene.whole) else "Calls, laid end to end"
        set_title(self, f"{title} · {SAMPLED_STEPS}" if scene.whole.steps.height else title)
        self._draw()

    def _draw(self) -> None:
        scene, size = self._scene, self.room
        if not (scene and self.display and size.area):
            return

        def compute() -> list[Strip]:
            timeline = scene.timeline
            if timeline.is_empty:
                return []
            return draw(scene, scene.span or (0, timeline.end), 0, size).lines

        self._worker.run(compute, self._paint)

    def _paint(self, lines: list[Strip]) -> None:
        self._lines = lines
        self.refresh()

    def on_click(self) -> None:
        self.action_open()

    def action_open(self) -> None:
        if self._scene:
            self.post_message(Jump("timeline", self._scene.selection))
