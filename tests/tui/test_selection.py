"""What the views say of a part of a run, and of logs that lack something."""

from dnntool.trace.read.follow import LogFeed
from tests.tui.driving import opened, piloted, relu, sample

_REORDER = (
    "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,"
    "src:f32::blocked:{}::f0 dst:f32::blocked:{}::f0,,,2x16x4x4,1\n"
)
_GRAPH = (
    "onednn_verbose,v1,graph,{},cpu,100002,convolution_post_ops,conv;relu,,"
    "in0_f32:0:strided:undef:1x8x4x4:128s16s4s1,fpm:strict,larger_partition_kernel_t,"
    "dnnl_backend,{}\n"
)


@piloted
async def test_a_miss_stays_an_eviction_when_the_warm_up_is_hidden():
    async with opened(sample("resnet50_cache_thrash")) as user:
        await user.press("5", "w")
        assert "172 misses" in user.line("172 evictions")
        assert "█" not in user.line("first misses")
        await user.press("right", "end")
        assert user.row[:3] == ["37", "37", "90.6%"] and "for the whole run" in user.sees
        await user.press("6")
        assert "172 times" in user.line("cache-thrash")


def test_doctor_counts_the_same_evictions_without_the_warm_up(cli):
    assert "172 times" in cli("doctor", "--steady", sample("resnet50_cache_thrash")).stdout


@piloted
async def test_terms_about_single_calls_narrow_the_cache_list(log_of):
    missed = "create:cache_miss"
    async with opened(log_of(relu(5, 77, op=missed), relu(1, 88, op=missed))) as user:
        await user.press("5")
        assert "2x88" in user.sees
        await user.filter("ms>2")
        assert "2x77" in user.sees and "2x88" not in user.sees


@piloted
async def test_an_id_in_the_diff_is_that_of_this_run(log_of):
    after = log_of(relu(9, 88), relu(1, 77), name="after.log")
    async with opened(log_of(relu(1, 77), relu(1, 88)), other=LogFeed([str(after)])) as user:
        await user.filter("#0")
        assert "1 problem" in user.sees and "2x77" in user.row
        await user.press("X")
        assert "1 problem" in user.sees and "2x77" in user.row
        await user.filter("ms>5")
        assert "1 problem" in user.sees and "2x88" in user.row


@piloted
async def test_only_time_without_any_call_is_called_a_gap(log_of):
    async with opened(log_of(relu(1, 77, start=0), relu(50, 88, start=10))) as user:
        await user.press("4")
        assert "gaps" in user.sees
        assert user.line("2x77").endswith("1 1 ms 100.0%")  # all of it, though the cursor is narrow
        await user.filter("2x77")
        assert "gaps" not in user.sees and "the rest" in user.sees
    async with opened(log_of(_GRAPH.format("compile:cache_miss", 90), relu(2))) as user:
        await user.press("4")
        assert "0.0 – 2.0 ms" in user.sees and "gaps" not in user.sees


@piloted
async def test_a_log_of_graph_calls_shows_them(log_of):
    async with opened(log_of(_GRAPH.format("exec", 3), _GRAPH.format("exec", 4))) as user:
        assert user.line("Execute").endswith("none is logged")
        assert user.line("Graph executions").endswith("7 ms 2 calls, not added above")
        await user.press("2")
        assert "v shows its graph executions" in user.sees
        await user.press("1", "end", "enter")
        assert "Graph executions · 1 row" in user.sees


@piloted
async def test_reorders_of_one_shape_are_told_apart(log_of):
    rejection = (
        "onednn_verbose,v1,primitive,create:dispatch,reorder,bad stride,src/cpu/reorder.cpp:1\n"
    )
    both = _REORDER.format("abcd", "acdb"), _REORDER.format("acdb", "abcd")
    async with opened(log_of(rejection, *both)) as user:
        for view in "123":
            await user.press(view)
            assert "2x16x4x4 abcd→acdb" in user.sees and "2x16x4x4 acdb→abcd" in user.sees
    async with opened(log_of(rejection)) as user:
        await user.press("3")
        assert "bad stride" in user.sees and "none" in user.row


@piloted
async def test_a_reason_lists_as_many_primitives_as_its_row_counts():
    async with opened(sample("cnn_int8_ref_fallback_avx2")) as user:
        await user.press("3", "left", "down")
        reason, count = user.row[:2]
        assert user.sees.count(f"{reason}  ") >= 2  # it is routine for other primitives
        await user.press("enter")
        assert f"{count} primitives that met “{reason}”" in user.sees


@piloted
async def test_a_problem_loses_its_defaults_before_it_is_cut():
    async with opened(sample("resnet50_all_dispatch"), size=(90, 24)) as user:
        assert "mb1_ic64oc64_ih56oh56kh3ph1 " in user.sees


@piloted
async def test_the_timeline_stays_in_sight_when_its_enlarged_detail_goes(log_of):
    async with opened(log_of(relu(5, 77), relu(5, 88))) as user:
        await user.press("4", "y", "z")
        assert "Reproducer" in user.sees and "At the cursor" not in user.sees
        await user.filter("2x88")
        await user.press("2", "4")
        assert "At the cursor" in user.sees
