from pathlib import Path

import polars as pl
import pytest

import dnntool
from dnntool.analysis.select import select
from dnntool.analysis.steps.mkl_times import mkl_times
from dnntool.analysis.steps.parts import LIBRARIES
from dnntool.analysis.summary.distribution import distribution
from dnntool.analysis.summary.step_tree import query_of, step_tree, subtree
from dnntool.analysis.timeline import MKL, Timeline, with_offsets
from dnntool.trace import Selection
from tests.analysis.steps import lines

RESNET = Path(__file__).parents[3] / "sample_logs" / "resnet50_steps.log"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "run.log").write_text(lines.run())
    return dnntool.load(tmp_path / "run.log")


def test_a_step_opens_into_modules_operators_and_kernels(run):
    rows = [
        (depth, name, round(ms, 2))
        for depth, name, ms in step_tree(run)["depth", "name", "ms"].rows()
    ]
    assert rows == [
        (0, "Net", 10),
        (1, "Net", 10),
        (2, "fc", 6),
        (3, "aten::linear", 0.5),
        (3, "aten::addmm", 5),
        (4, "matmul mkl:sgemm", 4),
        (4, "(own code)", 1),
        (3, "(outside any operator)", 0.5),
        (2, "act", 2.5),
        (3, "aten::gelu", 2.5),
        (4, "eltwise jit:avx2", 1),
        (4, "(own code)", 1.5),
        (2, "(outside any operator)", 1.5),
    ]


def test_the_filter_of_each_row_selects_its_time(run):
    tree = step_tree(run)
    for node, ms in tree["node", "ms"].rows():
        narrowed = select(run, Selection(query_of(subtree(tree, node))))
        assert step_tree(narrowed)["ms"][0] == pytest.approx(ms, abs=0.01), node


def test_in_a_real_run_children_fill_their_parent_and_libraries_match_the_summary():
    trace = dnntool.load(RESNET)
    tree, step = step_tree(trace), trace.summary().steps.main
    assert tree["node"].is_unique().all()
    assert {name: tree[name][0] / step.median_ms for name in LIBRARIES} == pytest.approx(
        step.by_library
    )
    rows = tree.to_dicts()
    for at, row in enumerate(rows):
        inside, end = rows[at + 1 : at + 1 + row["descendants"]], row["offset_ms"]
        for child in (each for each in inside if each["depth"] == row["depth"] + 1):
            assert child["offset_ms"] == pytest.approx(end)
            end += child["ms"]
        assert not inside or end == pytest.approx(row["offset_ms"] + row["ms"])


def test_a_call_of_mkl_is_put_where_its_operator_runs_no_other(tmp_path):
    text = lines.sample(0, 10, lines.sgemm(8, 16, 32, 4), lines.step(0, 10))
    text += lines.op("aten::addmm", 1, 8, "f32:32 f32:8x16 f32:16x32") + lines.op(
        "aten::copy_", 2, 2
    )
    (tmp_path / "run.log").write_text(text)
    trace = dnntool.load(tmp_path / "run.log")
    [(start, ms)] = mkl_times(trace)["start", "ms"].rows()
    assert (start - trace.origin, ms) == pytest.approx((4, 4), abs=0.002)


def test_the_timeline_has_steps_and_the_sampled_calls_of_mkl(run):
    timeline = Timeline(with_offsets(run))
    assert timeline.end == pytest.approx(190, abs=0.01)
    found = timeline.steps_at([-1, 5, 15, 25, 45], 0)
    assert found["number"].to_list() == [None, 1, None, 2, 3]
    assert found["is_sampled"].to_list() == [None, True, None, False, True]
    assert timeline.steps_at([15], 0, reach=6)["number"].to_list() == [1]
    calls = timeline.calls((0, 190), run).filter(activity=MKL)
    assert calls["start"].to_list() == pytest.approx([1.25, 41.25], abs=0.01)


def test_a_sampled_time_counts_as_often_as_it_repeats():
    times, repeats = [9.0, 1.0, 2.0], [1, 6, 3]
    weighted = distribution(pl.Series(times), 4, pl.Series(repeats))
    plain = distribution(pl.Series([9.0] + [1.0] * 6 + [2.0] * 3), 4)
    assert (weighted.calls, weighted.median_ms, weighted.counts) == (10, 1, plain.counts)
