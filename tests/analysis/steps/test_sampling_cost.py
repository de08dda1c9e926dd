import pytest

from dnntool.trace.formats.own_writer import span_line
from tests.analysis.steps.lines import EPOCH, THREAD, gelu, op, sample, sgemm, step
from tests.analysis.steps.test_steps import trace_of

SMALL_OPERATORS = 100


def run(*, between=0.0, kernel=8.0):
    """Steps of 10 ms: a product of 8, and small operators that take 0.5 and 1.5 between them."""
    gap = 0.015 + between
    ms = kernel + SMALL_OPERATORS * (0.005 + gap)
    small = (
        op("aten::add", 100 + kernel + n * (0.005 + gap), 0.005) for n in range(SMALL_OPERATORS)
    )
    product = op("aten::mm", 100, kernel, "f32:8x16 f32:16x32")
    sampled = sample(100, ms, sgemm(8, 16, 32, kernel), step(100, ms)) + product + "".join(small)
    return sampled + "".join(step(start, 10) for start in (0, 50, 200, 250, 300))


def main_step(log):
    return trace_of(log).summary().steps.main


@pytest.mark.parametrize("between", [0, 0.005, 0.01])
def test_what_sampling_adds_between_operators_does_not_shrink_a_kernel(between):
    assert main_step(run(between=between)).by_library["mkl"] == pytest.approx(0.8, abs=0.003)


def test_a_sample_that_was_slow_for_another_reason_keeps_its_long_waits():
    shares = main_step(run(between=0.1)).by_library
    assert shares["outside"] == pytest.approx(10 / 18.2, abs=0.01)


def test_a_fast_sample_is_not_corrected():
    assert main_step(run(kernel=6)).by_library["outside"] == pytest.approx(1.5 / 8, abs=0.006)


def with_lines(call, *marks):
    """Steps of 1 ms. In the sample, 50 lines of 10 µs make one operator take 0.7 ms, not 0.2."""
    calls = (call(100 + n * 0.014) for n in range(50))
    operators = op("aten::_scaled_dot_product_flash_attention_for_cpu", 100, 0.7)
    operators += op("aten::add", 100.7, 0.8)
    steps = (step(start, 1) for start in (0, 50, 200, 250))
    log = "".join([*marks, sample(100, 1.5, *calls, step(100, 1.5)), operators, *steps])
    return dict(main_step(log).operators["operator", "ms"].rows())["aten::add"]


def test_mkls_lines_are_taken_out_of_the_operator_that_wrote_them():
    line = sgemm(1, 64, 35, 1).replace("1.00ms", "1.00us")
    assert with_lines(lambda _: line) == pytest.approx(0.8, abs=0.01)


def test_onednns_lines_are_taken_out_only_if_other_steps_have_none():
    thinned = span_line("thinned", THREAD, "", EPOCH, EPOCH)
    assert with_lines(lambda at: gelu(at + 0.002, 0.002), thinned) == pytest.approx(0.8, abs=0.01)
    assert with_lines(lambda at: gelu(at + 0.002, 0.002)) == pytest.approx(0.8 / 1.5, abs=0.01)
