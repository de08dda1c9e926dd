import random

import pytest

from dnntool.trace import read_text
from tests.trace.support import REORDER, SAMPLES, damaged_lines, exec_line

LINES = (SAMPLES / "resnet50_f32_nchw.log").read_text().splitlines()
CONVOLUTION, REAL_REORDER = (
    next(line for line in LINES if f",exec,cpu,{kind}," in line)
    for kind in ("convolution", "reorder")
)


@pytest.mark.parametrize("ms", ["-0.25", "-3", "-0,25", "-1e-05", "-0.25,tid:7"])
def test_a_negative_time_is_damage(ms):
    trace = read_text(exec_line(ms) + exec_line(ms[1:]))
    assert (trace.execs["line"].to_list(), damaged_lines(trace)) == ([2], [1])


@pytest.mark.parametrize("line", [CONVOLUTION, REAL_REORDER], ids=["convolution", "reorder"])
@pytest.mark.parametrize("other", ["loss,0.25", "epoch 3,12", "step,7,acc,0.5", "\nloss,0.25"])
def test_a_cut_line_that_runs_into_other_output_is_no_call(line, other):
    sizes = range(line.index(",cpu,") + 1, line.rindex(",") + (2 if "\n" in other else 5))
    trace = read_text("".join(f"{line[:size]}{other}\n" for size in sizes))
    assert (trace.events.height, len(damaged_lines(trace))) == (0, len(sizes))


@pytest.mark.parametrize("lines", [(CONVOLUTION, REAL_REORDER), (REAL_REORDER, CONVOLUTION)])
@pytest.mark.parametrize("between", ["", "\n"])
def test_spliced_halves_are_no_call(lines, between):
    first, second, rng = *lines, random.Random(0)
    places = [range(line.index("src:"), line.rindex(",", 0, line.rindex(","))) for line in lines]
    log = "".join(
        f"{first[: rng.choice(places[0])]}{between}{second[rng.choice(places[1]) :]}\n"
        for _ in range(500)
    )
    trace = read_text(log)
    assert (trace.events.height, len(damaged_lines(trace))) == (0, 500)


def test_any_new_field_is_kept_if_the_header_announces_one():
    template = next(line for line in LINES if "primitive,info,template" in line)
    line = exec_line(info=REORDER + ",main")
    assert damaged_lines(read_text(f"{template}\n{line}")) == [2]
    template = template.replace("exec_time", "thread,exec_time")
    assert read_text(f"{template}\n{line}").signatures["extra"].to_list() == ["main"]
