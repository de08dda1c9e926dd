"""Tuning against what the log says: MKL's calls, other libraries, cold weights and casts."""

from dataclasses import replace

import numpy as np
import pytest

from dnntool.analysis.weights import WeightUse
from dnntool.lab import cold_weights
from dnntool.lab.tune import bench, tune
from dnntool.lab.tune.options import Task
from dnntool.lab.tune.race import Race
from dnntool.lab.tune.result import PACKED, PACKED_LINEAR, Step
from dnntool.lab.tune.targets import targets
from dnntool.trace import read_logs, read_text
from tests import cpu
from tests.lab.tune import kernels
from tests.lab.tune.test_tune import AMPLE, engine_with, log, text_of
from tests.plugins.onednn.builds import engine_of, path_of

MIB = 1 << 20


def matmul(k, n, impl="x", ms=1, rows=1):
    descs = " ".join(f"{name}:f32::blocked:ab::f0" for name in ("src", "wei", "dst"))
    shape = f"{rows}x{k}:{k}x{n}"
    return f"onednn_verbose,v1,primitive,exec,cpu,matmul,{impl},undef,{descs},,,{shape},{ms}\n"


def sgemm(m, time, thread=0, threads=1):
    call = f"SGEMM(T,N,{m},8,64,0x1,0x2,64,0x3,64,0x4,0x5,{m})"
    return f"MKL_VERBOSE {call} {time} CNR:OFF Dyn:1 FastMM:1 TID:{thread}  NThr:{threads}\n"


def header(version):
    return (
        f"onednn_verbose,v1,info,oneDNN v{version} (commit N/A)\n"
        "onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:1\n"
    )


def test_the_working_set_is_one_pass_of_the_model_not_one_layer():
    model = read_text((matmul(512, 512) * 6 + matmul(512, 1024)) * 3)
    assert WeightUse(model).working_set(0) == 8 * MIB
    benchmark = read_text(matmul(512, 512) * 18 + matmul(512, 1024) * 3)
    assert WeightUse(benchmark).working_set(0) == MIB


def test_a_product_inside_a_parallel_region_has_no_weights(samples):
    trace = read_logs([samples / "mkl_and_onednn.log"])
    use = WeightUse(trace)
    constant = {str(trace.problem(sig).shape) for sig in range(9) if use.is_constant(sig)}
    assert "64x256:256x768" in constant and "32x64:64x32" not in constant  # that is attention


def test_each_call_reads_another_copy_of_the_weights(monkeypatch):
    monkeypatch.setattr(cold_weights, "cache_bytes", lambda: 2 * MIB)
    trace = read_text((matmul(512, 512) * 30 + matmul(512, 1024)) * 2)
    target = targets(trace, 1, None)[0][0]
    task = Task(engine_of("wheel").spec, target.logged.problem, "x", {}, True, 1, (), 0)
    read = []

    def time(calls):
        first = (*calls.before, calls.kernel)[0]
        read.extend(each for each in first.args.values() if each.name == "weights")
        return bench.Sample(1.0, 1.0, 0.0)

    monkeypatch.setattr(bench, "_time", time)
    monkeypatch.setattr(bench, "_SAMPLE_S", 600)
    for working_set, copies in (target.working_set, 6), (MIB, 1):
        read.clear()
        bench.set_up(replace(task, working_set=working_set))
        bench.call(bench.Bench.sample, 0)
        assert len({each.address for each in read}) == copies
        assert read[0].read().any() and np.array_equal(read[0].read(), read[1].read())


def test_bf16_pays_for_every_cast():
    problem = read_text(matmul(256, 256, rows=64)).problem(0)
    entries, _ = bench.set_up(Task(engine_of("wheel").spec, problem, "x", {}, True, 1, (), 0))
    reorders = {each.change: set(each.reorders) for each in entries}
    cpu.require(cpu.AVX512)
    assert reorders["bf16"] == {"src", "weights", "dst"}
    assert reorders[f"bf16 + {PACKED}"] == {"src", "dst"}


def test_lower_precision_is_net_of_the_layers_that_it_slows():
    result = tune(log("slow", 100, 100), engine_with(kernels.Slow, kernels.Right), **AMPLE)
    (tuned,) = result.problems

    def changes(tradeoff, loss_ms):
        win = replace(tuned.best, tradeoff=tradeoff, saving_ms=10.0)
        loss = replace(win, verdict="slower", saving_ms=0.0, loss_ms=loss_ms)
        problems = tuple(replace(tuned, candidates=(each,)) for each in (win, loss))
        return [each.saving_ms for each in replace(result, problems=problems).changes]

    assert (changes("precision", 4), changes("precision", 11), changes(None, 11)) == ([6], [], [10])


