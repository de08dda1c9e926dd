import json

import pytest

import dnntool
from dnntool.analysis.coverage import coverage
from dnntool.analysis.timeline import with_offsets
from tests.trace.support import REORDER, exec_line

EPOCH = 1.8e12


def queued(tmp_path, version="3.13.0", engines=("gpu",)):
    """Five steps, in each of which the host enqueues 40 calls of 5 ms and waits for them."""
    log = f"onednn_verbose,v1,info,oneDNN v{version} (commit 0)\n"
    for step in range(5):
        for call in range(40):
            for engine in engines:
                start = EPOCH + 201 * step + 0.03 * call
                log += exec_line("5.00001", REORDER.replace("cpu", engine), start=start)
    (tmp_path / "run.log").write_text(log)
    return dnntool.load(tmp_path / "run.log")


def lanes(trace, tmp_path):
    trace.export("perfetto", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    return len({event["tid"] for event in events if event["ph"] == "X"})


def test_a_busy_queue_is_busy_in_every_view(tmp_path):
    trace = queued(tmp_path)
    assert coverage(trace).share == pytest.approx(1000 / 1004, abs=1e-3)
    assert lanes(trace, tmp_path) == 1
    offsets = with_offsets(trace).events["offset"]
    assert [offsets[1], offsets[39], offsets[40]] == pytest.approx([5, 195, 201], abs=0.02)
    assert trace.events["enqueued"][1] == pytest.approx(EPOCH + 0.03, abs=1e-3)


def test_each_device_has_its_own_queue(tmp_path):
    assert lanes(queued(tmp_path, engines=("gpu", "gpu:1")), tmp_path) == 2


@pytest.mark.parametrize(("version", "engine"), [("3.12.0", "gpu"), ("3.13.0", "cpu")])
def test_calls_that_the_host_timed_stay_where_they_are(tmp_path, version, engine):
    assert lanes(queued(tmp_path, version, (engine,)), tmp_path) == 40
