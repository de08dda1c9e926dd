"""The views of a run that has steps, operators and calls of MKL."""

import pytest

import dnntool
from dnntool.trace.formats import own_writer
from tests.analysis.steps import lines
from tests.tui.driving import opened, piloted, sample

SMALL = (80, 24)


def without(text, *markers):
    return "".join(line for line in text.splitlines(True) if not line.startswith(markers))


@piloted
async def test_the_overview_leads_with_the_step_of_the_chosen_kind(log_of):
    others = [lines.step(300 + 5 * n, 2, name="Head") for n in range(4)]
    async with opened(log_of(lines.run(), *others), SMALL) as user:
        assert "Step 10 ms, median of 10 · Net" in user.sees
        assert user.line("MKL ▆").endswith("40.0% 4 ms") and "mkl:sgemm" in user.sees
        await user.press("l", "enter")
        assert "operator==aten::addmm" in user.sees and user.row[1:3] == ["matmul", "mkl:sgemm"]
        assert "10 calls, estimated from 2 measured" in user.sees
        await user.press("j")
        assert "PyTorch's own code" in user.sees
        await user.press("escape", "l", "j")
        assert "Step 2 ms, median of 4 · Head" in user.sees and "No operator was" in user.sees


@piloted
async def test_hotspots_by_library_cover_all_the_time(log_of):
    async with opened(log_of(lines.run())) as user:
        await user.press("2", "b", *["down"] * 4, "space", "enter")
        assert "Time in steps by library" in user.sees
        assert user.row[0] == "mkl" and "40.0%" in user.row
        await user.press("j", "j")
        assert user.row[0] == "outside" and "20.0%" in user.row


@piloted
async def test_the_module_tree_folds_and_has_a_flame_graph(log_of):
    async with opened(log_of(lines.run().replace("fc", "[red]fc"))) as user:
        await user.press("7")
        assert "▏[red]fc 60.0%" in user.sees and "▏matmul mkl:sgemm 40.0%" in user.sees
        await user.press("j", "j", "space")
        assert user.row[:3] == ["▸ [red]fc", "6 ms", "60.0%"] and "aten::addmm" not in user.sees
        await user.filter("act")
        assert "aten::gelu" in user.sees and "fc" not in user.sees and "▾ Net" in user.sees
        await user.press("escape", "g", "j", "j", "a")
        assert "aten::addmm" in user.sees
        await user.press("enter")
        assert user.row[:2] == ["aten::addmm", "mkl"] and "gelu" not in user.sees


@piloted
async def test_dispatch_shows_both_levels():
    async with opened(sample("resnet50_steps")) as user:
        await user.press("3")
        assert user.row[0] == "conv2d → _slow_conv2d_forward → MKL"
        assert "Why not oneDNN: on one thread" in user.sees
        await user.press("j")
        assert user.row[0].endswith("oneDNN") and "✓ jit:avx512_core" in user.sees
        await user.press("enter")
        assert "Candidates, in the order tried" in user.sees and "Where PyTorch" not in user.sees
        await user.press("escape")
        assert user.row[0].endswith("oneDNN")


@pytest.mark.parametrize("absent", [("onednn_",), ("onednn_", "MKL_")])
@piloted
async def test_a_run_with_no_call_of_onednn_fills_each_view_or_says_why(log_of, absent):
    async with opened(log_of(without(lines.run(), *absent)), SMALL) as user:
        seen = {
            "1": "Step 10 ms",
            "2": "aten::addmm" if "MKL_" in absent else "mkl:sgemm",
            "3": "linear → addmm",
            "v": "No oneDNN primitive has been created",
            "4": "warm-up 1 of Net",
            "5": "No oneDNN primitive has been created",
            "7": "Flame graph",
            "9": "model,Net",
        }
        for key, text in seen.items():
            await user.press(key)
            assert text in user.sees, user.sees
        await user.press("4", "+", "+", "enter", "1")
        assert "median of 2" in user.sees  # the range opens just after the first step does


@piloted
async def test_a_live_run_says_that_its_first_step_has_not_finished(log_of):
    async with opened(log_of(lines.info(), lines.gelu(1, 1)), SMALL) as user:
        assert user.row[0] == "Execute"
        await user.press("7")
        assert "No step has finished" in user.sees


@piloted
async def test_a_thinned_recording_says_so_in_every_view(log_of):
    start = lines.EPOCH + 0.1
    mark = own_writer.span_line("thinned", lines.THREAD, "", start, start)
    async with opened(log_of(lines.run(), mark)) as user:
        await user.press("2")
        assert "oneDNN's calls only in samples after 100 ms" in user.sees
    async with opened(log_of(lines.run())) as user:
        assert "only in samples" not in user.sees


@piloted
async def test_dispatch_and_findings_show_the_fixes_that_why_proves():
    log = sample("cnn_int8_ref_fallback_avx2")
    decision = dnntool.load(log).why().decisions[0]
    if not decision.fixes:
        pytest.skip("no installed oneDNN reproduces this fallback")
    proven = decision.fixes[0].impl
    for probes in (False, True):
        async with opened(log, (200, 60), probes=probes) as user:
            for key in "36":
                await user.press(key, "z")
                assert (
                    proven in user.sees.partition("chosen:" if key == "3" else "remedy")[2]
                ) == probes
