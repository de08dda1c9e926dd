"""The doctor as a whole: real logs, ranking, rules of other packages, and the command."""

import os

import pytest

from dnntool.analysis.doctor import doctor
from dnntool.errors import DnntoolError
from dnntool.model import Finding
from dnntool.trace import read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, miss, reorder, run


@pytest.mark.parametrize(
    ("name", "first", "others"),
    [
        ("cnn_int8_ref_fallback_avx2", "reference-fallback", ""),
        ("capi_plain_layouts_v3_13", "reference-fallback", ""),
        ("resnet50_f32_nchw", "weight-reorders", "layout-round-trip stalls low-coverage"),
        ("resnet50_f32_channels_last", "weight-reorders", "stalls"),
        ("resnet50_cache_thrash", "weight-reorders", "cache-thrash layout-round-trip"),
        ("resnet50_f32_nchw_2thr_contended", "stalls", "layout-round-trip weight-reorders"),
        ("distilbert_bf16_varlen", "shape-churn", ""),
        ("distilbert_f32_varlen", "low-coverage", ""),
        ("lstm_f32", "weight-reorders", ""),
        ("cnn_train_f32", "layout-round-trip", ""),
        ("cnn_2procs_one_pipe", "layout-round-trip", "weight-reorders"),
    ],
)
def test_recorded_logs(samples, name, first, others):
    path = samples / f"{name}.log"
    diagnosis = doctor(read_logs([path]))
    assert diagnosis[0].rule == first
    assert {finding.rule for finding in diagnosis[1:]} == set(others.split())
    inside = [f.cost_ms for f in diagnosis if f.rule != "low-coverage"]
    assert sum(inside) <= diagnosis.at_stake_ms * (1 + 1e-9) <= diagnosis.total_ms
    lines = path.read_text().splitlines()
    for item in diagnosis[0].evidence:
        if item.signature is not None:
            assert lines[item.line - 1].split(",")[-2] in item.text


def test_the_rejection_that_explains_a_fallback(samples):
    path = samples / "cnn_int8_ref_fallback_avx2.log"
    finding = doctor(read_logs([path]))[0]
    assert finding.share == pytest.approx(0.93, abs=0.005)
    assert "bad blocking parameters" in finding.message
    assert "bad blocking parameters" in path.read_text().splitlines()[finding.evidence[1].line - 1]
    assert "multiple of 4" in finding.remedy


def test_time_that_two_rules_claim_counts_once():
    slow_pack = run(reorder("64x64x3x3", "abcd", "Acdb16a").replace("jit:uni", "ref:any"), 10)
    diagnosis = doctor(log.trace([slow_pack, run(conv())] * 5))
    assert [finding.rule for finding in diagnosis] == ["reference-fallback"]
    assert diagnosis.at_stake_ms == pytest.approx(50)
    assert diagnosis.folded[0].details["overlap_ms"] == pytest.approx(40)


def test_trivial_findings_are_folded():
    trace = log.trace([run(conv(8, "ref:any"), 0.1), run(conv(), 100)] * 3)
    assert not doctor(trace).findings
    assert doctor(trace).folded == doctor(trace, min_share=0).findings != ()


def test_findings_of_checks_come_first():
    trace = log.trace([miss(conv(), 900)]).with_findings([Finding("buffer-overrun", "write")])
    assert [finding.rule for finding in doctor(trace)] == ["buffer-overrun", "slow-create"]


def test_findings_name_their_layers():
    calls = log.stamped([run(conv(impl="ref:any"), 10), run(conv(32))], start=1000)
    scopes = "dnntool_verbose,v1,1000.000000,scope,main,net.stem,10.000000\n"
    (finding,) = doctor(read_text(log.text(calls) + scopes))
    assert finding.details["modules"] == ["net.stem"]
    assert finding.evidence[0].text.endswith("in module net.stem")


def test_choosing_rules():
    trace = log.trace([miss(conv(), 900), run(conv(impl="ref:any"), 100)])
    assert [f.rule for f in doctor(trace, rules=["slow-create"])] == ["slow-create"]
    assert [f.rule for f in doctor(trace, skip=["slow-create"])] == ["reference-fallback"]
    with pytest.raises(DnntoolError, match="no rule is called 'slow'"):
        doctor(trace, skip=["slow"])


def test_any_part_of_a_log_can_be_judged(samples):
    lines = (samples / "resnet50_all_dispatch.log").read_text().splitlines(keepends=True)
    for part in ([], lines[:7], lines[:12], lines[:60], lines[200:203], lines[300:]):
        diagnosis = doctor(read_text("".join(part)))
        assert diagnosis.at_stake_ms <= diagnosis.total_ms


PLUGIN = """
from dnntool.model import Finding

def count(case):
    yield Finding("acme-count", f"{case.kernels.height} kernels", "None.", cost_ms=1000.0)

def crash(case):
    raise RuntimeError("out of luck")

def junk(case):
    return ["text"]
"""


def test_rules_of_other_packages(cli, samples, tmp_path):
    (tmp_path / "acme.py").write_text(PLUGIN)
    info = tmp_path / "acme-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: acme\nVersion: 1\n")
    points = "".join(f"acme-{name} = acme:{name}\n" for name in ("count", "crash", "junk", "gone"))
    (info / "entry_points.txt").write_text(f"[dnntool.rules]\n{points}")
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = cli("doctor", samples / "capi_plain_layouts_v3_13.log", "--json", env=environment)
    assert done.returncode == 0
    assert [f["rule"] for f in done.json["findings"]] == ["reference-fallback", "acme-count"]
    assert done.json["findings"][1]["share"] == pytest.approx(0.464, abs=0.001)
    crash, gone, junk = done.json["broken_rules"]
    assert "out of luck" in crash
    assert "AttributeError" in gone
    assert "not a Finding" in junk


def test_the_command_shows_log_text_as_text(cli, tmp_path):
    path = tmp_path / "a.log"
    path.write_text(log.text([run(conv(impl="[red]\x1b[2J:ref:any"), 10)]))
    done = cli("doctor", path, "--fail")
    assert done.returncode == 1
    assert "[red]" in done.stdout
    assert "\x1b" not in done.stdout
    assert cli("doctor", path, "--fail", "--skip", "reference-fallback").returncode == 0
