import json

import numpy as np
import pytest
from click.testing import CliRunner

from dnntool import DnntoolError
from dnntool.checks.stress.effort import Effort, share_of_run
from dnntool.checks.stress.families import FAMILIES, Drawer
from dnntool.checks.stress.harder_inputs import WITHOUT_VNNI
from dnntool.cli.check import command
from dnntool.model import Problem, build, kinds
from dnntool.runtime import get_engine
from dnntool.runtime.inputs import make_inputs
from tests import cpu
from tests.checks.kernels import RELU, only_finding, relu
from tests.checks.stress.planted_numerics import PLANTED
from tests.checks.stress.planting import t
from tests.plugins.onednn.builds import path_of

# benchdnn passes these. Their results are far smaller than the terms that they are summed from.
CANCELLING = [
    build.batch_normalization(t(2, 23, dtype="bf16"), prop="backward"),
    build.batch_normalization(t(2, 23), "H", prop="backward"),
    build.batch_normalization(t(2, 8, 1).with_tag("acb"), prop="backward_data"),
    build.prelu(t(2, 48, 1, 8, 6).with_tag("aBcde16b"), t(1, 1, 1, 1, 1), prop="backward"),
]


def test_sums_that_cancel_raise_no_false_alarm(check, libdnnl):
    problems = CANCELLING if cpu.has(cpu.AVX512) else CANCELLING[1:]  # the first is bf16
    assert len(check(problems, libdnnl).passed) == len(problems)


def test_a_finding_names_its_family_and_families_can_be_chosen(check):
    planted = PLANTED["relu_clamped_at_six"]
    kernel = planted.kernel(bug=True)
    assert check(planted.problem, impl=kernel, families="small").passed[0].families == (
        "tame",
        "small",
    )
    finding = only_finding(check(planted.problem, impl=kernel, families=["offset"]))
    assert finding.details["family"] == "offset"
    assert finding.message.endswith("(inputs: offset)")
    assert "--families offset" in finding.origin.reproduce


@pytest.mark.parametrize("option", [{"families": "huge"}, {"threads": [0]}, {"repeat": 0}])
def test_a_bad_option_is_named(check, option):
    with pytest.raises(DnntoolError, match=r"family 'huge'|threads must|repeat must"):
        check(RELU, **option)


def test_each_thread_count_is_a_case(check):
    def wrong_on_six(call):
        call["dst"].array[0, 0] += call.impl.engine.threads == 6

    result = check(RELU, impl=relu(after=wrong_on_six), threads=[2, 6])
    assert [(case.threads, case.status) for case in result.cases] == [(2, "passed"), (6, "failed")]
    assert "--threads 6" in only_finding(result).origin.reproduce


def test_more_repeats_find_a_rarer_race(check):
    calls = []

    def wrong_once_late(call):
        calls[:] = [sum(calls) + 1]
        call["dst"].array[0, 0] += calls[0] == 400

    kernel = relu(after=wrong_once_late)
    assert check(RELU, impl=kernel).ok
    assert only_finding(check(RELU, impl=kernel, repeat=500)).rule == "nondeterministic"


def test_the_command_takes_threads_families_and_repeats():
    words = ["--threads", "1,9", "--families", "ties", "--repeat", "3", "--json"]
    result = CliRunner().invoke(command, ["--problem", str(RELU), *words])
    cases = json.loads(result.stdout)["passed"]
    assert [(case["threads"], case["families"]) for case in cases] == [
        (1, ["tame", "ties"]),
        (9, ["tame", "ties"]),
    ]


def test_saturation_without_vnni_is_a_note(check):
    problem = PLANTED["sums_in_s16"].problem
    (case,) = check(problem, get_engine("onednn", lib=path_of("wheel"), isa="avx2")).passed
    assert WITHOUT_VNNI in case.notes
    engine = get_engine("numpy")
    engine.isa = "avx2"
    assert check(problem, engine, impl=PLANTED["sums_in_s16"].kernel(bug=True)).failed


def test_saturation_in_a_product_with_one_output_channel_is_no_finding(check):
    cpu.require(cpu.AVX512)
    engine = get_engine("onednn", lib=path_of("conda"), isa="avx512_core")
    problem = build.inner_product(t(8, 76, dtype="s8"), t(1, 76, dtype="s8"), t(8, 1))
    (case,) = check(problem, engine, impl="x64:gemm_s8s8s32:jit").passed
    assert WITHOUT_VNNI in case.notes


def test_the_race_in_the_int8_deconvolution_is_called_a_race(check):
    cpu.require(cpu.VNNI)
    engine = get_engine("onednn", lib=path_of("conda"))
    if not engine.version.startswith("3.13"):
        pytest.skip("the race is in oneDNN 3.13")
    problem = Problem.parse(
        "deconvolution,forward_inference,src:s8::blocked:acdb::f0 wei:s8:a:any:any::f0 "
        "dst:f32::blocked:acdb::f0,,alg:deconvolution_direct,"
        "mb2_ic12oc15_ih6oh11kh3sh2dh0ph1_iw5ow9kw3sw2dw0pw1"
    )
    alone, together = check(problem, engine, threads=[1, 2], repeat=200).cases
    assert alone.status == "passed"
    assert [finding.rule for finding in together.findings] == ["nondeterministic"]


def test_a_large_problem_in_a_long_run_gets_fewer_families_and_says_so(check):
    large = build.eltwise(t(1024, 1024), "relu")
    assert Effort.of(large, False, share_of_run(1)).most_families >= len(FAMILIES)
    result = check([large, *[RELU] * 79], checks="reference")
    assert len(result.passed) == 80
    assert len(result.cases[0].families) == 2
    assert "--families all" in result.cases[0].notes[0]
    assert not any(case.notes for case in result.cases[1:])


def test_families_fit_the_arguments_and_do_not_depend_on_each_other():
    for problem in list(kinds.examples().values())[::9]:
        tame = make_inputs(problem)
        forward, backward = Drawer(problem, tame, 3), Drawer(problem, tame, 3)
        drawn = {name: forward.inputs(name) for name in FAMILIES}
        assert drawn["full"]
        for name in reversed(FAMILIES):
            again = backward.inputs(name)
            for argument, values in (drawn[name] or {}).items():
                assert (values.shape, values.dtype) == (tame[argument].shape, tame[argument].dtype)
                assert np.asarray(values).tobytes() == np.asarray(again[argument]).tobytes()
