"""The help that the `?` key opens."""

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from dnntool_tui.navigation import VIEWS

_SECTIONS = {
    "Move": {
        "↑ ↓  j k": "Row by row; also PgUp, PgDn, Home or g, End or G",
        "← →  h l": "To another pane of the view",
        "Tab  1-9": "To another view; Shift+Tab goes back",
        "Enter": "Open the row",
        "Esc": "Back; then clear the filter; then the time range",
        "z": "Enlarge the detail pane",
    },
    "Select": {
        "/": "Filter all views as you type",
        "w": "Warm-up on or off",
        "s  S  < >": "Sort by a column, reverse, next column; or click a header",
        "b  v": "Hotspots: group by any fields; executions or creations",
        "v": "Dispatch: PyTorch's operators or oneDNN's primitives",
        "Space  a": "Modules: open or fold the row; all within it",
    },
    "Filter": {
        "conv nchw": "All these words are in the line",
        "-ref": "This is not; - goes before any term",
        "/k[hw]3/": "A regular expression",
        "kind=conv,sum": "As with --kind; also impl, dtype, source, module",
        "family=jit": "Any other field is this, or starts with it if none is",
        "impl==jit:uni": "The field is exactly this; quotes hold spaces and commas",
        "#12  ms>2.5": "The id; the time of a call, also ms<",
    },
    "Act on a row": {
        "y": "Copy its benchdnn reproducer",
        "r  t  c": "Replay, tune or check it in the background; x cancels",
        "E": "Choose the engine for those",
        "D  L": "Why its kernel was chosen; its lines in the log",
        "O": "Findings: run optimize on your script, to measure the remedy",
        "e": "Export the view",
    },
    "Timeline": {
        "+  -  0": "Zoom in, out, to all; or the mouse wheel",
        "← →  [ ]": "Move the cursor; pan by half a screen",
        "Space  Enter": "Begin a range; select it, or all in sight; or drag",
    },
    "Diff": {"O  X  B": "Open another run; swap the two; operators or oneDNN's problems"},
    "Marks and words": {
        "●": "A sampled step: only these log operators and MKL's calls",
        "▓  ▒": "Timeline: much of that time is in reorders; in creating",
        "✓  ✗": "Dispatch: the kernel that was chosen; one that declined",
        "routine": "A rejection by a kernel for another CPU, type or shape",
        "fixable": "The rejections that a change of yours may end",
        "at stake": "The most that a remedy can save; optimize and tune measure it",
    },
    "Views": {str(n + 1): f"{name.title()}: {VIEWS[name]}" for n, name in enumerate(VIEWS)},
    "Other": {
        "p": "Pause or resume a live log",
        "o": "The output of a recorded program: large, hidden, small",
        "i": "Type to a recorded program, until Esc",
        "T": "Light or dark",
        "Ctrl+P  :": "The command palette",
        "Ctrl+L": "Draw the screen again",
        "q  Ctrl+C": "Quit; Ctrl+C goes to a recorded program while it runs",
    },
}


def help_text() -> RenderableType:
    table = Table.grid(Column(no_wrap=True), Column(), padding=(0, 2))
    for title, keys in _SECTIONS.items():
        if table.row_count:
            table.add_row()
        table.add_row(Text(title, "bold blue"))
        for key, about in keys.items():
            table.add_row(Text(f" {key}", "yellow"), Text(about))
    return Group(table)
