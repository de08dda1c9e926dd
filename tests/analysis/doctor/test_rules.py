"""Each rule with a planted fault and a clean twin."""

import random

import pytest

from dnntool.analysis.doctor import doctor
from dnntool.analysis.select import select
from dnntool.report.text.phases import describe
from dnntool.trace import Selection, read_text
from tests.analysis import lines as log
from tests.analysis.lines import conv, findings, hit, matmul, miss, relu, reorder, run

MODEL = [conv(32), conv(64), matmul()]
LINEAR = (
    "cpu,inner_product,brg_matmul:avx2,forward_inference,"
    "src:f32::blocked:ab::f0 wei:f32::blocked:ba::f0 dst:f32::blocked:ab::f0,,,mb{rows}ic768oc768"
)
PASS = [run(info) for info in MODEL]
PACK = run(reorder("64x64x3x3", "abcd", "Acdb16a"), 0.5)


def test_a_healthy_run_has_no_finding():
    first = [*map(miss, MODEL), PACK, *PASS]
    assert findings(log.stamped(first + [*map(hit, MODEL), *PASS] * 20, 0.05), threads=8) == {}


@pytest.mark.parametrize("impl", ["ref:any", "jit_uni_ncsp:conv+ref:any", "ref_int8:any"])
def test_reference_code_is_found(impl):
    finding = findings([run(conv(impl=impl), 50), *PASS[::2]] * 3)["reference-fallback"]
    assert finding.cost_ms == pytest.approx(150)
    assert finding.share == pytest.approx(150 / 156)
    assert finding.evidence[0].line == 4


@pytest.mark.parametrize("kind", ["rnn", "concat", "sum"])
def test_ref_is_normal_for_some_kinds(kind):
    assert findings([run(f"cpu,{kind},ref:any,undef,src:f32::blocked:a::f0,,,64", 50)]) == {}


def test_a_faster_kernel_in_the_log_bounds_the_saving():
    both = [run(conv(impl="ref:any", tag="abcd"), 50), run(conv(), 10)]
    assert findings(both * 2)["reference-fallback"].cost_ms == pytest.approx(80)


def test_weights_packed_in_every_iteration():
    assert findings([PACK, *PASS] * 5)["weight-reorders"].cost_ms == pytest.approx(4 * 0.5)


def test_equal_layers_packed_once_each_are_no_fault():
    layers = [run(conv(64))] * 6
    assert findings([PACK, layers[0]] * 6 + [run(matmul())] + [*layers, run(matmul())] * 2) == {}


def test_training_has_to_repack():
    backward = run(conv(64, prop="backward_weights"))
    assert findings([PACK, run(conv(64, prop="forward_training")), backward] * 5) == {}


THERE = run(reorder("1x64x28x28", "abcd", "acdb"), 0.25)
BACK = run(reorder("1x64x28x28", "acdb", "abcd"), 0.25)


def test_round_trips_around_every_layer():
    finding = findings([THERE, PASS[0], BACK, THERE, PASS[1], BACK] * 5)["layout-round-trip"]
    assert finding.cost_ms == pytest.approx(20 * 0.25)
    assert finding.details["round_trips"] == 10


def test_one_round_trip_around_a_cheap_step():
    assert "layout-round-trip" in findings([BACK, run(relu("1x64x28x28")), THERE, PASS[1]])


def test_converting_only_input_and_output_is_no_fault():
    assert findings([THERE, *PASS, BACK] * 5) == {}


def _with_creates(create):
    return [line for info in MODEL for line in (create(info), run(info))]


def test_thrash_names_the_capacity():
    finding = findings(_with_creates(miss) * 4)["cache-thrash"]
    assert finding.cost_ms == pytest.approx(9)
    assert finding.details["capacity"] == 3
    assert "ONEDNN_PRIMITIVE_CACHE_CAPACITY=1024" in finding.remedy


def test_more_primitives_than_the_default_capacity():
    finding = findings([miss(matmul(depth=depth)) for depth in range(1, 1501)] * 2)["cache-thrash"]
    assert finding.details["capacity"] == 1500 < finding.details["suggested_capacity"]


@pytest.mark.parametrize("between", [log.header(), []], ids=["processes", "forked workers"])
def test_one_miss_in_each_process_is_no_thrash(between):
    process = _with_creates(miss) + _with_creates(hit) * 3
    assert findings([*process, *between, *process, *between, *process]) == {}


def _served(lengths):
    seen, result = set(), []
    for rows in lengths:
        for info in (matmul(rows), matmul(rows, depth=64)):
            result += [hit(info) if rows in seen else miss(info), run(info)]
        seen.add(rows)
    return result


def test_churn_names_the_dimension():
    finding = findings(_served(range(20, 40)))["shape-churn"]
    assert finding.details["dimensions"] == {"M (rows: tokens or batch)": [20, 39]}
    assert finding.cost_ms == pytest.approx(38)


