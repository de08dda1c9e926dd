"""Probes against real builds. Each fix is checked by a full dispatch in this process."""

import math
import os
import threading
import time

import pytest

import dnntool
from dnntool.execute.builds import find_builds
from dnntool.execute.worker import Worker
from dnntool.lab.probe import probed, session
from dnntool.model import Problem
from dnntool.runtime import get_engine
from dnntool.runtime.requests import dispatch_logged
from tests.plugins.onednn.builds import path_of

SAMPLE = "cnn_int8_ref_fallback_avx2.log"
SHUFFLE = "shuffle,forward_training,data:f32::blocked:{}::f0,,axis:1 group:4,{}x32x8x8"
PLAIN_SHUFFLE = SHUFFLE.format("abcd", 2)


@pytest.fixture
def lib():
    return path_of("torch")


@pytest.fixture
def log_of(tmp_path, lib):
    def write(*calls, version=None, isa="Intel AVX2", engine="cpu"):
        version = version or find_builds(lib)[0].version
        lines = [f"info,oneDNN v{version} (commit N/A)", "info,cpu,runtime:OpenMP,nthr:1"]
        lines.append(f"info,cpu,isa:{isa}")
        for text, impl, ms in calls:
            lines.append(f"primitive,exec,{Problem.parse(text).info(engine, impl)},{ms}")
        path = tmp_path / "run.log"
        path.write_text("".join(f"onednn_verbose,v1,{line}\n" for line in lines))
        return dnntool.load(path)

    return write


@pytest.fixture
def no_worker(monkeypatch):
    monkeypatch.setattr(Worker, "start", lambda self: pytest.fail("a worker was started"))


def test_the_sample_gets_its_true_fixes(cli, samples, lib):
    answer = cli("why", samples / SAMPLE, "--json", "--lib", lib)
    first = answer.json["decisions"][0]
    assert first["advice"]["basis"] == "proven"
    assert "4 input and 4 output channels a group" in first["fixes"][0]["change"]
    assert not any(each["action"] for each in first["rejected"])
    has_avx512 = find_builds(lib)[0].isa.startswith("avx512")
    assert any("AVX-512" in fix["change"] for fix in first["fixes"]) == has_avx512
    for fix in first["fixes"]:
        assert "post-op" not in fix["change"]
        engine = get_engine("onednn", lib=fix["lib"], isa=fix["isa"], threads=1)
        assert dispatch_logged(engine, Problem.parse(fix["problem"]))[0].name == fix["impl"]


def test_why_and_doctor_say_the_same(samples, lib):
    trace = dnntool.load(samples / SAMPLE)
    advice, finding = trace.why(lib=lib).decisions[0].advice, trace.doctor(lib=lib)[0]
    assert finding.remedy.startswith("\n".join(advice.lines()))
    assert finding.details["basis"] == "proven"
    assert "Read from the log" not in finding.remedy


def test_probing_can_be_turned_off(cli, samples, no_worker):
    trace = dnntool.load(samples / SAMPLE)
    assert not trace.why(probe=False).probes
    assert "Proven" not in trace.doctor(probe=False)[0].remedy
    for command in "why", "doctor":
        assert "Proven" not in cli(command, samples / SAMPLE, "--no-probe").stdout


def test_a_healthy_log_starts_no_worker(log_of, no_worker):
    trace = log_of((SHUFFLE.format("aBcd8b", 2), "jit:avx", 1))
    assert not trace.why().notes
    assert not trace.doctor().findings


def test_a_layout_is_named_and_candidates_are_heard(log_of, lib):
    decision = log_of((PLAIN_SHUFFLE, "ref:any", 1)).why(lib=lib).decisions[0]
    fix = decision.fixes[0]
    assert (fix.change, fix.effect) == (
        "store src and dst in blocks of 16 channels (aBcd16b)",
        "same",
    )
    assert fix.impl.startswith("jit")
    assert not decision.rejected
    assert any("format tag" in each.reason for each in decision.probe.candidates)


def test_two_faults_need_two_changes(log_of, lib):
    text = PLAIN_SHUFFLE.replace("f32", "u8")
    fix = log_of((text, "ref:any", 1)).why(lib=lib).decisions[0].fixes[0]
    assert fix.change.count("; and ") == 1
    assert (fix.problem["src"].dtype, fix.problem["src"].tag[:4]) == ("f32", "aBcd")


def test_a_fix_that_keeps_the_result_comes_first(log_of, lib):
    text = "binary,undef,src:f32::blocked:abcd::f0 src:f32::blocked:abcd::f0 "
    text += "dst:f32::blocked:abcd::f0,,alg:binary_max,5x3x1x9:1x3x2x9"
    fixes = log_of((text, "ref:any", 1)).why(lib=lib).decisions[0].fixes
    assert fixes[0].effect == "same"
    assert fixes[0].problem["dst"].dims == (5, 3, 2, 9)


