import pytest

from dnntool.trace import Selection
from dnntool.trace.read.follow import LogFeed
from tests.tui.driving import HEADER, opened, piloted, relu, sample, scope


@piloted
async def test_overview_shows_the_run_and_drills_down():
    async with opened(sample("resnet50_all_dispatch")) as user:
        assert "oneDNN 3.12.0 · Intel AVX-512" in user.line("1 thread")
        assert user.line("Execute").endswith("95.2% 85.5 ms 158 calls")
        assert "4.31 ms 37 cache misses, 121 cache hits" in user.line("Create")
        assert "34.6%" in user.line("Inside oneDNN")
        assert "64.3% 55 ms 40 calls" in user.line("convolution")
        await user.press("down", "enter")
        assert "Creations · 37 rows" in user.sees
        await user.press("escape", "down", "down", "down", "enter")
        assert "/kind==reorder" in user.sees and "Executions · 26 rows" in user.sees
        await user.press("escape", "right", "enter")
        assert "/family==jit" in user.sees
        await user.press("escape", "right", "j", "enter")
        assert "⁶Findings" in user.sees and user.row[0] == "layout-round-trip"
        await user.press("escape", "right", "j", "enter")
        assert user.row[:2] == ["25", "convolution"] and "Histogram" in user.sees


@piloted
async def test_hotspots_sort_group_filter_and_detail():
    async with opened(sample("resnet50_all_dispatch")) as user:
        await user.press("2", "j")
        assert "3×3 convolution, 256 → 256 channels, 14×14, padding 1, batch 1" in user.sees
        assert user.line("weights").startswith("weights 256×256×3×3 f32 OIhw16i16o ABcd16b16a")
        assert "nChw16c" in user.line("dst ") and "179 GFLOP/s" in user.sees
        assert "Time over calls" in user.sees and "scratchpad  user" in user.sees
        assert ":exec,cpu,convolution,jit:avx512_core,forward_training,src:f32" in user.sees
        await user.click("calls")
        assert "calls▾" in user.sees and user.row[5] == "12"
        await user.press("S")
        assert "calls▴" in user.sees and user.row[5] == "2"
        await user.press("s", "end", "up", "enter")
        assert "GFLOP/s▾" in user.sees and user.row[-1] == "194"
        await user.press("/", "1", "x", "1", ":")
        assert "Executions · 3 rows" in user.sees  # before Enter
        await user.press("escape")
        assert "Executions · 37 rows" in user.sees
        await user.press("b", "j", "space", "j", "space", "enter")
        assert "by kind, impl · 4 rows" in user.sees
        await user.click("jit:blk", times=2)
        assert "/kind==reorder impl==jit:blk" in user.sees and "Executions · 21 rows" in user.sees
        await user.press("escape")
        assert "by kind, impl · 4 rows" in user.sees and user.row[1] == "jit:blk"


@piloted
async def test_warm_up_and_operations(log_of):
    loop = [relu(1, 8), relu(2, 16), relu(3, 32)] * 6
    async with opened(log_of(relu(50, 99, op="create:cache_miss"), relu(900, 99), *loop)) as user:
        await user.press("2")
        assert user.row[4] == "2x99"
        await user.press("w")
        assert "no warm-up" in user.sees and user.row[4] == "2x32" and "2x99" not in user.sees
        await user.press("w", "v")
        assert "Creations · 1 row" in user.sees and "50 ms" in user.row


@piloted
async def test_sorting_by_a_rate_reaches_past_the_costliest(log_of, monkeypatch):
    for module in ("breakdown", "hotspots"):
        monkeypatch.setattr(f"dnntool.analysis.summary.{module}.MAX_RATED_SIGNATURES", 70)
    async with opened(log_of(*(relu(200 - n, 1000 + n) for n in range(100)))) as user:
        await user.press("2", "s", "end", "enter")
        assert "GB/s▾" in user.sees and user.row[4] == "2x1099"


