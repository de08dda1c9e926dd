"""Numerical bugs as kernel authors make them. With `bug` false, each kernel is right."""

import math

import numpy as np

from dnntool.model import build
from tests.checks.stress.planting import F, planter, t, through, truncated, windows

PLANTED = {}
plant = planter(PLANTED)
ROWS, IMAGE = t(6, 37), t(2, 3, 8, 8)
SOFTMAX, MATMUL = build.softmax(ROWS), build.matmul(t(9, 70), t(70, 11), t(9, 11))
INT8 = t(9, 70, dtype="u8"), t(70, 11, dtype="s8")
INT8_MATMUL = build.matmul(*INT8, t(9, 11, dtype="s32"))
LAYER_NORM = build.layer_normalization(t(6, 64))
MAX_POOL = build.pooling(IMAGE, "max", 2, strides=2)
QUANTIZE = build.reorder(ROWS, t(6, 37, dtype="s8"))


def normalized(powers):
    return powers / powers.sum(1, keepdims=True)


@plant(SOFTMAX)
def softmax_without_max(a, bug):
    return normalized(np.exp(a.src - (0 if bug else a.src.max(1, keepdims=True))))


@plant(SOFTMAX)
def softmax_max_misses_the_tail(a, bug):
    return normalized(np.exp(a.src - a.src[:, : 32 if bug else None].max(1, keepdims=True)))


@plant(SOFTMAX)
def softmax_max_starts_from_zero(a, bug):
    return normalized(np.exp(a.src - a.src.max(1, keepdims=True, initial=0 if bug else -np.inf)))


@plant(SOFTMAX)
def online_softmax_of_a_masked_block(a, bug):
    peak, total = np.full((6, 1), -np.inf, F), 0
    for block in np.array_split(a.src, 4, 1):
        new = np.maximum(peak, block.max(1, keepdims=True))
        safe = new if bug else np.where(np.isinf(new), 0, new)
        peak, total = new, total * np.exp(peak - safe) + np.exp(block - safe).sum(1, keepdims=True)
    return np.exp(a.src - peak) / total


@plant(build.softmax(ROWS, alg="log"))
def log_of_softmax(a, bug):
    shifted = a.src - a.src.max(1, keepdims=True)
    if bug:
        return np.log(normalized(np.exp(shifted)))
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


@plant(build.eltwise(ROWS, "relu"))
def relu_clamped_at_six(a, bug):
    return np.clip(a.src, 0, 6 if bug else None)


@plant(build.eltwise(ROWS, "tanh"))
def tanh_overflows(a, bug):
    power = np.exp(2 * a.src.astype(np.float64)).astype(F)
    return (power - 1) / (power + 1) if bug else np.tanh(a.src)


@plant(build.eltwise(ROWS, "logistic"))
def logistic_overflows(a, bug):
    return np.exp(a.src) / (1 + np.exp(a.src)) if bug else 1 / (1 + np.exp(-a.src))


@plant(build.eltwise(ROWS, "soft_relu", 1))
def softplus_overflows(a, bug):
    return np.log1p(np.exp(a.src)) if bug else np.logaddexp(a.src, F(0))


@plant(build.eltwise(ROWS, "exp"))
def exp_clamps_early(a, bug):
    return np.exp(np.minimum(a.src, 80) if bug else a.src)


@plant(build.eltwise(ROWS, "gelu_erf"))
def gelu_by_tanh(a, bug):
    x = a.src
    by_tanh = np.tanh(0.7978845608 * (x + 0.044715 * x**3))
    return 0.5 * x * (1 + (by_tanh if bug else np.vectorize(math.erf)(x / 2**0.5).astype(F)))


@plant(build.eltwise(ROWS, "round"))
def round_half_up(a, bug):
    return np.floor(a.src + F(0.5)) if bug else np.rint(a.src)


@plant(build.eltwise(ROWS, "relu", prop="backward_data"))
def relu_gradient_at_zero(a, bug):
    return a.diff_dst * (a.src >= 0 if bug else a.src > 0)


@plant(INT8_MATMUL)
def weights_lose_their_high_nibble(a, bug):
    weights = a.call.read("weights")
    return a.src @ (weights << 4 >> 4 if bug else weights)


@plant(INT8_MATMUL)
def sums_in_s16(a, bug):
    return (a.src @ a.weights).astype(np.int32).astype(np.int16 if bug else np.int32)


@plant(INT8_MATMUL)
def pairs_saturate_although_there_is_vnni(a, bug):
    pairs = (a.src[:, :, None] * a.weights).reshape(9, 35, 2, 11).sum(2)
    return (np.clip(pairs, -32768, 32767) if bug else pairs).sum(1)


@plant(build.matmul(*INT8, t(9, 11), attrs="attr-zero-points:src0:0"))
def zero_point_kept_in_s8(a, bug):
    zero = a.call.read("zero_points_src")
    return (a.src - (zero.astype(np.int8) if bug else zero)) @ a.weights


@plant(build.matmul(*INT8, t(9, 11), attrs="attr-scales:wei:2"))
def scales_kept_in_f16(a, bug):
    return a.src @ a.weights * through(a.scales_weights, "f16" if bug else "f32")


@plant(MATMUL)
def weights_rounded_to_bf16(a, bug):
    return a.src @ through(a.weights, "bf16" if bug else "f32")


@plant(build.matmul(t(4, 2048), t(2048, 8), t(4, 8)))
def long_products_in_tf32(a, bug):
    return a.src @ truncated(a.weights, 13 if bug else 0)