def test_a_pick_that_does_not_reproduce_proves_nothing(log_of, lib):
    decision = log_of((SHUFFLE.format("aBcd8b", 2), "ref:any", 1)).why(lib=lib).decisions[0]
    assert (decision.probe.status, decision.fixes) == ("not-reproduced", ())
    assert "picks jit" in decision.probe.note
    assert decision.advice.basis != "proven"


def test_a_kind_with_only_reference_code_has_no_fix(log_of, lib):
    text = "group_normalization,backward_data,src:f32::blocked:abc::f0 dst:f32::blocked:abc::f0 "
    text += "diff_src:f32::blocked:abc::f0,,flags:,g2mb2ic32iw4"
    trace = log_of((text, "ref:any", 1))
    probe = probed(trace, trace.why(probe=False), lib=lib, budget=math.inf).decisions[0].probe
    assert (probe.status, probe.fixes) == ("no-fix", ())


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ({"version": "2.7.3"}, "only 3.x"),
        ({"isa": "AArch64 SVE (256 bits)"}, "ISA is sve"),
        ({"engine": "gpu:0"}, "only the CPU"),
    ],
)
def test_no_library_fits(log_of, lib, no_worker, header, said):
    result = log_of((PLAIN_SHUFFLE, "ref:any", 1), **header).why(lib=lib)
    assert not result.probes
    assert said in result.notes[0]


def test_no_library_is_installed(log_of, no_worker, monkeypatch):
    monkeypatch.setattr(session, "installed", lambda lib: [])
    assert "no oneDNN is installed" in log_of((PLAIN_SHUFFLE, "ref:any", 1)).why().notes[0]


def test_the_costliest_are_probed_and_the_rest_counted(log_of, lib):
    trace = log_of(*((SHUFFLE.format("abcd", n), "ref:any", n) for n in range(1, 51)))
    result = probed(trace, trace.why(probe=False), lib=lib, budget=0)
    assert [each.ms for each in result.decisions if each.fixes] == [50, 49, 48]
    assert "47 of 50 not probed" in result.notes[-1]


def test_a_cancel_ends_it(log_of, lib):
    trace, cancel = log_of((PLAIN_SHUFFLE, "ref:any", 1)), threading.Event()
    cancel.set()
    assert not probed(trace, trace.why(probe=False), lib=lib, cancel=cancel).probes


@pytest.mark.parametrize("fault", ["crashed", "hung"])
def test_a_crash_or_hang_is_a_note(log_of, lib, monkeypatch, fault):
    real = session.answer

    def faulty(question, seconds):
        if question.problem["src"].dims[0] == 2:
            os.abort() if fault == "crashed" else time.sleep(600)
        return real(question, seconds)

    faulty.__module__ = real.__module__
    monkeypatch.setattr(session, "answer", faulty)
    monkeypatch.setattr(session, "_HANG_S", 3)
    trace = log_of((PLAIN_SHUFFLE, "ref:any", 9), (SHUFFLE.format("abcd", 3), "ref:any", 1))
    first, second = trace.why(lib=lib).decisions
    assert (first.probe.status, first.fixes) == ("failed", ())
    assert fault in first.probe.note
    assert second.fixes


def test_a_problem_that_nothing_created_gets_a_fix(tmp_path, lib):
    problem = "src:f32::blocked:ab::f0 wei:s8::blocked:ab::f0 dst:f32::blocked:ab::f0,,,8x64:64x32"
    line = "onednn_verbose,v1,primitive,create:dispatch,matmul,cpu,matmul,ref:any,undef,"
    log = tmp_path / "refused.log"
    log.write_text(f"{line}{problem},unsupported datatype,src/cpu/matmul/ref_matmul.hpp:70\n")
    decision = dnntool.load(log).why(lib=lib).decisions[0]
    assert decision.impl is None
    assert decision.fixes[0].is_fast
    assert "weights" in decision.fixes[0].change


def test_another_version_is_named(log_of, lib):
    same, other = (
        log_of((PLAIN_SHUFFLE, "ref:any", 1), version=version).why(lib=lib).notes[0]
        for version in (None, "3.7.1")
    )
    assert "the log is from" not in same
    assert other.endswith("; the log is from oneDNN 3.7.1.")


def test_why_shows_pytorch_routes_first(cli, samples):
    log = samples / "resnet50_steps.log"
    assert cli("why", log, "--no-probe").stdout.startswith("Where PyTorch sent the operators")
    result = dnntool.load(log).why(probe=False)
    assert result.to_json()["operators"]
    assert not dnntool.load(log).why(result.decisions[0].id, probe=False).to_json()["operators"]