def test_first_builds_and_rebuilds_are_different_time():
    churn = [line(matmul(rows)) for rows in range(20, 40) for line in (miss, run, miss, run)]
    assert {rule: f.cost_ms for rule, f in findings(churn).items()} == {
        "cache-thrash": pytest.approx(20),
        "shape-churn": pytest.approx(19),
    }


def test_churn_shows_without_create_lines():
    finding = findings([run(conv(size=size)) for size in range(20, 40)])["shape-churn"]
    assert "ih (height) from 20 to 39" in finding.message


@pytest.mark.parametrize(("sizes", "is_found"), [([*range(20, 40)] * 6, False), (range(140), True)])
def test_churn_in_the_steady_state_counts_only_new_shapes(sizes, is_found):
    lines = [run(conv(size=size + 20)) for size in sizes]
    steady = select(read_text(log.text(log.header() + lines)), Selection(steady=True))
    assert ("shape-churn" in [finding.rule for finding in doctor(steady)]) == is_found


def test_a_fixed_set_of_shapes_is_no_churn():
    assert findings(_served([32, 64, 128, 256] * 5)) == {}


def test_a_slow_build():
    assert findings([miss(conv(), 900), *PASS])["slow-create"].cost_ms == pytest.approx(900)
    assert findings([miss(conv(), 3), *PASS]) == {}


def test_look_ups_that_cost_as_much_as_the_calls():
    finding = findings([hit(conv(), 0.1), run(conv(), 0.1)] * 200)["slow-create"]
    assert finding.cost_ms == pytest.approx(20)


@pytest.mark.parametrize(
    ("isa", "info", "unused"),
    [
        (log.AVX512, conv(), "AVX-512"),
        (log.AVX512, conv(impl="jit:avx512_core"), None),
        (log.AVX2, conv(), None),
        (log.AVX512, matmul(), "AVX-512"),
        (log.AVX512, matmul(rows=1), None),
        (log.AVX512, LINEAR.format(rows=8), "AVX-512"),
        (log.AVX512, LINEAR.format(rows=1), None),
        (log.AVX512, conv(impl="jit_bf16:avx512_core", dtype="bf16"), "bf16 instructions"),
        (log.AVX512, matmul(impl="brg_matmul:avx512_core", dtype="bf16"), "bf16 instructions"),
        (log.AVX512, matmul(impl="brg_matmul:avx512_core_bf16", dtype="bf16"), None),
        (log.AMX, matmul(impl="brg_matmul:avx512_core_bf16", dtype="bf16"), "AMX"),
        (log.AMX, matmul(impl="brg_matmul:avx512_core"), "AMX"),
        (log.AMX, matmul(impl="brg_matmul:avx10_1_512_amx", dtype="bf16"), None),
        (log.AMX, matmul(rows=1, impl="brg_matmul:avx512_core_bf16", dtype="bf16"), None),
        (log.AMX, matmul(impl="brg_matmul:avx10_1_512", dtype="f16"), None),
    ],
)
def test_unused_isa(isa, info, unused):
    found = findings([run(info, 10)] * 5, isa=isa)
    assert [finding.details["unused"] for finding in found.values()] == [unused] * bool(unused)


def test_stalls_cost_what_they_add():
    finding = findings(PASS * 10 + [run(MODEL[0], 41), *PASS[1:]] + PASS)["stalls"]
    assert finding.cost_ms == pytest.approx(40)
    assert finding.evidence[0].line == 34


def test_a_slow_first_call_is_no_stall():
    assert findings([run(MODEL[0], 41), *PASS[1:], *PASS * 10]) == {}


@pytest.mark.parametrize(
    ("threads", "dims", "ms", "is_found"),
    [
        (56, "1x16x4x4", 0.03, True),
        (1, "1x16x4x4", 0.03, False),
        (56, "1x16x4x4", 0.002, False),
        (56, "32x256x56x56", 3, False),
    ],
)
def test_tiny_ops(threads, dims, ms, is_found):
    assert list(findings([run(relu(dims), ms)] * 100, threads=threads)) == ["tiny-ops"] * is_found


def test_low_coverage():
    finding = findings(log.stamped(PASS * 11, gap_ms=19))["low-coverage"]
    assert finding.cost_ms == pytest.approx(29 * 19)
    assert finding.details["coverage"] == pytest.approx(30 / (30 + 29 * 19))


def test_a_long_start_up_is_no_low_coverage():
    assert findings(log.stamped([PACK]) + log.stamped(PASS * 50, start=1.8e12 + 9000)) == {}


def _rejection(impl, why="unsupported datatype"):
    return f"primitive,create:dispatch,matmul,{matmul(7, impl, 'f16')},{why},src/cpu/a.cpp:1"


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("primitive,error,ocl,errcode -5,CL_OUT_OF_RESOURCES,src/a.cpp:2", "CL_OUT_OF_RESOURCES"),
        ("primitive,create:check,matmul,dimension src:1 is wrong,src/a.cpp:7", "dimension src:1"),
        (_rejection("ref:any"), "every implementation rejected matmul 7x512:512x256"),
    ],
)
def test_failed_create(line, words):
    finding = findings([_rejection("brg_matmul:avx2"), line])["failed-create"]
    assert words in finding.message
    assert finding.evidence[0].line == 5


