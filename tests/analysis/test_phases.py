import random

import pytest

from dnntool.analysis.phases import phases
from dnntool.analysis.select import select
from dnntool.trace import Selection, read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, matmul, miss, reorder, run

PASS = [run(conv(32)), *[run(conv(64)), run(conv(128))] * 6, run(matmul())]


@pytest.mark.parametrize(
    ("name", "loops"),
    [
        ("resnet50_f32_nchw", [("exact", 79, 5)]),
        ("cnn_train_f32", [("exact", 48, 6)]),
        ("lstm_f32", [("exact", 12, 5), ("exact", 34, 3)]),
        ("distilbert_bf16_varlen", [("shapes vary", 42, 16)]),
        ("cnn_2procs_one_pipe", [("interleaved", 24, 40)]),
        ("capi_plain_layouts_v3_13", []),
        ("all_kinds", []),
    ],
)
def test_recorded_loops(samples, name, loops):
    trace = read_logs([samples / f"{name}.log"])
    found = phases(trace)
    assert [(loop.order, loop.period, loop.iterations) for loop in found.loops] == loops
    assert found.warmup_ms + found.steady_ms == pytest.approx(trace.execs["ms"].sum())
    assert found.apply(trace).execs.height == found.steady_calls


def steady_state(trace):
    return select(trace, Selection(steady=True))


def test_the_blocks_of_one_forward_pass_are_no_loop(samples):
    trace = read_logs([samples / "resnet50_f32_nchw.log"])
    assert not phases(trace.but(events=trace.execs.head(79))).found


def test_set_up_the_first_pass_and_a_cut_last_one_are_dropped():
    set_up = [run(reorder(f"{n}x8", "ab", "ba")) for n in range(1, 9)]
    steady = steady_state(log.trace([*set_up, miss(conv(32)), *PASS * 5]))
    assert steady.events["line"].to_list() == list(range(27, 83))
    assert steady_state(log.trace(PASS * 5 + PASS[:3])).events.height == 4 * len(PASS)


def test_slow_early_iterations_are_warm_up():
    times = [30, 9, 4] + [1] * 17
    (loop,) = phases(log.trace([run(conv(), ms) for ms in times])).loops
    assert (loop.warmup_iterations, loop.iteration_ms) == (3, 1)


def test_each_source_has_its_own_phases():
    ranks = [PASS * 3, [run(matmul(depth=depth)) for depth in range(1, 6)], PASS[:2] * 4]
    text = "".join(log.text(lines, f"[rank{n}]:") for n, lines in enumerate(ranks))
    counts = steady_state(read_text(text)).events["source"].value_counts().sort("source")
    assert counts["count"].to_list() == [28, 5, 6]


@pytest.mark.parametrize("seed", range(20))
def test_any_period_is_found(seed):
    choose = random.Random(seed)
    body = [run(conv(choose.randrange(1, 5))) for _ in range(choose.randrange(60))] + [
        run(matmul())
    ]
    choose.shuffle(body)
    iterations = choose.randrange(2, 9)
    (loop,) = phases(log.trace(body * iterations)).loops
    assert (loop.period, loop.iterations) == (len(body), iterations)
