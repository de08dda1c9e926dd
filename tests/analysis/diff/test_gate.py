"""The time of a step, against made-up programs whose true time is known."""

import random
from pathlib import Path
from typing import NamedTuple

import pytest

from dnntool.analysis.diff import diff
from dnntool.analysis.select import select
from dnntool.report.html.markup import to_text
from dnntool.report.text.diff import render
from dnntool.trace import Selection, read_logs, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, matmul, relu


class Call(NamedTuple):
    info: str
    ms: float = 1.0
    pause_ms: float = 0.05  # the program's own time before the call
    create_ms: float = 0.01


def step_of_resnet():
    lines = (
        (Path(__file__).parents[3] / "sample_logs/resnet50_f32_nchw.log").read_text().splitlines()
    )
    calls = [line.partition(",exec,")[2].rpartition(",") for line in lines if ",exec," in line]
    return [Call(info, float(ms)) for info, _, ms in calls[-79:]]


RESNET = step_of_resnet()
BLOCK = [Call(conv(32)), Call(relu("1x32x28x28"))]
SMALL = [Call(conv(16)), *BLOCK * 2, Call(matmul())]


def text_of(calls, *, stamps=True, prefix=""):
    now, lines = 1.8e12, []
    for call in calls:
        now += call.pause_ms
        for line, ms in ((log.hit, call.create_ms), (log.run, call.ms)):
            lines.append((f"{now:.6f}," if stamps else "") + line(call.info, ms))
            now += ms
    return log.text([*log.header(), *lines], prefix)


def trace(calls, **options):
    return read_text(text_of(calls, **options))


def wall(step):
    return sum(call.ms + call.pause_ms + call.create_ms for call in step)


def changed(step, **fields):
    return [call._replace(**fields) for call in step]


def repeated(step, times, only=""):
    return [call for call in step for _ in range(times if only in call.info else 1)]


IDLE = changed(RESNET, pause_ms=3)
PAIRS = {
    "the same": (RESNET, RESNET),
    "every call twice": (RESNET, repeated(RESNET, 2)),
    "the heavy calls three times": (RESNET, repeated(RESNET, 3, ",convolution,")),
    "the cache is off": (RESNET, changed(RESNET, create_ms=1.5)),
    "the time between calls grew": (RESNET, IDLE),
    "work moved into oneDNN": (IDLE, [call._replace(ms=2 * call.ms) for call in RESNET]),
    "more blocks": (SMALL, [SMALL[0], *BLOCK * 6, SMALL[-1]]),
    "every call of a small model twice": (SMALL, repeated(SMALL, 2)),
    "a layer left oneDNN": (SMALL, [SMALL[0]._replace(pause_ms=9), *SMALL[1:-1]]),
}


@pytest.mark.parametrize("steps", [3, 10, 25])
@pytest.mark.parametrize("name", PAIRS)
def test_change_is_that_of_the_wall_time_of_a_step(name, steps):
    for old, new in (PAIRS[name], PAIRS[name][::-1]):
        result = diff(trace(old * 10), trace(new * steps))
        assert (result.basis, result.unit) == ("wall", "iteration")
        assert result.change == pytest.approx(wall(new) / wall(old) - 1, abs=1e-3)
        side = result.after
        assert side.between_ms == pytest.approx(sum(call.pause_ms for call in new), abs=0.01)
        parts = side.total_ms + side.stall_ms + side.create_ms + side.between_ms
        assert parts == pytest.approx(side.step_ms)


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_give_their_true_ratio(seed):
    draw = random.Random(seed)
    layers = [conv(8 * n) for n in range(1, draw.randint(4, 12))]

    def program():
        calls = [Call(info, draw.uniform(0.1, 3), draw.uniform(0, 2)) for info in layers]
        return [call for call in calls for _ in range(draw.randint(1, 3))]

    old, new = program(), program()
    set_up = [Call(log.reorder("8x8", "ab", "ba"), 50, 900)] * draw.randint(0, 2)
    cut = new[: draw.randrange(len(new))]
    result = diff(trace(old * draw.randint(4, 30)), trace(set_up + new * draw.randint(5, 30) + cut))
    assert result.change == pytest.approx(wall(new) / wall(old) - 1, abs=1e-3)


