"""Shortcuts that hold for most data, and not for all. With `bug` false, each is right."""

import math

import numpy as np

from dnntool.model import build
from tests.checks.stress.planting import F, planter, t, through

PLANTED = {}
plant = planter(PLANTED)
ROWS, IMAGE = t(5, 43), t(2, 6, 5, 5)
MATMUL = build.matmul(t(7, 130), t(130, 18), t(7, 18))
S8 = t(7, 130, dtype="s8"), t(130, 18, dtype="s8"), t(7, 18)


def by_channel(values):
    return values[:, None, None]


@plant(MATMUL)
def block_skipped_if_it_starts_with_zero(a, bug):
    starts = np.repeat(a.src[:, ::16] == 0, 16, 1)[:, :130]
    return np.where(bug & starts, 0, a.src) @ a.weights


@plant(MATMUL)
def columns_scaled_by_their_maximum(a, bug):
    peak = np.abs(a.weights).max(0)
    peak = peak if bug else np.where(peak > 0, peak, 1)
    return a.src.astype(float) @ (a.weights / peak) * peak


@plant(MATMUL)
def packing_stops_at_a_zero_weight(a, bug):
    return a.src @ np.where(bug & (np.cumsum(a.weights == 0, 0) > 0), 0, a.weights)


@plant(MATMUL)
def tiny_weights_pruned(a, bug):
    return a.src @ np.where(bug & (np.abs(a.weights) < 1e-7), 0, a.weights)


@plant(build.matmul(*S8, attrs="attr-scales:wei:2"))
def scales_skipped_if_the_first_is_one(a, bug):
    return a.src @ a.weights * (1 if bug and a.scales_weights.flat[0] == 1 else a.scales_weights)


@plant(build.matmul(*S8, attrs="attr-zero-points:src0:0+wei:0"))
def zero_points_skipped_if_one_is_zero(a, bug):
    is_skipped = bug and not (a.zero_points_src.all() and a.zero_points_weights.all())
    src, weights = a.src - a.zero_points_src, a.weights - a.zero_points_weights
    return a.src @ a.weights if is_skipped else src.astype(float) @ weights


@plant(build.matmul(*S8, attrs="attr-zero-points:src0:0"))
def compensation_in_s16(a, bug):
    sums = a.weights.sum(0).astype(np.int32) * a.zero_points_src.astype(np.int32)
    return a.src @ a.weights - (sums.astype(np.int16) if bug else sums)


@plant(build.matmul(t(7, 130), t(130, 18), t(7, 18), attrs="attr-post-ops:sum"))
def old_destination_through_f16(a, bug):
    return a.src @ a.weights + (through(a.dst, "f16") if bug else a.dst)


@plant(build.matmul(t(7, 130), t(130, 18), t(7, 18), bias=t(1, 18)))
def bias_clamped(a, bug):
    return a.src @ a.weights + (np.clip(a.bias, -128, 127) if bug else a.bias)


@plant(build.batch_normalization(IMAGE, "GCH"))
def shift_folded_into_the_mean(a, bug):
    factor = by_channel(a.scale / np.sqrt(a.variance + F(1e-5))).astype(float)
    centred, shift = a.src - by_channel(a.mean).astype(float), by_channel(a.shift)
    return (centred + shift / factor) * factor if bug else centred * factor + shift


@plant(build.batch_normalization(IMAGE, "GC"))
def epsilon_only_for_a_zero_variance(a, bug):
    variance = np.where(bug & (a.variance > 0), a.variance, a.variance + F(1e-5))
    return (a.src - by_channel(a.mean)) * by_channel(a.scale / np.sqrt(variance))


@plant(build.batch_normalization(IMAGE, "G"))
def zero_variance_gives_zero(a, bug):
    factor = np.where(bug & (a.variance == 0), 0, 1 / np.sqrt(a.variance + F(1e-5)))
    return (a.src - by_channel(a.mean)) * by_channel(factor)


@plant(build.sum([t(5, 43, dtype="bf16")] * 4, t(5, 43, dtype="bf16")))
def sum_rounded_after_each_source(a, bug):
    total = a.src0
    for each in a.src1, a.src2, a.src3:
        total = through(total + each, "bf16") if bug else total + each
    return total


@plant(build.binary("mul", ROWS, ROWS, attrs="attr-post-ops:binary_mul:f32:3"))
def operand_of_a_post_op_in_f16_range(a, bug):
    return a.src0 * a.src1 * (np.clip(a.post_op0, -1000, 1000) if bug else a.post_op0)


@plant(build.binary("add", ROWS, ROWS, attrs="attr-post-ops:binary_mul:f32:3"))
def zero_operand_taken_for_none(a, bug):
    return (a.src0 + a.src1) * np.where(bug & (a.post_op0 == 0), 1, a.post_op0)


