"""Converts Rich renderables to HTML, so that each result needs only one layout."""

from functools import cache
from importlib.resources import files
from io import StringIO

from markupsafe import Markup, escape
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

from dnntool.report.style import Code

_WIDTH = 130
_COLOURS = ("red", "green", "yellow", "blue", "magenta", "cyan")


@cache
def stylesheet(name: str) -> Markup:
    return Markup(files(__package__).joinpath(f"{name}.css").read_text("utf-8"))


def _console() -> Console:
    return Console(
        file=StringIO(), width=_WIDTH, force_jupyter=False, color_system=None,
        markup=False, emoji=False, highlight=False,
    )  # fmt: skip


def to_text(renderable: RenderableType) -> str:
    console = _console()
    with console.capture() as captured:
        console.print(renderable)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def to_html(renderable: RenderableType) -> Markup:
    """Returns HTML with all text escaped. The page must include the stylesheet `results`."""
    return Markup('<div class="dnntool">{}</div>').format(_block(renderable, _console()))


def _block(item: RenderableType, console: Console) -> Markup:
    if isinstance(item, Code):
        return Markup('<pre class="code">{}</pre>').format(item.plain)
    if isinstance(item, str | Text):
        return Markup('<div class="line">{}</div>').format(_inline(item, console))
    if isinstance(item, Table):
        return _table(item, console)
    if isinstance(item, Padding):
        return Markup('<div class="inset">{}</div>').format(_block(item.renderable, console))
    parts = item.renderables if isinstance(item, Group) else _parts_of(item, console)
    return Markup().join(_block(part, console) for part in parts)


def _parts_of(item: RenderableType, console: Console) -> list[RenderableType]:
    parts = list(item.__rich_console__(console, console.options))  # type: ignore[union-attr]
    if any(isinstance(part, Segment) for part in parts):
        return [Text(to_text(item))]
    return parts  # type: ignore[return-value]


def _inline(text: str | Text, console: Console) -> Markup:
    if isinstance(text, str):
        return escape(text)
    spans = []
    base = console.get_style(text.style, default="none")
    for words, own, _ in text.render(console):
        style = base + own
        colour = style.color.name.removeprefix("bright_") if style.color else ""
        classes = {"bold": style.bold, "dim": style.dim, colour: colour in _COLOURS}
        names = [name for name, applies in classes.items() if applies]
        template = Markup('<span class="{0}">{1}</span>' if names else "{1}")
        spans.append(template.format(" ".join(names), words))
    return Markup().join(spans)


def _table(table: Table, console: Console) -> Markup:
    kinds = [
        "number" if column.justify == "right" else "whole" if column.no_wrap else "words"
        for column in table.columns
    ]

    def row(tag: str, cells: tuple[RenderableType, ...]) -> Markup:
        template = Markup(f'<{tag} class="{{}}">{{}}</{tag}>')
        inner = (
            template.format(
                # Only long text may break, or a narrow page would split short words.
                "whole" if kind == "words" and isinstance(cell, Text) and len(cell) < 30 else kind,
                (_inline if isinstance(cell, str | Text) else _block)(cell, console),  # type: ignore[arg-type]
            )
            for kind, cell in zip(kinds, cells, strict=True)
        )
        return Markup("<tr>{}</tr>").format(Markup().join(inner))

    head = row("th", tuple(column.header for column in table.columns)) if table.show_header else ""
    body = (row("td", cells) for cells in zip(*(c.cells for c in table.columns), strict=True))
    template = Markup(
        '<div class="scroll"><table class="{}"><thead>{}</thead><tbody>{}</tbody></table></div>'
    )
    return template.format("rows" if table.show_header else "grid", head, Markup().join(body))