@piloted
async def test_dispatch_tree_folds_nests_and_follows_a_reason():
    async with opened(sample("capi_plain_layouts_v3_13"), size=(160, 70)) as user:
        await user.press("3")
        assert "▸ 2 routine rejections" in user.sees
        inner = user.sees.partition("search for an inner conv")[2]
        assert "│   ├── ✗ a kernel in jit_brgemm_conv" in inner
        assert "✓ jit_uni_ncsp:conv+ref:any  chosen: 4 calls" in user.sees
        await user.press("space", "enter")
        assert "routine rejection" not in user.sees and "✗ brdgmm_dw" in user.sees
        await user.press("escape", "left")
        assert user.row[:3] == ["unsupported format tag", "1", "2.12 s"]
        await user.press("enter")
        assert "1 primitive that met “unsupported format tag”" in user.sees


@piloted
async def test_timeline_zooms_pans_and_selects(log_of):
    ranks = [f"[rank{n}]:" + relu(10, 8 + n, start=100 * i) for i in range(10) for n in (0, 1)]
    async with opened(log_of(*ranks, "[rank1]:" + relu(50, 77, start=950))) as user:
        await user.press("4")
        assert "0 – 1,000 ms" in user.sees and "▸[rank0]" in user.sees and "gaps" in user.sees
        assert "2x8" in user.sees.partition("At the cursor in [rank0]")[2]
        await user.press("down", "right", "right", "right")
        assert "▸[rank1]" in user.sees and "A gap" in user.sees
        await user.press("+", "+", "end")
        assert "750 – 1,000 ms" in user.sees and "#2 eltwise 50 ms" in user.sees
        await user.press("[")
        assert "625 – 875 ms" in user.sees
        await user.press("enter", "2")
        assert "Executions · 2 rows" in user.sees and user.row[5:7] == ["2", "20 ms"]
        await user.press("9")
        assert "4 lines" in user.sees
        await user.press("2", "escape")
        assert "Executions · 3 rows" in user.sees
        await user.press("4", "0")
        _, y = user.place_of("gaps")
        await user.pilot.mouse_down(offset=(140, y))
        await user.pilot.mouse_up(offset=(158, y))
        await user.press("1")
        assert user.line("Execute").endswith("70 ms 3 calls")


@piloted
async def test_cache_shows_evictions_and_capacities():
    async with opened(sample("resnet50_cache_thrash")) as user:
        await user.press("5")
        assert "215 misses" in user.line("178 evictions")
        assert "█" in user.line("evictions ·") and "█" in user.line("first misses")
        await user.press("right", "end")
        assert user.row[:3] == ["37", "37", "90.6%"]
        await user.press("enter")
        assert user.app.clipboard == "ONEDNN_PRIMITIVE_CACHE_CAPACITY=37"


@piloted
async def test_findings_jump_to_their_evidence():
    async with opened(sample("cnn_int8_ref_fallback_avx2")) as user:
        await user.press("6")
        assert user.row[0] == "reference-fallback" and "remedy" in user.sees
        await user.press("enter")
        assert "Executions · 2 rows" in user.sees and user.row[2] == "ref:any"
        await user.press("escape", "left", "j", "enter")
        assert user.row[:2] == ["170", "dispatch"]
        assert "170:create:dispatch,convolution,blocking heuristic fail" in user.sees


@piloted
async def test_modules_put_wall_time_beside_onednn_time(log_of):
    lines = [
        relu(6, start=1),
        scope("net.act", 0, 8),
        scope("net.norm", 8, 30),
        scope("net", 0, 40),
    ]
    async with opened(log_of(*lines)) as user:
        await user.press("7")
        assert user.row[:4] == ["▾ net", "40 ms", "6 ms", "15.0%"]
        await user.press("end")
        assert user.row[:3] == ["norm", "30 ms", "0 ms"] and "no oneDNN call" in user.sees
        await user.press("home", "space")
        assert "▸ net" in user.sees and "norm" not in user.sees
        await user.press("enter")
        assert "/module=net" in user.sees and "Executions · 1 row" in user.sees


