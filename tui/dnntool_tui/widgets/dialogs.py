"""Dialogs that open over the current view. Esc closes one with the answer None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, TypeVar

from rich.console import RenderableType
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input, OptionList, Static

from dnntool.report.style import plain, visible
from dnntool_tui.widgets.pane import Pane

T = TypeVar("T")


class Options(OptionList):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("j", "cursor_down"), Binding("k", "cursor_up")]


class Dialog(ModalScreen[T | None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,q", "dismiss(None)")]

    def __init__(self, title: str, keys: str, *parts: Widget) -> None:
        super().__init__()
        self._box = Vertical(*parts, classes="dialog")
        self.set_labels(title, keys)

    def set_labels(self, title: str, keys: str) -> None:
        self._box.border_title, self._box.border_subtitle = Content(visible(title)), keys

    def compose(self) -> ComposeResult:
        yield self._box

    def on_click(self, event: events.Click) -> None:
        if event.screen_offset not in self._box.region:
            self.answer(None)

    def answer(self, value: T | None) -> None:
        if self.is_active:  # a double click answers twice
            self.dismiss(value)


class Choice(Dialog[str]):
    def __init__(self, title: str, options: Sequence[str], current: str = "") -> None:
        self._options = options
        choices = Options(*options, markup=False, compact=True)
        choices.highlighted = options.index(current) if current in options else 0
        super().__init__(title, "Enter chooses", choices)

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.answer(self._options[event.option_index])


class MultipleChoice(Dialog[list[str]]):
    """A list in which Space ticks options. With none ticked, Enter takes the highlighted one."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick")]

    def __init__(self, title: str, options: dict[str, str]) -> None:
        self._options = options
        self._ticked: list[str] = []
        self._list = Options(*map(self._prompt, options), compact=True)
        super().__init__(title, "Space ticks several, Enter applies", self._list)

    def _prompt(self, name: str) -> Content:
        box = "[x]" if name in self._ticked else "[ ]"
        return Content(f"{box} {name:9}{self._options[name]}")

    def action_tick(self) -> None:
        at = self._list.highlighted or 0
        name = list(self._options)[at]
        if name in self._ticked:
            self._ticked.remove(name)
        else:
            self._ticked.append(name)
        self._list.replace_option_prompt_at_index(at, self._prompt(name))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.answer(self._ticked or [list(self._options)[event.option_index]])


class Prompt(Dialog[str]):
    def __init__(
        self,
        title: str,
        about: str,
        value: str = "",
        example: str = "",
        keys: str = "Enter accepts",
    ) -> None:
        parts = Static(plain(about)), Input(value, example, compact=True)
        super().__init__(title, f"{keys} · Esc cancels", *parts)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.answer(event.value.strip() or None)


class TextDialog(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("question_mark", "dismiss(None)")]

    def __init__(self, title: str, content: RenderableType) -> None:
        self._text, self._pane = content, Pane()
        super().__init__(title, "Esc closes", self._pane)

    def on_mount(self) -> None:
        self._pane.show(self._text)
