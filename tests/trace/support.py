from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

SAMPLES = Path(__file__).parents[2] / "sample_logs"
CASES = Path(__file__).parent / "cases"

REORDER = "cpu,reorder,jit:uni,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,,,7x9"


def exec_line(ms="0.25", info=REORDER, op="exec", start=""):
    return f"onednn_verbose,v1,{start and f'{start:.6f},'}primitive,{op},{info},{ms}\n"


def meaning(trace):
    """What a Trace says, apart from where in which file it says it."""
    events = trace.events.join(trace.signatures, on="sig", maintain_order="left")
    rejections = trace.rejections.join(trace.reasons, on="reason", maintain_order="left")
    return [
        rows.drop("sig", "reason", "line", "source", strict=False)
        for rows in (events, rejections, trace.messages)
    ]


def assert_same_meaning(actual, expected):
    for left, right in zip(meaning(actual), meaning(expected), strict=True):
        assert_frame_equal(left, right, check_exact=True)


def assert_same_trace(actual, expected):
    assert actual.sources == expected.sources
    for name in ("scopes", "steps", "operators"):
        assert_frame_equal(getattr(actual, name), getattr(expected, name), check_exact=True)
    for name in ("events", "rejections", "messages"):
        assert getattr(actual, name)["line", "source"].equals(
            getattr(expected, name)["line", "source"]
        )
    assert_same_meaning(actual, expected)


def damaged_lines(trace):
    return trace.messages.filter(pl.col("level") == "damaged")["line"].to_list()