@piloted
async def test_diff_has_both_runs_side_by_side():
    after = sample("resnet50_f32_nchw_avx2")
    async with opened(sample("resnet50_f32_nchw"), other=LogFeed([after])) as user:
        assert "resnet50_f32_nchw.log → resnet50_f32_nchw_avx2.log" in user.sees
        assert user.row[0] == "slower" and user.line("kernel").endswith("avx512_core → jit:avx2")
        assert user.line("nChw16c →").endswith("nChw8c")
        await user.press("X")
        assert "resnet50_f32_nchw_avx2.log → resnet50_f32_nchw.log" in user.sees
        await user.press("O", *"absent.log", "enter")
        assert "cannot read absent.log" in user.sees


@piloted
async def test_every_empty_view_says_why(log_of):
    async with opened(log_of(HEADER, relu(1)), size=(80, 24)) as user:
        reasons = {"3": "no dispatch lines", "5": "no create line", "6": "Nothing to fix"}
        for key, why in (reasons | {"7": "names no modules", "8": "no second run"}).items():
            await user.press(key)
            assert why in user.sees
        await user.filter("zzz")
        for key in "1249":
            await user.press(key)
            assert "match the filter “zzz”" in user.sees
        await user.filter("colour=red")
        assert "unknown field 'colour'" in user.sees


@piloted
async def test_filters_of_the_command_line_hold_in_all_views():
    async with opened(sample("resnet50_all_dispatch"), selection=Selection.of(kind="conv")) as user:
        assert user.line("Execute").endswith("55 ms 40 calls") and "/kind=conv" in user.sees
        await user.press("tab")
        assert "Executions · 11 rows" in user.sees


@pytest.mark.parametrize("size", [(160, 50), (24, 6)])
@piloted
async def test_markup_and_escape_codes_stay_text(log_of, size):
    impl = "ref:[b]x[/i]\x07\x9b2J:and_a_longer_name"  # Findings names a reference kernel
    rejection = "onednn_verbose,v1,primitive,create:dispatch,eltwise,[/red] no,f.cpp:1\n"
    calls = [relu(1, impl=impl, op="create:cache_miss", start=0), relu(900, impl=impl, start=2)]
    # The Cache view lists kinds and no implementations, so one kind carries the text too.
    # The reader calls a line with such a kind damaged, so the text goes in after reading.
    calls.append(relu(1, op="create:cache_miss", start=1).replace(",eltwise,", ",planted,"))

    class Planting(LogFeed):
        def snapshot(self):
            trace = super().snapshot()
            kind = trace and trace.signatures["kind"].replace("planted", impl)
            return trace and trace.but(signatures=trace.signatures.with_columns(kind))

    log = log_of(rejection, *calls, scope("[/u]", 1, 1000), name="[red]a.log")
    async with opened(Planting([str(log)]), size=size, other=LogFeed([str(log)])) as user:
        for key in "123456789":
            await user.press(key)
            assert "\x07" not in user.sees and "\x9b" not in user.sees
            if size[0] > 100:
                assert "[red]a.log" in user.sees
                assert r"[b]x[/i]\x07" in user.sees, f"view {key}"
        await user.filter("[/b]")
        assert "/[/b]" in user.sees or size[0] < 100


@piloted
async def test_help_palette_theme_and_mouse():
    async with opened(sample("lstm_f32"), size=(80, 24)) as user:
        assert user.sees.splitlines()[-1].endswith("/ filter  ? help  q quit")
        await user.click("? help")
        assert "Filter all views as you type" in user.sees
        await user.press("escape")
        await user.click("Timeline")
        assert "At the cursor" in user.sees
        await user.press("ctrl+p", *"light")
        await user.until("Key: T")
        await user.press("enter")
        await user.until(lambda: user.app.theme == "dnntool-light")


@piloted
async def test_keys_that_come_at_once_act_in_order():
    async with opened(sample("resnet50_all_dispatch")) as user:
        for key in ["2", "slash", *"conv", "enter", "b", "j", "enter"]:
            user.app.simulate_key(key)
        await user.until("by kind · 1 row")
        assert "/conv" in user.sees and not user.app.session.jobs.running
