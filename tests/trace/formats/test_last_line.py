import pytest

from dnntool.trace import read_logs, read_text
from tests.trace.support import damaged_lines, exec_line

EARLIER = exec_line("0.0219727") * 6


@pytest.mark.parametrize("time", ["1", "12", "12.", "0.0", "0.02", "1.2"])
def test_a_last_time_that_was_cut_is_damage(time, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.log").write_text(EARLIER + exec_line(time).rstrip())
    trace = read_logs([tmp_path])
    assert (trace.events.height, damaged_lines(trace)) == (12, [7, 7])


@pytest.mark.parametrize(
    "text",
    [
        EARLIER + exec_line("12"),
        EARLIER + exec_line("12").replace("\n", "\r"),
        EARLIER + exec_line("12.3418").rstrip(),
        EARLIER + exec_line("12.3").rstrip(),
        exec_line("0.25") * 6 + exec_line("12").rstrip(),
    ],
)
def test_a_whole_or_usual_last_time_counts(text):
    trace = read_text(text)
    assert (trace.events.height, damaged_lines(trace)) == (7, [])