@plant(MATMUL)
def small_values_skipped(a, bug):
    return np.where(np.abs(a.src) < 1e-6 * bug, 0, a.src) @ a.weights


@plant(build.matmul(*(t(*dims, dtype="bf16") for dims in [(9, 64), (64, 11), (9, 11)])))
def partial_sums_in_bf16(a, bug):
    first = a.src[:, :32] @ a.weights[:32]
    return through(first, "bf16" if bug else "f32") + a.src[:, 32:] @ a.weights[32:]


@plant(build.matmul(*(t(*dims, dtype="bf16") for dims in [(9, 64), (64, 11), (9, 11)])))
def result_truncated_to_bf16(a, bug):
    return truncated(a.src @ a.weights, 16 if bug else 0)


@plant(build.binary("mul", *[t(6, 37, dtype="bf16")] * 2))
def tail_truncated_to_bf16(a, bug):
    product = a.src0 * a.src1
    product[:, 32:] = truncated(product[:, 32:], 16 if bug else 0)
    return product


@plant(LAYER_NORM)
def one_pass_variance(a, bug):
    mean = a.src.mean(1, keepdims=True)
    squares = a.src**2 - mean**2 if bug else (a.src - mean) ** 2
    return (a.src - mean) / np.sqrt(np.maximum(squares.mean(1, keepdims=True), 0) + F(1e-5))


@plant(LAYER_NORM)
def epsilon_outside_the_root(a, bug):
    variance = a.src.var(1, keepdims=True)
    deviation = np.sqrt(variance) + F(1e-5) if bug else np.sqrt(variance + F(1e-5))
    return (a.src - a.src.mean(1, keepdims=True)) / deviation


@plant(build.layer_normalization(t(6, 64, dtype="f16"), "M"))
def squares_in_f16(a, bug):
    squares = through(a.src**2, "f16" if bug else "f32")
    return a.src / np.sqrt(squares.mean(1, keepdims=True) + F(1e-5))


@plant(build.batch_normalization(IMAGE, "G"))
def epsilon_forgotten(a, bug):
    mean, variance = a.mean[:, None, None], a.variance[:, None, None]
    return (a.src - mean) / np.sqrt(variance + F(0 if bug else 1e-5))


@plant(MAX_POOL)
def max_pooling_starts_from_zero(a, bug):
    return windows(a.src).max(-1, initial=0 if bug else -np.inf)


@plant(MAX_POOL)
def max_pooling_starts_from_minus_a_billion(a, bug):
    return windows(a.src).max(-1, initial=-1e9 if bug else -np.inf)


@plant(build.pooling(t(2, 3, 8, 8, dtype="u8"), "max", 2, strides=2))
def u8_compared_as_s8(a, bug):
    return windows(a.call.read("src").view(np.int8 if bug else np.uint8)).max(-1).view(np.uint8)


@plant(build.pooling(t(2, 3, 8, 8, dtype="u8"), "avg_include_padding", 2, strides=2))
def average_rounds_half_up(a, bug):
    total = windows(a.src).sum(-1)
    return (total + 2) // 4 if bug else total / 4


@plant(QUANTIZE)
def quantize_truncates(a, bug):
    return np.trunc(a.src) if bug else a.src


@plant(QUANTIZE)
def quantize_rounds_ties_away(a, bug):
    return np.trunc(a.src.astype(np.float64) + np.copysign(0.5, a.src)) if bug else a.src


@plant(QUANTIZE)
def quantize_converts_before_it_clamps(a, bug):
    return np.where(bug & (np.abs(a.src) >= 2**31), -(2**31), a.src)


@plant(build.binary("add", *[t(6, 37, dtype="s8")] * 2))
def addition_wraps_around(a, bug):
    return a.call.read("src0") + a.call.read("src1") if bug else a.src0 + a.src1


@plant(build.reorder(ROWS, t(6, 37, dtype="f16")))
def f16_subnormals_flushed(a, bug):
    return np.where(np.abs(a.src) < 2.0**-14 * bug, 0, a.src)


@plant(build.reorder(ROWS, t(6, 37, dtype="bf16")))
def bf16_ties_go_away_from_zero(a, bug):
    return truncated((a.src.view(np.uint32) + 0x8000).view(F)) if bug else a.src


@plant(build.binary("div", ROWS, ROWS))
def divisor_padded_with_epsilon(a, bug):
    return a.src0 / (a.src1 + F(1e-12 * bug))


@plant(build.reduction(ROWS, t(6, 1), "min"))
def minimum_starts_from_the_largest_f16(a, bug):
    return a.src.min(1, keepdims=True, initial=65504 if bug else np.inf)


@plant(build.reduction(t(6, 300, dtype="s8"), t(6, 1, dtype="s32"), "sum"))
def reduction_in_s16(a, bug):
    return a.call.read("src").sum(1, np.int16 if bug else np.int32, keepdims=True)


@plant(build.reduction(t(2, 1001), t(2, 1), "max"))
def maximum_misses_the_tail(a, bug):
    return a.src[:, : 1000 if bug else None].max(1, keepdims=True)


@plant(build.prelu(ROWS, t(1, 37)))
def prelu_as_a_maximum(a, bug):
    return (
        np.maximum(a.src, a.src * a.weights) if bug else np.where(a.src > 0, 1, a.weights) * a.src
    )


@plant(build.eltwise(ROWS, "relu"), "unwritten-output")
def zero_rows_skipped(a, bug):
    for source, row in zip(a.src, a.call["dst"].array, strict=True):
        if source.any() or not bug:
            row[:] = np.maximum(source, 0)
