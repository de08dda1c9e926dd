"""The report of `optimize`, at several widths and as HTML."""

from dataclasses import replace
from types import SimpleNamespace

from rich.console import Console

from dnntool.lab.optimize.result import Optimization, Trial
from dnntool.report import render
from dnntool.report.html.markup import to_html

NOTE = "for shape 16x16x48x48 only; other shapes run as before"
CODE = "def optimize(model):\n    return model if 1 < 2 else None\n"
TIMES = {"times_ms": (1.0,) * 5, "baseline_times_ms": (3.0,) * 5, "error": 1.4e-7, "setup_s": 0.2}
WINNER = Trial("channels-last + graph-fusion", "faster", NOTE, code=CODE, **TIMES)
FACTS = SimpleNamespace(shapes="4x8", threads=1, torch_version="2.13", kind="inference")
COMPARED = {"real_inputs": 1, "derived_inputs": 3, "shapes": 2}
RESULT = Optimization(
    "Net", FACTS, (3.0,), (WINNER,), WINNER, None, COMPARED, None, (), 120, 20, False
)


def lines(result, width):
    console = Console(width=width)
    with console.capture() as captured:
        console.print(render(result))
    return captured.get().splitlines()


def test_notes_go_below_a_table_that_has_no_room_for_them():
    narrow, wide = (
        next(line for line in lines(RESULT, width) if " best " in line) for width in (90, 160)
    )
    assert narrow.startswith(WINNER.name) and "for shape" not in narrow
    assert f"{WINNER.name}: {NOTE}" in lines(RESULT, 90)
    assert NOTE in wide


def test_no_win_among_unsteady_times_is_no_all_clear():
    for times, is_doubted in [((1.0, 1.0, 2.0, 9.0, 9.0), True), ((3.0,) * 5, False)]:
        trial = replace(WINNER, status="noise", times_ms=times)
        text = " ".join(lines(replace(RESULT, trials=(trial,), best=None), 200))
        assert "Nothing that was tried" in text and ("hide a gain" in text) == is_doubted


def test_a_page_has_the_lines_in_a_block_of_their_own():
    escaped = CODE.rstrip().replace("<", "&lt;")
    assert f'<pre class="code">{escaped}</pre>' in to_html(render(RESULT))
