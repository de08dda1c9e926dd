"""Replay on several builds, and of MKL's calls."""

import random

import pytest

from dnntool.analysis.problems import logged_problems
from dnntool.execute.outcome import Outcome
from dnntool.lab.replay import replay
from dnntool.lab.replay.compare import take_turns
from dnntool.lab.replay.timing import Timed
from dnntool.trace import read_text
from tests import cpu
from tests.lab.tune import kernels
from tests.lab.tune.test_truth import sgemm
from tests.lab.tune.test_tune import engine_with, log
from tests.plugins.onednn.builds import path_of


@pytest.mark.parametrize(("factor", "expected"), [(1, "noise"), (0.6, "faster"), (1.6, "slower")])
def test_a_difference_is_told_from_noise_and_drift(factor, expected):
    logged = logged_problems(log("x", 1)).runnable[0]
    for seed in range(100):
        noise, turns = random.Random(seed), []

        def turn(scale, noise=noise, turns=turns):
            turns.append(scale)
            ms = scale * noise.lognormvariate(0, 0.08) * (1 + len(turns) / 100)
            return Outcome("passed", value=Timed("x", (ms,), 1, (), False))

        found = take_turns(logged, [lambda: turn(1), lambda: turn(factor)], 1, seed)
        assert found.builds[1].verdict == expected


def test_the_build_that_crashes_is_named():
    result = replay(log("x", 1), [engine_with(kernels.Right), engine_with(kernels.Crashes)])
    assert result.failed[0].reason.startswith("on build 2: ") and not result.compared


def test_two_builds_show_the_plain_layout_regression(cli, samples):
    cpu.require(cpu.AVX512)
    command = "replay", samples / "capi_plain_layouts_v3_13.log", "--top", 1
    libs = "--lib", path_of("wheel"), "--lib", path_of("conda")
    (compared,) = cli(*command, *libs, "--json").json["compared"]
    assert [each["impl"] for each in compared["builds"]] == [
        "x64:gemm:jit",
        "jit_uni_ncsp:conv+ref:any",
    ]
    assert compared["builds"][1]["verdict"] == "slower"


def test_mkl_calls_are_replayed_on_as_many_threads_as_they_had():
    path_of("wheel")
    trace = read_text(sgemm(128, "2ms", threads=2) + sgemm(32, "1ms") + sgemm(32, "1ms", thread=1))
    linear, parallel = replay(trace, threads=2, repeats=1).replayed
    assert (linear.logged.impl, parallel.logged.calls) == ("mkl:sgemm", 1)
    assert "on one thread, as MKL ran it" in set(parallel.notes) - set(linear.notes)
