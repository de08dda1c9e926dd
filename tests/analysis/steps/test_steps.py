import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnntool
from dnntool.analysis.steps.parts import anatomy
from dnntool.trace import read_text
from tests.analysis.steps import lines
from tests.analysis.steps.lines import forward, gelu, op, sample, scope, sgemm, step


def trace_of(*parts):
    return dnntool.Trace(**vars(read_text("".join(parts))))


def near(expected):
    return pytest.approx(expected, abs=0.05)


def totals(trace, by, **filters):
    return dict(trace.top(by, **filters).rows[by, "ms"].rows())


def kinds(*parts):
    return {kind.name: kind.count for kind in trace_of(*parts).summary().steps.kinds}


def test_each_millisecond_belongs_to_one_library_operator_and_module():
    trace = trace_of(lines.run())
    summary = trace.summary()
    main = summary.steps.main
    assert (main.count, main.warm_up, main.sampled, main.median_ms) == (10, 1, 1, near(10))
    shares = {"onednn": 0.1, "mkl": 0.4, "framework": 0.3, "outside": 0.2}
    assert main.by_library == pytest.approx(shares, abs=0.001)
    assert (summary.exec_calls, summary.exec_ms) == (10, 10)
    assert totals(trace, "library") == near({name: 100 * share for name, share in shares.items()})
    assert totals(trace, "module") == near({"fc": 60, "act": 25, "Net": 15})
    operators = {"aten::addmm": 50, "aten::gelu": 25, "(none)": 20, "aten::linear": 5}
    assert totals(trace, "operator") == near(operators)
    assert totals(trace, "impl") == near({"mkl:sgemm": 40, "jit:avx2": 10})
    assert main.by("path")["path"][0] == "aten::linear → aten::addmm"


def test_the_recorders_own_work_is_not_the_programs():
    log = lines.run().replace("matmul:highest", "matmul:highest own_ms:1.5")
    assert trace_of(log).summary().steps.main.by_library["outside"] == pytest.approx(
        1 / 17, abs=1e-3
    )
    assert trace_of(log).top("library").ms == near(100)


def test_filters_choose_steps_and_parts():
    trace = trace_of(lines.run())
    assert totals(trace, "library", module="fc") == near({"mkl": 40, "framework": 15, "outside": 5})
    assert totals(trace, "operator", kind="eltwise") == near({"aten::gelu": 10})
    assert trace.top("library", steady=True).ms == near(90)
    late = trace.filter(since_ms=99)  # no sampled step lies in it
    assert late.summary().steps.main.count == 5 and totals(late, "library")["mkl"] == near(20)
    assert late.modules().filter(module="fc")["entries", "wall_ms"].row(0) == (5, near(30))
    assert trace.summary(kind="reorder").steps.main.median_ms == near(10)


def test_a_step_with_other_calls_than_the_sampled_ones_gets_no_guessed_layer():
    odd = gelu(201, 1) + gelu(203, 1) + scope("Net", 200, 10) + step(200, 10)
    assert totals(trace_of(lines.run(), odd), "module", kind="eltwise") == {"act": 10, "Net": 2}


def test_sampled_and_cold_steps_do_not_set_the_time():
    run = [step(0, 500), step(500, 90), sample(600, 30, step(600, 30)), step(700, 10)]
    main = trace_of(*run, *(step(1000 + 20 * n, 10) for n in range(4))).summary().steps.main
    assert (main.count, main.warm_up, main.median_ms) == (8, 3, near(10)) and main.is_cold


@pytest.mark.parametrize(("sampled_ms", "is_cold"), [(19, False), (21, True)])
def test_a_step_that_sampling_slowed_is_not_taken_for_warm_up(sampled_ms, is_cold):
    run = [step(0, 500), step(500, 16), sample(600, sampled_ms, step(600, sampled_ms))]
    main = trace_of(*run, *(step(1000 + 20 * n, 10) for n in range(9))).summary().steps.main
    assert (main.warm_up, main.is_cold) == (2 + is_cold, is_cold)


def test_what_counts_as_a_step():
    passes = [step(10 * n, 4) for n in range(6)]
    updates = [step(20 * n, 19, "SGD", "training") for n in range(3)]
    assert kinds(*passes, *updates) == {"training with SGD": 3}
    assert kinds(*passes, step(0, 60, "main", "scope")) == {"Net": 6}
    assert kinds(*passes, *(step(30 * n, 29, "ask", "scope") for n in range(2))) == {"ask": 2}
    assert kinds(*(step(10 * n, 5, f"batch {n}", "scope") for n in range(4))) == {"batch N": 4}
    epochs = [step(0, 39.5, "epoch", "scope"), step(39.6, 20, "epoch", "scope")]
    assert kinds(*passes, *updates, *epochs) == {"training with SGD": 3}
    two_ranks = [step(10 * n, 4, thread=f"{p}/{p}") for n in range(3) for p in (1, 2)]
    assert kinds(*two_ranks) == {"Net": 3}


