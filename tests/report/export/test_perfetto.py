import json
from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnntool
from tests.report.lines import REORDER, call, scope, trace_of


def slices(trace):
    events = json.loads(trace.export("perfetto").data)["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def span(event):
    return round(event["ts"] * 1000), round((event["ts"] + event["dur"]) * 1000)


def lanes(events):
    return len({(event["pid"], event["tid"]) for event in events})


def assert_well_nested(events):
    """Two slices of a lane are apart, or the first is no plain call and holds the second."""
    events = sorted(events, key=lambda event: (span(event)[0], -span(event)[1]))
    for outer, inner in combinations(events, 2):
        if outer["tid"] == inner["tid"] and span(inner)[0] < span(outer)[1]:
            assert span(inner)[1] <= span(outer)[1]
            assert outer["cat"] in ("scope", "graph_exec", "graph_compile")


@pytest.mark.parametrize(
    ("name", "overlaps"),
    [("resnet50_f32_nchw", False), ("cnn_graph_fusion", False), ("cnn_2procs_one_pipe", True)],
)
def test_real_logs_keep_every_call_and_its_time(samples, name, overlaps):
    trace = dnntool.load(samples / f"{name}.log")
    events = slices(trace)
    executed = sum(event["dur"] for event in events if event["cat"] == "exec")
    assert len(events) == trace.events.height
    assert executed / 1000 == pytest.approx(trace.summary().exec_ms, rel=1e-4)
    assert (lanes(events) > 1) == overlaps
    assert_well_nested(events)


@settings(max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 20)), min_size=1, max_size=25))
def test_concurrent_calls_get_as_few_lanes_as_will_do(calls):
    events = slices(trace_of(*(call(REORDER + "2x3", ms, at) for at, ms in calls)))
    assert sorted(event["dur"] for event in events) == sorted(ms * 1000 for _, ms in calls)
    assert lanes(events) == max(sum(at <= t < at + ms for at, ms in calls) for t, _ in calls)
    assert_well_nested(events)


def test_calls_nest_in_their_scopes():
    inner = [call(REORDER + "2x3", 2, at=1), scope("net.conv", 1, 2), scope("net.relu", 4, 1)]
    events = slices(trace_of(*inner, scope("net", 0, 10)))
    assert [event["name"] for event in events] == ["net", "net.conv", "reorder", "net.relu"]
    assert lanes(events) == 1
    assert_well_nested(events)


def test_scopes_of_two_threads_claim_no_call():
    scopes = scope("a", 0, 10, "1/1"), scope("b", 1, 5, "1/2")
    assert lanes(slices(trace_of(call(REORDER + "2x3", 1, at=2), *scopes))) == 3


def test_each_source_is_a_track_and_missing_timestamps_are_told():
    trace = trace_of(*(f"[rank{n % 2}]:{call(REORDER + '2x3', 2)}" for n in range(4)))
    assert [(e["pid"], e["ts"]) for e in slices(trace)] == [(1, 0), (1, 2000), (2, 0), (2, 2000)]
    assert "end to end" in trace.export("perfetto").notes[0]


def test_text_stays_text():
    [event] = slices(trace_of(call(REORDER.replace("jit:uni", 'a"\\b') + "2x3")))
    assert event["args"]["impl"] == 'a"\\b'
