import json
from dataclasses import replace

import pytest

import dnntool
from dnntool.checks.builds import build_names, verdict
from dnntool.checks.findings import Stopped
from dnntool.checks.fuzz.bench import Bench
from tests.checks.fuzz.test_fuzzing import command
from tests.plugins.onednn.builds import path_of

NAMES = "oneDNN v3.13.4", "oneDNN v3.2.0", "oneDNN v3.12.0"  # in no order


@pytest.mark.parametrize(
    ("statuses", "expected"),
    [
        ("failed passed passed", "a regression in oneDNN v3.13.4"),
        ("failed passed failed", "a regression in oneDNN v3.12.0"),
        ("passed failed failed", "fixed in oneDNN v3.13.4"),
        ("passed failed skipped", "fixed in oneDNN v3.13.4"),
        ("failed failed failed", "in every build"),
        ("failed skipped failed", "not run on the others"),
    ],
)
def test_the_verdict_follows_the_versions(statuses, expected):
    assert verdict(dict(zip(NAMES, statuses.split(), strict=True))) == expected


def test_two_builds_of_one_version_are_told_apart_and_not_ordered():
    names = build_names(["oneDNN v3.2.0 on a CPU"] * 2)
    statuses = dict(zip(names, ["passed", "failed"], strict=True))
    assert verdict(statuses) == "only in oneDNN v3.2.0 (#2)"


def test_check_says_which_builds_have_a_fault():
    # 3.2 has no group normalization, and 3.13 reads past the source of one without an image.
    data = "src:f32::blocked:ab::f0 dst:f32::blocked:ab::f0"
    faulty = f"group_normalization,forward_inference,{data},,flags:,g1mb1ic2"
    clean = f"softmax,forward_inference,{data},,alg:softmax_accurate axis:1,2x3"
    words = ["check", "--lib", path_of("wheel"), "--lib", path_of("conda"), "--checks", "guard"]
    done = command(*words, "--problem", faulty, "--problem", clean, "--json")
    report = json.loads(done.stdout)
    (fault,) = report["faults"]
    assert done.returncode == 1
    assert (fault["problem"], list(fault["builds"].values())) == (faulty, ["skipped", "failed"])
    assert [each["build"] for each in report["passed"]] == list(fault["builds"])
    shown = command(*words, "--problem", clean)
    assert (shown.returncode, shown.stdout.count("SUMMARY")) == (0, 2)


def test_fuzz_says_which_builds_have_a_fault(monkeypatch):
    check = Bench.check

    def with_a_regression(bench, case, like=None):
        checked = check(bench, case, like)
        planted = Stopped("execute", rule="crash", message="planted")
        return replace(checked, findings=(planted,)) if case.build and checked.ran else checked

    monkeypatch.setattr(Bench, "check", with_a_regression)
    libs = [path_of("wheel"), path_of("conda")]
    result = dnntool.fuzz(lib=libs, kind="shuffle", checks="stack", count=6, jobs=1)
    assert {tuple(fault.builds.values()) for fault in result.findings} == {("passed", "failed")}
    assert result.findings[0].verdict.startswith("a regression in oneDNN v3.1")
