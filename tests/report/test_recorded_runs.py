"""The exports and plots of a run that has steps, operators and calls of MKL."""

import json
from io import BytesIO
from pathlib import Path

import polars as pl
import pytest
from matplotlib.figure import Figure

import dnntool
from dnntool.analysis.roofline import roofline
from tests.analysis.steps import lines

RESNET = Path(__file__).parents[2] / "sample_logs" / "resnet50_steps.log"


@pytest.fixture
def load(tmp_path):
    def of(text):
        (tmp_path / "run.log").write_text(text)
        return dnntool.load(tmp_path / "run.log")

    return of


def slices(trace):
    events = json.loads(trace.export("perfetto").text)["traceEvents"]
    return [event for event in events if event["ph"] == "X"]


def around(event, events):
    def holds(other):
        ends_after = other["ts"] + other["dur"] >= event["ts"] + event["dur"] - 1e-3
        return other["tid"] == event["tid"] and other["ts"] <= event["ts"] and ends_after

    return [other["name"] for other in events if holds(other)]


def test_perfetto_nests_step_module_operator_and_call(load):
    events = slices(load(lines.run()))
    gemm, gelu = (next(e for e in events if e["cat"] == cat) for cat in ("mkl", "exec"))
    assert around(gemm, events) == ["Net", "Net", "fc", "aten::linear", "aten::addmm", "mkl:sgemm"]
    assert around(gelu, events) == ["Net", "Net", "act", "aten::gelu", "eltwise"]
    assert (events[0]["cat"], gemm["dur"]) == ("step", pytest.approx(4000, abs=1))


def test_perfetto_has_one_lane_for_a_real_run():
    events = slices(dnntool.load(RESNET))
    assert len({event["tid"] for event in events}) == 1
    gemms = [event for event in events if event["cat"] == "mkl"]
    assert len(gemms) == RESNET.read_text().count("MKL_VERBOSE SGEMM")
    callers = {around(gemm, events)[-2] for gemm in gemms}
    assert callers == {"aten::_slow_conv2d_forward", "aten::addmm"}


def test_perfetto_keeps_only_the_operators_of_selected_steps(load):
    events = slices(load(lines.run()).filter(steady=True))
    assert sum(event["cat"] == "step" for event in events) == 9
    assert sum(event["cat"] == "operator" for event in events) == 3


def test_a_table_says_where_each_call_ran(load):
    rows = pl.read_parquet(BytesIO(load(lines.run()).export("parquet").data))
    places = set(rows["step", "module", "operator", "library"].rows())
    assert places == {("Net", "fc", "aten::addmm", "mkl"), ("Net", "act", "aten::gelu", "onednn")}


def test_the_report_leads_with_the_step_and_keeps_names_as_text(load):
    page = load(lines.run().replace("fc", "<img>$x$")).export("html").text
    assert page.index('id="step"') < page.index("ms of a median step") < page.index('id="findings"')
    assert "MKL<b>40.0%</b>" in page and "linear → addmm → MKL" in page
    assert "<img>" not in page and "&lt;img&gt;$x$" in page


def test_plots_divide_a_step_and_the_roofline_has_mkl(load):
    trace = load(lines.run())
    bars = trace.plot.steps(ax=Figure().add_subplot()).patches
    assert [bar.get_width() for bar in bars] == pytest.approx([0.1, 0.4, 0.3, 0.2], abs=0.001)
    flame = trace.plot.flame(ax=Figure().add_subplot())
    assert "matmul mkl:sgemm 4 ms" in [text.get_text() for text in flame.texts]
    with pytest.raises(dnntool.DnntoolError, match="choose from Net"):
        trace.plot.flame("decode")
    assert roofline(trace).kinds[0] == "matmul (MKL)"
