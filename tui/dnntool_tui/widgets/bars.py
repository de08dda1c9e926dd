"""The tab bar and status bar at the top of the screen, and the key bar at the bottom."""

from __future__ import annotations

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual import events
from textual.widget import Widget

from dnntool_tui.navigation import VIEWS

_DIGITS = "¹²³⁴⁵⁶⁷⁸⁹"
_ALWAYS = ("slash", "question_mark", "q")
_MOST_NEEDED = "x escape p o plus minus right_square_bracket space enter b B O s y r t c w tab e"


def _key_on_click(key: str) -> Style:
    return Style(meta={"key": key})


class Bar(Widget):
    """A one-line widget in which clicking the name of a key presses that key."""

    ALLOW_SELECT = False

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("key"):
            self.app.simulate_key(key)


class TabBar(Bar):
    current = ""

    def render(self) -> Text:
        pad = " " if self.size.width >= 100 else ""
        line = Text(no_wrap=True, overflow="crop")
        if self.size.width >= 112:
            line.append(" dnntool  ", "bold yellow")
        for number, name in enumerate(VIEWS):
            is_current = name == self.current
            title = name.title() if is_current or self.size.width >= 80 else name[:3].title()
            tab = Text.assemble(pad, (_DIGITS[number], "" if is_current else "blue"), title, " ")
            tab.stylize_before("bold reverse blue" if is_current else "")
            tab.stylize(_key_on_click(str(number + 1)))
            line += tab
        return line


class StatusBar(Bar):
    _parts: tuple[Text, Sequence[Text], Text] = (Text(), (), Text())

    def update(self, name: Text, chips: Sequence[Text], state: Text) -> None:
        if (name, chips, state) != self._parts:
            self._parts = (name, chips, state)
            self.refresh()

    def render(self) -> Text:
        name, chips, state = self._parts
        middle = Text().join(Text(" ") + chip for chip in chips)
        room = self.size.width - state.cell_len - 3
        name = name.copy()
        name.truncate(max(room - middle.cell_len, 12), overflow="ellipsis")
        left = Text.assemble(name, middle)
        left.truncate(max(room, 1), overflow="ellipsis", pad=True)
        return Text.assemble(" ", left, " ", state, no_wrap=True, overflow="crop")


class KeyBar(Bar):
    """Shows as many of the currently active keys as fit, the most useful first."""

    def on_mount(self) -> None:
        self.screen.bindings_updated_signal.subscribe(self, lambda _: self.refresh())

    def render(self) -> Text:
        hints: dict[str, tuple[str, Text]] = {}
        for key, (_, binding, _, _) in self.screen.active_bindings.items():
            if binding.show and binding.action not in hints:
                shown = self.app.get_key_display(binding)
                hint = Text.assemble(" ", (shown, "bold yellow"), f" {binding.description} ")
                hint.stylize(_key_on_click(key))
                hints[binding.action] = key, hint
        last = Text().join(hint for key, hint in hints.values() if key in _ALWAYS)
        line, room = Text(), self.size.width - last.cell_len
        rank = {key: place for place, key in enumerate(_MOST_NEEDED.split())}
        for key, hint in sorted(hints.values(), key=lambda each: rank.get(each[0], len(rank))):
            if key not in _ALWAYS:
                if line.cell_len + hint.cell_len > room:
                    break
                line += hint
        line.truncate(max(room, 0), pad=True)
        return Text.assemble(line, last, no_wrap=True, overflow="crop")