@pytest.mark.parametrize(
    ("before", "after", "cause"),
    [
        (RESNET * 10, RESNET[:12], "ended early|ends early"),
        (RESNET * 10, RESNET + RESNET[:40], "ended early|ends early"),
        (SMALL * 10, SMALL[:5], "second run ends early"),  # its two blocks look like a loop
        (SMALL * 10, [SMALL[0], *repeated(BLOCK, 2) * 3], "second run ends early"),
        (SMALL[:5], SMALL * 10, "first run ends early"),
        (RESNET, RESNET[:12], "ends early|ended early"),
        (RESNET * 5, [Call(matmul()), Call(relu("8x8"))] * 5, "no layer in common"),
        (SMALL * 9 + [Call(matmul(7)), Call(relu("7x7"))] * 9, SMALL * 9, "ends early"),
        (SMALL * 9 + [Call(matmul(7)), Call(relu("7x7"))] * 9, SMALL * 12, "2 loops"),
    ],
)
def test_runs_that_cannot_be_compared(before, after, cause):
    result = diff(trace(before), trace(after))
    assert result.change is None
    assert any(words in result.incomparable for words in cause.split("|"))
    assert "less time" not in to_text(render(result))


def test_the_command_exits_2_with_the_cause(cli, tmp_path):
    before, after = tmp_path / "a.log", tmp_path / "b.log"
    before.write_text(text_of(SMALL * 10))
    after.write_text(text_of(SMALL[:5]))
    done = cli("diff", before, after, "--json")
    assert (done.returncode, done.json["change"]) == (2, None)
    assert "ends early" in done.stderr and "ends early" in done.json["incomparable"]


@pytest.mark.parametrize(("status", "change"), [(1, None), (-11, None), (-2, 0), (143, 0)])
def test_a_program_that_failed_between_two_steps(status, change):
    after = read_text(text_of(SMALL * 5) + f"dnntool_verbose,v1,exit,{status}\n")
    assert diff(trace(SMALL * 5), after).change == change


def test_a_step_that_was_cut_short_is_left_out():
    result = diff(trace(SMALL * 10), trace(SMALL * 6 + SMALL[:2]))
    assert result.change == pytest.approx(0, abs=1e-4)
    assert "ends in the middle of a step" in result.notes[0]


def test_a_stall_counts_if_it_recurs():
    stalled = [SMALL[0]._replace(pause_ms=100.05), *SMALL[1:]]
    once = diff(trace(SMALL * 21), trace(SMALL * 10 + stalled + SMALL * 10))
    assert once.change == pytest.approx(0, abs=1e-3)
    assert "100 ms longer than any other" in once.notes[0]
    often = diff(trace(SMALL * 21), trace(SMALL + (SMALL * 4 + stalled) * 4))
    assert often.change == pytest.approx(20 / wall(SMALL), rel=1e-3)


def test_calls_in_every_fourth_step_are_spread_over_the_steps():
    result = diff(trace(SMALL * 30), trace((SMALL * 4 + [Call(conv(16), 3.94)]) * 10))
    assert result.change == pytest.approx(1 / wall(SMALL), rel=1e-2)


def test_a_step_that_runs_the_model_twice_shows_in_its_pauses():
    loading = [SMALL[0]._replace(pause_ms=2), *SMALL[1:]]
    twice = diff(trace(loading * 10), trace((loading + SMALL) * 10))
    assert twice.change == pytest.approx(wall(SMALL) / wall(loading), rel=0.02)
    # The same rhythm, from a program that prints a line after every second step.
    assert -0.2 < diff(trace((loading + SMALL) * 10), trace(SMALL * 10)).change < 0


@pytest.mark.parametrize("steps", [4, 8])
def test_a_log_of_equal_blocks_compares_with_one_of_whole_steps(steps):
    gelu = Call(relu("1x64x3072"), 0.05)
    f32 = [gelu._replace(pause_ms=12)] * 6
    bf16 = [Call(matmul(dtype="bf16"), 3), gelu] * 6 + [Call(matmul(1, dtype="bf16"))]
    result = diff(trace(f32 * 8), trace(bf16 * steps))
    assert result.change == pytest.approx(wall(bf16) / wall(f32) - 1, abs=1e-3)
    unstamped = diff(trace(f32 * 8, stamps=False), trace(bf16 * steps))
    assert unstamped.change is None and "without timestamps" in unstamped.incomparable


