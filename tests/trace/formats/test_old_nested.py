"""nested_v2_0.log is real. Its program makes these twice: a deconvolution, a concat and a sum of
unlike layouts, a reorder, and a concat of like ones."""

from pathlib import Path

from dnntool.analysis.summary import summary
from dnntool.trace import read_text

LOG = (Path(__file__).parent / "nested_v2_0.log").read_text()
NESTED = [5, 8, 9, 12, 13]


def nested(text):
    return read_text(text).events.filter(op="create_nested")["line"].to_list()


def test_only_what_the_program_created_counts():
    assert nested(LOG) == NESTED
    assert summary(read_text(LOG)).create_calls == 10


def test_a_later_version_marks_them_itself():
    assert nested(LOG.replace("v2.0.0", "v2.1.0")) == []


def test_a_creation_that_took_longer_than_the_next_is_no_part_of_it():
    assert nested(LOG.replace(",0.0219727\n", ",0.5\n", 1)) == NESTED[1:]


def test_a_primitive_that_the_program_runs_is_its_own():
    lines = LOG.splitlines(keepends=True)
    assert nested(LOG + lines[4].replace("create:cache_miss", "exec")) == NESTED[1:]


def test_ranks_in_turns_are_told_apart():
    text = "".join(f"[rank{rank}]:{line}" for line in LOG.splitlines(True) for rank in (0, 1))
    assert nested(text) == [2 * line - odd for line in NESTED for odd in (1, 0)]
