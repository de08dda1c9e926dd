"""The line in which the filter is typed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input


class FilterBox(Input):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "cancel"),
        Binding("down", "step(1)"),
        Binding("up", "step(-1)"),
    ]

    @dataclass
    class Stepped(Message):
        step: int

    def __init__(self) -> None:
        hint = "words, -without, /regex/, kind=conv, dtype=bf16, ms>2, #id"
        super().__init__(placeholder=hint, compact=True, select_on_focus=False)
        self.cursor_blink = False
        self._before = ""

    def begin(self, query: str) -> None:
        self._before = query
        with self.prevent(Input.Changed):
            self.value = query
        self.cursor_position = len(query)

    async def action_cancel(self) -> None:
        self.value = self._before
        await self.action_submit()

    def action_step(self, step: int) -> None:
        self.post_message(self.Stepped(step))