def test_a_search_that_was_only_a_query_did_not_fail():
    unused = "primitive,exec:check,primitive,unused primitive execution argument (80),a.cpp:1"
    assert findings([_rejection("brg_matmul:avx2"), unused, *PASS]) == {}


def _ranks(slowdown, **odd):
    def rank(number, factor, impl, **about):
        calls = [run(conv(32, impl), 2 * factor), run(conv(64, impl), 4), run(matmul())]
        return log.text(log.header(**about) + calls * 10, f"[rank{number}]:")

    ranks = [rank(number, 1 + number / 50, "jit:avx2", threads=2) for number in range(3)]
    return doctor(read_text("".join(ranks) + rank(3, slowdown, "jit:sse41", **odd)))


def test_a_straggler_with_its_kernels_and_settings():
    (finding,) = _ranks(4, isa="Intel SSE4.1", threads=1)
    assert finding.rule == "straggler"
    assert finding.details["source"] == "[rank3]"
    assert finding.details["differs"] == {"isa": ["Intel SSE4.1", log.AVX2], "threads": [1, 2]}
    assert finding.cost_ms == pytest.approx(10 * (8 - 2.04))
    (evidence,) = finding.evidence
    assert "ic32oc32" in evidence.text
    assert "on jit:avx2" in evidence.text


def test_ranks_of_like_speed_are_no_stragglers():
    assert not _ranks(1.1, threads=2).findings


def test_a_refusal_is_found_among_the_lines_that_follow_it():
    lines = [
        _rejection("ref:any"),
        _rejection("ref:any", "unsupported sparse md configuration"),
        "primitive,create:dispatch,brgemm_matmul,unsupported format tag,src/cpu/brgemm.cpp:8",
        miss(matmul()),
    ]
    assert findings(lines)["failed-create"].message.endswith(": unsupported datatype")


def test_a_filter_that_hides_the_winner_makes_no_refusal():
    trace = log.trace([_rejection("ref:any"), run(matmul(7, "ref_f16:any", "f16")), run(conv())])
    assert not doctor(select(trace, Selection.of(kind="convolution"))).findings


def test_converting_around_a_single_layer_in_a_loop():
    once = [THERE, run(conv()), BACK]
    assert findings(once * 5)["layout-round-trip"].details["round_trips"] == 5
    assert findings(once) == {}


def test_workers_that_build_at_the_same_time_do_not_thrash():
    assert findings([miss(conv())] * 4 + [run(conv())] * 8) == {}
    assert "cache-thrash" in findings([miss(conv()), run(conv())] * 4)


def test_bucketed_shapes_are_no_churn():
    buckets = [matmul(rows) for rows in (16, 32, 64, 128)]
    first = [line for info in buckets for line in (miss(info), run(info))]
    assert findings(first + list(map(run, random.Random(0).choices(buckets, k=50)))) == {}
    assert "shape-churn" in findings(first)


def test_each_process_has_a_cold_first_call():
    one_run = [run(conv(), 40), *[run(conv())] * 30]
    assert findings([*one_run, *log.header(), *one_run]) == {}
    assert findings(one_run * 2)["stalls"].cost_ms == pytest.approx(39)


def test_the_same_loop_in_several_ranks_is_described_once():
    sentence = describe(_ranks(1.1, threads=2).phases)
    assert sentence.count("iterations") == 1
    assert "in 4 sources" in sentence


def test_each_process_packs_its_weights_once():
    assert findings([PACK, *PASS * 5, *log.header()] * 4) == {}


def test_many_sluggish_builds_add_up():
    def model(build_ms):
        layers = [conv(channels) for channels in range(16, 336, 16)]
        return findings([miss(info, build_ms) for info in layers] + list(map(run, layers)) * 3)

    assert model(12)["slow-create"].cost_ms == pytest.approx(240)
    assert model(2) == {}


def test_creating_for_each_call_before_there_was_a_cache():
    create, call = (f"dnnl_verbose,{op},{conv()},1\n" for op in ("create", "exec"))
    assert doctor(read_text((create + call) * 30))[0].cost_ms == pytest.approx(29)
    assert not doctor(read_text(create + call * 30)).findings


def test_short_calls_stall_too():
    def every_fourth(ms):
        return findings(([run(conv(), 0.02)] * 3 + [run(conv(), ms)]) * 100)

    assert every_fourth(0.9)["stalls"].cost_ms == pytest.approx(88)
    assert every_fourth(0.2) == {}


def test_other_reference_code_does_not_explain_a_fallback():
    lines = [_rejection("ref:any"), run(matmul(7, "ref_f16:any", "f16"))]
    assert len(findings(lines)["reference-fallback"].evidence) == 1