def test_distilbert_is_faster_in_bf16(samples):
    f32, bf16 = (read_logs([samples / f"distilbert_{t}_varlen.log"]) for t in ("f32", "bf16"))
    result = diff(f32, bf16)
    assert result.change == pytest.approx(-0.6, abs=0.02)
    assert result.after.total_ms > 20 * result.before.total_ms


def test_single_passes_are_compared_whole():
    deep = [SMALL[0], *BLOCK * 8, SMALL[-1]]
    result = diff(trace(SMALL), trace(deep))
    assert (result.unit, result.change) == ("run", pytest.approx(2, abs=0.03))


def test_each_loop_counts_as_often_as_in_the_first_run():
    other = [Call(matmul(7), 4), Call(relu("7x7"), 4)]
    result = diff(trace(SMALL * 11 + other * 21), trace(SMALL * 16 + changed(other, ms=8) * 31))
    assert result.change == pytest.approx(160 / (10 * wall(SMALL) + 20 * wall(other)), rel=1e-3)


def test_ranks_are_averaged_and_each_must_get_through():
    def ranks(*programs):
        return read_text("".join(text_of(p, prefix=f"[rank{n}]:") for n, p in enumerate(programs)))

    slow = changed(SMALL, pause_ms=1.11)
    assert diff(ranks(*[SMALL * 9] * 2), ranks(*[SMALL * 5] * 4)).change == pytest.approx(0)
    result = diff(ranks(*[SMALL * 9] * 2), ranks(SMALL * 9, slow * 20))
    assert result.change == pytest.approx(0.5, abs=1e-3)
    assert diff(ranks(*[SMALL * 9] * 2), ranks(SMALL * 9, SMALL[:2])).change is None


def test_calls_in_no_order_are_counted_into_steps():
    def shuffled(step, steps):
        draw = random.Random(steps)
        return trace([call for _ in range(steps) for call in draw.sample(step, len(step))])

    step = [Call(conv(8 * n)) for n in range(1, 7)] + [Call(relu("8x8"))]
    assert diff(shuffled(step, 40), shuffled(step, 90)).change == pytest.approx(0, abs=0.03)
    heavier = repeated(step, 3, "convolution")
    result = diff(shuffled(step, 40), shuffled(heavier, 90))
    assert result.change == pytest.approx(19 / 7 - 1, abs=0.1)


def test_the_pause_between_runs_in_one_file_is_no_stall():
    first = text_of(SMALL * 5)
    runs = (first.replace(",18000000", f",180000{n}0") for n in range(3))
    assert diff(trace(SMALL * 5), read_text("".join(runs))).change == pytest.approx(0, abs=1e-3)


def test_filters_choose_what_is_judged():
    def compared(**filters):
        after = [call._replace(pause_ms=5) for call in repeated(SMALL, 2, "convolution")]
        runs = trace(SMALL * 10), trace(after * 20)
        return diff(*(select(each, Selection.of(**filters)) for each in runs))

    result = compared(kind="convolution")
    assert result.change == pytest.approx(1)
    assert "calls that pass the filters" in result.notes[0]
    assert compared(kind="matmul").change == pytest.approx(0)
    assert compared(steady=True).change == compared().change
    assert compared(since_ms=10).change == pytest.approx(compared().change, rel=1e-3)


def doubts(before, after):
    return [note for note in diff(trace(before), trace(after)).notes if "dnntool.scope" in note]


def test_two_passes_that_may_be_one_step_are_pointed_out():
    once = [SMALL[0]._replace(pause_ms=5), *SMALL[1:]]
    twice = once + SMALL
    for steps in (5, 7):  # as many passes as before, or a number that is no multiple
        (note,) = doubts(once * 10, twice * steps)
        assert "second run pauses longer after every 2 steps" in note and "more time" in note
    (note,) = doubts(twice * 7, once * 10)
    assert "first run pauses longer" in note and "less time" in note
    (note,) = doubts(SMALL * 10, SMALL * 20)
    assert "2 times as long as shown" in note
    assert doubts(once * 10, once * 14) == doubts(twice * 5, twice * 5) == []