def test_no_win_is_claimed_over_a_pick_that_waited_for_cores(monkeypatch):
    monkeypatch.setattr(Race, "was_stalled", lambda _, index: index == 0)
    result = tune(log("slow", 100, 100), engine_with(kernels.Slow, kernels.Right), **AMPLE)
    assert not result.changes and "too busy to judge 1 problem" in text_of(result)


def test_a_far_faster_library_is_an_upgrade():
    trace = read_text(header("2.7.3") + matmul(64, 64, "ref:any", 1730) * 3)
    result = tune(trace, lib=path_of("wheel"), **AMPLE)
    assert result.problems[0].best.change.startswith("upgrade to oneDNN 3.2.0")
    assert result.share(result.saving_ms) > 0.9
    assert "To get it: upgrade to oneDNN 3.2.0" in text_of(result)


def test_the_same_library_is_no_upgrade_however_slow_the_log():
    trace = read_text(header("3.2.0") + matmul(64, 64, "ref:any", 1730) * 3)
    result = tune(trace, lib=path_of("wheel"), **AMPLE)
    assert result.share(result.saving_ms) < 0.1
    text = text_of(result)
    assert "upgrade" not in text and "No win beyond" not in text and "the machine" in text


def test_mkl_is_tuned_from_a_log_without_onednn():
    attention = sgemm(32, "900ms") + sgemm(32, "900ms", thread=1)
    trace = read_text((sgemm(128, "2s") + attention + sgemm(16, "1ns")) * 3)
    result = tune(trace, **AMPLE)
    linear, parallel, unbeatable = result.problems
    assert (result.engine, linear.best.how) == ("onednn", PACKED_LINEAR)
    assert parallel.picked.threads == 1 and parallel.best is None
    assert [each.tradeoff for each in parallel.wins] == ["code"]
    assert not unbeatable.wins
    assert "MKL ran this at" in text_of(result) and PACKED_LINEAR in text_of(result)

    stepped = replace(result, steps=(Step("model", 3000.0, {linear.logged.sig: 2000.0}),))
    assert stepped.step_saving_ms["model"] == pytest.approx(2000, rel=0.05)


def test_packing_a_matmuls_second_matrix_once_is_advised_on_a_condition():
    result = tune(read_text(sgemm(128, "2s") * 3), **AMPLE)
    (tuned,) = result.problems
    assert PACKED in tuned.best.label and result.saving_ms > 0
    said = " ".join(text_of(result).split())
    assert "second matrix of #0 to be constant" in said and "no saving is projected" in said
    saved = result.to_json()
    assert saved["unconditional_saving_ms"] == 0
    for each in saved["problems"][0]["candidates"]:
        assert each["assumes_constant"] == (PACKED in each["change"])

    other = replace(tuned.best, change="any layouts", saving_ms=7.0)
    both = replace(result, problems=(replace(tuned, candidates=(tuned.best, other)),))
    assert "the saving is 7 ms" in " ".join(text_of(both).split())
    alone = replace(result, problems=(replace(tuned, candidates=(other,)),))
    assert "constant" not in text_of(alone)


def test_fewer_threads_than_mkl_had_is_no_like_comparison():
    result = tune(read_text(sgemm(128, "2s", threads=64) * 3), threads=1, **AMPLE)
    assert result.saving_ms == 0 and "64 in the log, 1 here" in text_of(result)


def test_the_proven_fixes_of_a_fallback_are_timed_and_marked(samples):
    trace = read_logs([samples / "cnn_int8_ref_fallback_avx2.log"])
    path_of("torch")
    result = tune(trace, top=1, **AMPLE)
    (tuned,) = result.problems
    assert "oneDNN v3.12" in result.device and "(avx2)" in result.device
    assert tuned.picked.impl == tuned.logged.impl == "ref:any"
    padded = next(each for each in tuned.wins if "4 output channels a group" in each.label)
    assert (padded.impl, padded.tradeoff) == ("jit_uni_int8:avx2", "problem")
    assert all(each.tradeoff == "cpu" for each in tuned.candidates if "avx512" in each.impl)


def test_a_benchdnn_problem_is_not_spoken_of_as_a_log(cli):
    for command in "tune", "replay":
        done = cli(command, "--problem", "--matmul 64x64:64x64", "--lib", path_of("wheel"))
        assert "64x64:64x64" in done.stdout
        assert not any(words in done.stdout for words in ("the log", "The log", "log:"))
