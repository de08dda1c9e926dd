import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnntool
from dnntool.analysis.summary.breakdown import top
from dnntool.trace import read_text
from tests.trace.support import CASES, REORDER, SAMPLES, exec_line

ALL_KINDS = dnntool.load(SAMPLES / "all_kinds.log")
LINES = [line for line in (SAMPLES / "all_kinds.log").read_text().splitlines() if ",exec," in line]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 9)), min_size=1, max_size=60))
def test_statistics_agree_with_numpy(calls):
    log = "".join(exec_line(f"{ms}.5", REORDER.replace("7x9", f"{n}x9")) for n, ms in calls)
    for row in top(read_text(log), "problem").rows.to_dicts():
        times = [ms + 0.5 for n, ms in calls if row["problem"] == f"{n}x9"]
        expected = [len(times), sum(times), *np.percentile(times, [50, 95, 100])]
        names = ["calls", "ms", "median_ms", "p95_ms", "max_ms"]
        assert [row[name] for name in names] == pytest.approx(expected)


def test_untimed_calls_count_but_have_no_statistics():
    rows = dnntool.load(CASES / "mkldnn-10-gpu-untimed.log").top("engine").rows
    assert rows["engine", "calls", "median_ms"].rows() == [("cpu", 1, 0.224121), ("gpu", 2, None)]


def test_rates():
    mds = "src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
    log = exec_line("2", f"cpu,matmul,gemm,undef,{mds},,,100x100:100x100") * 2
    rates = top(read_text(log)).rows["gflops", "gbps", "intensity"].row(0)
    assert rates == pytest.approx((1, 0.06, 2e6 / 120e3))


@pytest.mark.parametrize(
    ("only", "wanted"),
    [
        ({"kind": "conv,lrn"}, lambda f: f[5] in ("convolution", "lrn")),
        ({"impl": "ref"}, lambda f: "ref" in f[6]),
        ({"dtype": "f16"}, lambda f: ":f16:" in f[8]),
        ({"match": "ic1[67]oc"}, lambda f: "ic16oc" in f[11] or "ic17oc" in f[11]),
        ({"kind": "matmul", "dtype": ("s8",)}, lambda f: f[5] == "matmul" and ":s8:" in f[8]),
    ],
)
def test_filters(only, wanted):
    assert ALL_KINDS.top(**only).calls == sum(wanted(line.split(",")) for line in LINES) > 0


def test_a_time_window_counts_from_the_first_timestamp(tmp_path):
    (tmp_path / "log").write_text("".join(exec_line(f"{n}", start=1e12 + n) for n in (7, 5, 6, 9)))
    assert dnntool.load(tmp_path).summary(since_ms=1, until_ms=4).exec_ms == 13
