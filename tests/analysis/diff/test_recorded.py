"""A diff of recorded runs compares their steps, and explains the change."""

import json
import random

import pytest

from dnntool.analysis.diff import diff
from dnntool.analysis.select import select
from dnntool.report.html.markup import to_text
from dnntool.report.html.pages import diff_page
from dnntool.report.text.diff import render
from dnntool.trace import Selection, read_logs, read_text
from tests.analysis.steps import lines
from tests.analysis.steps.lines import op, sample, scope, sgemm, step


def one_step(at, mkl, own, is_sampled, name, kind, has_onednn, sizes):
    """A step of 2 ms more than its time in MKL and in PyTorch's own code. Returns its end too."""
    ms = mkl + own + 2
    always = (lines.gelu(at + mkl + 0.5, 1) if has_onednn else "") + step(at, ms, name, kind)
    if not is_sampled:
        return always, at + ms
    layers = scope("fc", at, mkl + 0.25) + scope("act", at + mkl + 0.25, own + 1.5)
    operators = op(
        "aten::addmm",
        at,
        mkl + 0.01,
        f"f32:{sizes[2]} f32:{sizes[0]}x{sizes[1]} f32:{sizes[1]}x{sizes[2]}",
    )
    operators += op("aten::gelu", at + mkl + 0.3, own + 1.4)
    return sample(at, ms, sgemm(*sizes, mkl), layers, always) + operators, at + ms


def program(
    count=12,
    mkl=4.0,
    own=4.0,
    name="Net",
    kinds=("model",),
    gaps=(0.01,),
    has_onednn=True,
    sizes=(8, 16, 32),
    noise=0.0,
    seed=0,
    at=0.0,
    slower=None,
):
    """Warm-up takes 5 times as long, and a sampled step twice, with a long pause after it."""
    rng, text, seen = random.Random(seed), lines.info(), dict.fromkeys(kinds, 0)
    for n in range(count * len(kinds)):
        kind = kinds[n % len(kinds)]
        factor = {0: 5, 2: 2}.get(seen[kind], 1) * (1 + rng.uniform(-noise, noise))
        factor *= 2 if kind == slower else 1
        is_sampled = seen[kind] in (0, 2)
        at += gaps[n % len(gaps)]
        more, at = one_step(
            at, mkl * factor, own * factor, is_sampled, name, kind, has_onednn, sizes
        )
        text, at = text + more, at + (30 if is_sampled else 0)
        seen[kind] += 1
    return text


def compared(before, after):
    return diff(read_text(before), read_text(after))


def changed(result, by):
    return {name: status for name, status, *_ in result.by(by).rows() if status != "same"}


@pytest.mark.parametrize("has_onednn", [(True, True), (False, True), (False, False)])
def test_a_change_is_explained_by_library_operator_and_module(has_onednn):
    before, after = program(has_onednn=has_onednn[0]), program(30, 14, has_onednn=has_onednn[1])
    result = compared(before, after)
    assert result.change == pytest.approx(1, abs=0.01)
    assert changed(result, "library")["mkl"] == "slower"
    assert changed(result, "operator") == {"aten::addmm": "slower"}
    assert changed(result, "module") == {"fc": "slower"}
    for by in ("library", "operator", "module"):
        assert result.by(by)["ms_after"].sum() == pytest.approx(result.after.step_ms)
    assert json.loads(json.dumps(result.to_json()))["by_operator"][0]["name"] == "aten::addmm"
    assert "aten::addmm" in to_text(render(result)) and "aten::addmm" in diff_page(result)


@pytest.mark.parametrize("seed", range(5))
def test_noise_alone_blames_nothing(seed):
    result = compared(program(40, noise=0.1, seed=seed), program(25, noise=0.1, seed=seed + 9))
    assert abs(result.change) < 0.05
    assert set(result.explanation["status"]) == {"same"}


def test_kinds_are_paired_also_when_the_class_changes():
    kinds = ("model", "decode", "decode", "decode")
    result = compared(program(kinds=kinds), program(6, kinds=kinds, name="Fast", slower="decode"))
    changes = {kind.kind: kind.change for kind in result.steps}
    assert changes == pytest.approx({"prefill": 0, "decode": 0.8}, abs=0.01)
    assert result.change == pytest.approx(0.6, abs=0.01)


def test_the_eager_calls_before_scripting_are_set_up():
    result = compared(program(), program(3) + program(mkl=2, name="ScriptModule", at=1000))
    assert result.change == pytest.approx(-0.2, abs=0.01)
    assert any("3 steps of Net" in note for note in result.notes)


def test_time_between_steps_counts():
    result = compared(program(), program(gaps=(10,)))
    assert result.change == pytest.approx(1, abs=0.01)
    assert changed(result, "library") == {"between": "slower"}


def test_a_step_that_runs_the_model_twice():
    result = compared(program(30, gaps=(2,)), program(60, gaps=(2, 0.01)))
    assert result.change == pytest.approx(22 / 12 - 1, abs=0.02)
    assert compared(program(30, gaps=(2,)), program(60, gaps=(2,))).change == pytest.approx(
        0, abs=0.01
    )


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (program() + "dnntool_verbose,v1,exit,-11\n", "failed with status -11"),
        (program(1), "ended early"),
        (program(name="Other", sizes=(3, 5, 7)), "different programs"),
        (program(kinds=("training",), name="SGD"), "12 steps of training with SGD"),
    ],
    ids=["crashed", "one step", "other model", "other kind"],
)
def test_runs_that_cannot_be_compared(after, cause):
    result = compared(program(), after)
    assert result.change is None and cause in result.incomparable


def test_a_recorded_run_against_a_plain_log_leaves_sampled_steps_out():
    plain = "".join(lines.gelu(10.01 * n, 1) for n in range(20))
    assert compared(plain, program()).change == pytest.approx(0, abs=0.01)
    assert compared(program(mkl=14), plain).change == pytest.approx(-0.5, abs=0.01)
    assert "never calls oneDNN" in compared(plain, program(has_onednn=False)).incomparable


def test_a_filter_judges_only_its_calls():
    selection = Selection.of(kind="eltwise")
    result = diff(*(select(read_text(program(mkl=ms)), selection) for ms in (4, 14)))
    assert result.change == pytest.approx(0) and result.explanation.is_empty()


def test_the_gate_works_with_no_call_of_onednn(cli, tmp_path):
    for name, mkl in (("a", 4), ("b", 14)):
        (tmp_path / name).write_text(program(mkl=mkl, has_onednn=False))
    done = cli("diff", tmp_path / "a", tmp_path / "b", "--fail-above", 10)
    assert done.returncode == 1 and "aten::addmm" in done.stdout
    assert cli("diff", tmp_path / "b", tmp_path / "a", "--fail-above", 10).returncode == 0


def test_a_stall_of_onednn_in_the_sampled_step_is_no_change():
    stalled = program().replace(lines.gelu(90.53, 1), lines.gelu(90.53, 9))
    assert stalled != program()
    after = dict(compared(program(), stalled).by("library")["name", "ms_after"].rows())
    assert after["onednn"] == pytest.approx(1)


def test_a_slow_rank_is_no_stall(tmp_path):
    for rank, mkl in enumerate((4, 14)):
        (tmp_path / f"{rank}.log").write_text(program(mkl=mkl, has_onednn=False))
    result = diff(read_text(program(has_onednn=False)), read_logs([str(tmp_path)]))
    assert result.change == pytest.approx(0.5, abs=0.01)
    assert result.by("library").row(0, named=True)["ms_after"] == pytest.approx(9, rel=0.1)
