import numpy as np
import pytest

from dnntool.checks import CheckFailed, GuardPages, Poison
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation, get_engine
from tests.checks.kernels import RELU, only_finding, relu


def kernel(body, kind="eltwise"):
    class Kernel(Implementation):
        name = "test:kernel"

        def setup(self):
            self.book("unused", 64)
            self.book("tmp", RELU["src"])

        def execute(self, call):
            body(call, np.maximum(call.read("src"), 0))

    Kernel.kind = kind
    return Kernel


def skips_last_column(call, values):
    call["dst"].array[:, :-1] = values[:, :-1]


@pytest.mark.parametrize("dtype", ["f32", "bf16", "s8", "u8"])
def test_unwritten_points_are_listed(check, dtype):
    problem = build.eltwise(MemoryDesc.plain((5, 7), dtype), "relu")
    finding = only_finding(check(problem, impl=kernel(skips_last_column)))
    assert finding.rule == "unwritten-output"
    assert finding.details["indices"] == [[row, 6] for row in range(5)]


def test_an_output_that_equals_a_fill_is_not_unwritten(check):
    copy = build.reorder(MemoryDesc.plain((64, 64), "u8"), MemoryDesc((64, 64), "u8", "ba"))
    assert check(copy).ok


@pytest.mark.parametrize(
    "body",
    [
        lambda call, values: call.write("dst", call.read("dst") + values),
        lambda call, values: call.write("dst", call.read("dst") * 0 + values),
        lambda call, values: call.write("dst", np.fmax(call.read("dst"), values)),
    ],
    ids=["accumulate", "times zero", "max"],
)
def test_reading_the_old_destination_is_an_uninitialised_read(check, body):
    finding = only_finding(check(RELU, impl=kernel(body)))
    assert (finding.rule, finding.details["buffer"]) == ("uninitialised-read", "dst")


def test_the_region_and_offset_of_an_uninitialised_read_are_found(check):
    def body(call, values):
        tmp = call.scratch("tmp").array
        tmp[:3], tmp[4:], tmp[3, :2], tmp[3, 3:] = 0, 0, 0, 0
        call.write("dst", values + tmp)

    details = only_finding(check(RELU, impl=kernel(body))).details
    assert (details["buffer"], details["offset"], details["indices"]) == ("tmp", 92, [[3, 2]])


def test_copying_a_region_is_not_taken_for_an_unwritten_output(check):
    copies = kernel(lambda call, _: call.write("dst", call.scratch("tmp").array))
    finding = only_finding(check(RELU, impl=copies))
    assert (finding.rule, finding.details["buffer"]) == ("uninitialised-read", "tmp")


def test_rounding_noise_is_not_an_uninitialised_read(check):
    def noisy(call, values):
        call.write("dst", values * np.random.default_rng().uniform(1, 1 + 1e-6, values.shape))

    assert check(RELU, impl=kernel(noisy)).ok


def test_a_destination_under_a_sum_is_an_input(check):
    matrix = MemoryDesc.plain((6, 6))
    problem = build.matmul(matrix, matrix, matrix)
    assert check(problem.but(attrs=problem.attrs.parse("attr-post-ops:sum:0.5"))).ok


@pytest.fixture
def engine():
    return get_engine("numpy")


@pytest.mark.parametrize("dtype", ["f32", "bf16", "u8", "s4"])
def test_new_memory_is_poisoned_until_written(engine, dtype):
    with Poison() as poison:
        memory = engine.memory(MemoryDesc((2, 3, 2, 2), dtype, "nChw8c"))
        assert poison.shadow(memory).all()
        assert not poison.shadow(memory.write(1)).any()


def test_the_shadow_follows_writes_through_a_view(engine):
    with GuardPages(), Poison() as poison:
        memory = engine.memory(RELU["src"])
        memory.array[1] = 0
        assert poison.shadow(memory).all(axis=1).tolist() == [True, False, True, True, True]


def test_a_scratchpad_starts_poisoned_on_every_execute(engine):
    seen = []

    def look(call):
        seen.append(bool(poison.shadow(call.scratch("tmp")).all()))
        call.scratch("tmp").raw.fill(0)

    with Poison() as poison:
        primitive = engine.create(RELU, impl=relu(look, book={"tmp": 64}))
        call = primitive.bind(src=np.ones((5, 7), np.float32), dst=primitive.allocate("dst"))
        call(), call()
    assert seen == [True, True]


def test_a_poisoned_input_is_reported_with_where_it_was_allocated(engine):
    with Poison(), pytest.raises(CheckFailed, match=r"'src'.*allocated at .*test_poison.py:\d+"):
        engine.create(RELU).execute(src=engine.memory(RELU["src"]), dst=engine.memory(RELU["dst"]))


def test_outputs_are_unpoisoned_and_inputs_keep_their_state(engine):
    with Poison(halt=False) as poison:
        src, dst = engine.memory(RELU["src"]), engine.memory(RELU["dst"])
        src.array[1:] = 1
        engine.create(RELU).execute(src=src, dst=dst)
    assert (poison.shadow(src).sum(), poison.shadow(dst).sum()) == (7, 0)
    assert [finding.details["count"] for finding in poison.findings] == [7]


@pytest.mark.parametrize(("exact", "left"), [(False, 0), (True, 5)])
def test_exact_mode_unpoisons_only_what_was_written(engine, exact, left):
    with Poison(exact=exact, halt=False) as poison:
        src, dst = engine.memory(RELU["src"]).write(2), engine.memory(RELU["dst"])
        engine.create(RELU, impl=kernel(skips_last_column)).execute(src=src, dst=dst)
    assert poison.shadow(dst).sum() == poison.shadow(dst)[:, -1].sum() == left
    assert [finding.rule for finding in poison.findings] == ["unwritten-output"] * exact
    assert (dst.array[:, :-1] == 2).all()


def test_a_function_is_checked_in_the_worker(check):
    def network(engine, fill=True):
        src, dst = engine.memory(RELU["src"]), engine.memory(RELU["dst"])
        if fill:
            src.write(1)
        primitive = engine.create(RELU)
        primitive.execute(src=src, dst=dst)
        primitive.execute(src=dst, dst=dst)
        assert (dst.array == 1).all()

    (case,) = check(network).passed
    assert case.ran == ("guard", "poison", "state", "stack")
    assert list(case.not_run) == ["reference", "calls"]
    finding = only_finding(check(lambda engine: network(engine, fill=False)))
    assert finding.rule == "uninitialised-read"
    assert finding.details["allocated"].startswith("network ")
    assert check(lambda engine: None).skipped