def test_without_operators_only_onednn_is_told_from_the_rest(cli, tmp_path):
    log = "".join(gelu(20 * n + 1, 3) + step(20 * n, 10, "frame", "scope") for n in range(4))
    main = trace_of(log).summary().steps.main
    assert main.sampled == 0 and main.by_library["onednn"] == pytest.approx(0.3, abs=0.001)
    (tmp_path / "log").write_text(log)
    shown = cli("summary", tmp_path / "log").stdout
    assert "70.0%  elsewhere" in shown and "outside any operator" not in shown


def test_mkl_calls_go_to_the_operator_that_made_them():
    attention = "aten::_scaled_dot_product_flash_attention_for_cpu"
    calls = [sgemm(4, 4, 8, 1), sgemm(4, 4, 8, 9, tid=1), sgemm(4, 8, 4, 1), sgemm(8, 16, 32, 0.5)]
    operators = [
        op("aten::mm", 0.1, 0.8, "bf16:2x3 bf16:3x5"),
        op(attention, 1, 5, "f32:1x2x4x4"),
        op("aten::addmm", 7, 1, "f32:32 f32:8x16 f32:16x32"),
    ]
    trace = trace_of(sgemm(9, 9, 9, 50), sample(0, 10, *calls, step(0, 10)), *operators)
    assert totals(trace, "operator", impl="mkl") == near({attention: 2, "aten::addmm": 0.5})
    assert trace.summary().steps.unplaced_mkl_ms == 0
    stray = trace_of(sample(0, 10, sgemm(7, 7, 7, 6), step(0, 10)), *operators)
    assert stray.summary().steps.unplaced_mkl_ms == 6


@st.composite
def nested(draw, start=0.0, ms=64.0, depth=0):
    """Returns operator lines in a stretch, and the own time of each."""
    cuts = sorted(draw(st.sets(st.integers(0, 8), max_size=4))) if depth < 3 else []
    text, own, outer_ms = "", {}, 0.0
    for first, last in zip(cuts[::2], cuts[1::2], strict=False):
        begin, length = start + ms * first / 8, ms * (last - first) / 8
        inner_text, inner_own, inner_ms = draw(nested(begin, length, depth + 1))
        name = f"op{depth}at{begin}"
        text += op(name, begin, length) + inner_text
        own |= inner_own | {name: length - inner_ms}
        outer_ms += length
    return text, own, outer_ms


@given(nested())
def test_any_nesting_of_operators_is_divided_exactly(operators):
    text, own, _ = operators
    parts = anatomy(trace_of(sample(0, 64, step(0, 64)), text)).parts
    assert parts["ms"].sum() == near(64)
    found = dict(parts["operator", "ms"].group_by("operator").sum().rows())
    assert {name: found.get(name, 0) for name in own} == near(own)


def test_names_from_a_log_stay_text_and_cut_lines_are_damage(cli, tmp_path):
    name = "[/b]\x1b[2J,cpu_ms:1"
    log = sample(0, 9, step(0, 9, name)) + op(name, 1, 5) + forward(20)[:-25] + "\n"
    (tmp_path / "log").write_text(log)
    shown = cli("summary", tmp_path / "log").stdout
    assert shown.count(r"[/b]\x1b[2J,cpu_ms:1") == 2 and "1 line cut short" in shown


def test_numbered_scopes_are_one_kind_of_step_and_numbered_models_are_not():
    from dnntool.analysis.steps.recorded import all_steps
    from dnntool.trace import read_text

    spans = [("model", f"Conv{n}d") for n in (1, 2, 3)] + [("scope", f"b{n}") for n in (1, 2, 3)]
    text = "".join(
        f"dnntool_verbose,v1,{10 * at + 10}.0,step,1/1,{kind},{name},cpu_ms:1.0,page_faults:0,5.0\n"
        for at, (kind, name) in enumerate(spans)
    )
    titles = all_steps(read_text(text))["step"].to_list()
    assert titles == ["Conv1d", "Conv2d", "Conv3d", "bN", "bN", "bN"]


def test_much_time_outside_operators_is_placed(cli, tmp_path):
    (tmp_path / "log").write_text(lines.run())
    shown = " ".join(cli("summary", tmp_path / "log").stdout.split())
    assert "Python calls 2 operators, with 1 ms outside for each" in shown
    assert "the largest part is 1.5 ms in the code of Net" in shown
    (tmp_path / "log").write_text(lines.run().replace("highest", "highest own_ms:1.5"))
    assert "Python calls" not in cli("summary", tmp_path / "log").stdout
