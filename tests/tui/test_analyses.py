"""The computations and words behind the views, against plain Python and the commands' analyses."""

import random
import re
from collections import Counter
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnntool.analysis.select import select
from dnntool.analysis.summary import summary
from dnntool.analysis.summary.breakdown import top
from dnntool.analysis.summary.distribution import distribution
from dnntool.analysis.summary.hotspots import Hotspots
from dnntool.analysis.summary.lines import log_lines, matching
from dnntool.analysis.summary.subtotals import subtotals, summary_of
from dnntool.analysis.timeline import Timeline, with_offsets
from dnntool.errors import DnntoolError
from dnntool.report.lines import line_text
from dnntool.report.words import attributes_in_words, shape_in_words, tensors_in_words
from dnntool.trace import Selection, read_logs, read_text
from dnntool.trace.selection import query_for
from tests.tui.driving import relu, sample, scope


@pytest.fixture(scope="module")
def resnet():
    return read_logs([sample("resnet50_all_dispatch")])


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("CONV", "convolution"),
        ("reorder -blk", "reorder,jit:uni"),
        ("kind=conv impl==jit:avx512_core", "convolution,jit:avx512_core,"),
        ("/kh[17]/", "kh[17]"),
        ("nChw16c", ":aBcd16b:"),
        ("kind= -", ""),
        ("cache=cache_hit", "cache_hit"),
        ("ms>1", r",[1-9][\d.]*$"),
    ],
)
def test_a_query_finds_what_grep_finds(resnet, text, pattern):
    lines = Path(sample("resnet50_all_dispatch")).read_text().splitlines()
    found = [n for n in resnet.events["line"] if re.search(pattern, lines[n - 1])]
    query = Selection(text)
    assert select(resnet, query).events["line"].to_list() == found != []
    assert matching(resnet, log_lines(resnet), query).drop_nulls("sig")["line"].to_list() == found


@given(st.text('kind=ms>#"-/(,1 \\é', max_size=14))
def test_any_query_is_applied_or_refused(resnet, text):
    try:
        assert select(resnet, Selection(text)).events.height <= resnet.events.height
    except DnntoolError as error:
        assert str(error)


@given(st.text('a "=,-', max_size=8))
def test_a_written_query_reads_back(value):
    assert [term.values for term in Selection(query_for({"attrs": value})).terms] == [(value,)]


def test_narrowed_rows_and_totals_are_those_of_the_commands(resnet):
    query, only = Selection("kind=reorder"), select(resnet, Selection.of(kind="reorder"))
    found = Hotspots(resnet, ["id", "kind"]).matching(query)
    expected = top(only, "id,kind").rows
    for name in ("id", "share", "p95_ms", "gbps"):
        assert found.rated(found.rows)[name].to_list() == pytest.approx(expected[name].to_list())
    ours, theirs = (
        summary_of(subtotals(resnet).filter(kind="reorder"), summary(resnet)),
        summary(only),
    )
    assert (ours.exec_ms, ours.create_ms) == pytest.approx((theirs.exec_ms, theirs.create_ms))
    assert ours.hotspots["id"].equals(theirs.hotspots["id"])


@pytest.mark.parametrize("span", [(0, 110), (20.5, 61.25), (33.3, 33.4)])
def test_each_column_of_the_timeline_has_the_time_that_falls_into_it(span):
    rng = random.Random(1)
    calls = [(0, 1), *((rng.randrange(800) / 8, rng.choice([0, 0.125, 1, 9])) for _ in range(200))]
    trace = read_text("".join(relu(ms, start=start) for start, ms in calls))
    timeline, width = Timeline(with_offsets(trace)), (span[1] - span[0]) / 37
    shares = dict(timeline.window(span, 37).busy["column", "share"].rows())
    for column in range(37):
        left, right = span[0] + column * width, span[0] + (column + 1) * width
        inside = sum(max(min(start + ms, right) - max(start, left), 0) for start, ms in calls)
        assert shares.get(column, 0) == pytest.approx(inside / width, abs=1e-6)
        filled = timeline.calls_in((left, right), 0)["share"].sum() * (right - left)
        assert filled == pytest.approx(inside, abs=1e-6)


def test_a_range_cuts_scopes_and_works_without_timestamps():
    trace = read_text(relu(1, start=0) + relu(2, start=10) + relu(3, start=20) + scope("a", 0, 30))
    part = select(with_offsets(trace), Selection(span=(5, 15)))
    assert part.events["ms"].to_list() == [2] and part.scopes["ms"].to_list() == [10]
    untimed = with_offsets(read_text(relu(1) + relu(2) + relu(3)))
    assert select(untimed, Selection(span=(1, 3))).events["ms"].to_list() == [2]


def test_distribution():
    found = distribution(pl.Series([1.0, 2.0, 20.0, None, 1000.0, 3.0, 30.0]), 3)
    assert (found.counts, found.course, found.median_ms) == ((3, 2, 1), (2, 1000, 30), 11.5)
    assert distribution(pl.Series([0.0, 0.0]), 4).counts == (2, 0, 0, 0)
    assert distribution(pl.Series([None], dtype=pl.Float64), 4) is None


@pytest.mark.parametrize("name", ["resnet50_all_dispatch", "all_kinds"])
def test_a_line_reads_as_in_the_log(name):
    trace, logged = read_logs([sample(name)]), Path(sample(name)).read_text().splitlines()
    rows = log_lines(trace).to_dicts()
    assert [row["line"] for row in rows] == [n + 1 for n, t in enumerate(logged) if "_verbose" in t]
    for row in rows:
        if row["what"] in ("exec", "create", "dispatch"):
            squeezed = (
                text.replace(" ,", ",") for text in (logged[row["line"] - 1], line_text(trace, row))
            )
            assert next(squeezed).endswith(next(squeezed))


def test_every_real_kind_has_words():
    trace = read_logs([sample("all_kinds")])
    problems = [trace.problem(sig) for sig in trace.signatures["sig"]]
    wordless = Counter(
        p.kind for p in problems if "mb" in shape_in_words(p) or not tensors_in_words(p)
    )
    assert not wordless


def test_words_for_a_quantized_grouped_convolution():
    problem = read_logs([sample("cnn_int8_ref_fallback_avx2")]).problem(20)
    assert shape_in_words(problem) == (
        "3×3 convolution, 24 → 24 channels in 8 groups, 32×32, padding 1, batch 2, inference"
    )
    assert [row[3] for row in tensors_in_words(problem)] == ["nhwc", "goihw", "a", "nhwc"]
    assert "wei along dim 0+1" in dict(attributes_in_words(problem))["scales"]