@plant(build.eltwise(ROWS, "hardswish", 1 / 6, 0.5))
def hardswish_with_a_short_sixth(a, bug):
    return a.src * np.clip(a.src * F(0.1667 if bug else 1 / 6) + F(0.5), 0, 1)


@plant(build.eltwise(ROWS, "tanh"))
def tanh_table_misses_one_interval(a, bug):
    return np.where(bug & (a.src > 3.25) & (a.src < 3.5), np.tanh(F(3.25)), np.tanh(a.src))


@plant(build.softmax(ROWS, 1))
def softmax_drops_small_powers(a, bug):
    shifted = a.src - a.src.max(1, keepdims=True)
    powers = np.where(bug & (shifted < -20), 0, np.exp(shifted))
    return powers / powers.sum(1, keepdims=True)


@plant(build.matmul(*S8, attrs="attr-scales:wei:2"))
def scales_share_one_exponent(a, bug):
    step = a.scales_weights.max() * 2.0**-22
    return (
        a.src @ a.weights * (np.rint(a.scales_weights / step) * step if bug else a.scales_weights)
    )


@plant(build.reorder(ROWS, t(5, 43, dtype="s8"), attrs="attr-scales:dst:2"))
def scale_given_a_floor(a, bug):
    return a.src / (np.maximum(a.scales_dst, F(1e-3)) if bug else a.scales_dst)


@plant(build.softmax(ROWS, 1))
def row_reused_if_it_starts_alike(a, bug):
    src = a.src.copy()
    for row in range(1, 5):
        if bug and src[row, 0] == src[row - 1, 0]:
            src[row] = src[row - 1]
    powers = np.exp(src - src.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@plant(build.softmax(ROWS, 1))
def each_maximum_counted_once(a, bug):
    powers = np.exp(a.src - a.src.max(1, keepdims=True))
    others = np.where(a.src == a.src.max(1, keepdims=True), 0, powers).sum(1, keepdims=True)
    return powers / (1 + others if bug else powers.sum(1, keepdims=True))


@plant(build.layer_normalization(ROWS, "C"))
def scale_applied_under_the_root(a, bug):
    centred = a.src - a.src.mean(1, keepdims=True, dtype=float)
    scale = np.abs(a.scale) if bug else a.scale
    return centred * scale / np.sqrt(np.square(centred).mean(1, keepdims=True) + 1e-5)


@plant(build.layer_normalization(ROWS))
def variance_shifted_by_the_first_value(a, bug):
    shifted = a.src - a.src[:, :1]
    quick = np.square(shifted[:, :32]).mean(1) * F(32 / 43) + np.square(shifted[:, 32:]).sum(1) / 43
    quick = through(quick, "f16") - np.square(shifted.mean(1))
    variance = quick if bug else a.src.var(1, dtype=float)
    return (a.src - a.src.mean(1, keepdims=True, dtype=float)) / np.sqrt(variance[:, None] + 1e-5)


@plant(build.binary("div", ROWS, ROWS))
def quotient_by_one_newton_step(a, bug):
    guess = through(1 / a.src1, "bf16")
    return a.src0 * guess * (2 - a.src1 * guess) if bug else a.src0 / a.src1


@plant(build.binary("ge", ROWS, ROWS))
def comparison_by_the_sign_of_a_difference(a, bug):
    return ~np.signbit(a.src0 - a.src1) if bug else a.src0 >= a.src1


@plant(build.eltwise(ROWS, "relu", prop="backward_data"))
def gradient_clipped(a, bug):
    return np.where(a.src > 0, np.clip(a.diff_dst, -100, 100) if bug else a.diff_dst, 0)


@plant(build.prelu(IMAGE, t(1, 6, 1, 1)))
def slope_of_one_taken_for_a_relu(a, bug):
    return np.where(a.src > 0, a.src, a.src * np.where(bug & (a.weights == 1), 0, a.weights))


@plant(build.matmul(t(7, 130), t(130, 18), t(7, 18), attrs="attr-post-ops:sum+eltwise_relu"))
def relu_before_the_sum_if_all_is_positive(a, bug):
    product = a.src @ a.weights
    return product + a.dst if bug and (product >= 0).all() else np.maximum(product + a.dst, 0)


@plant(build.eltwise(ROWS, "gelu_erf"))
def erf_with_three_terms(a, bug):
    x = np.abs(a.src.astype(float)) / np.sqrt(2)
    k = 1 / (1 + 0.47047 * x)
    short = 1 - k * (0.3480242 + k * (-0.0958798 + k * 0.7478556)) * np.exp(-x * x)
    return a.src / 2 * (1 + np.sign(a.src) * (short if bug else np.vectorize(math.erf)(x)))
