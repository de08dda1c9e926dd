"""More bugs, for which no family of inputs was designed. With `bug` false, each is right."""

import itertools
import mmap

import numpy as np

from dnntool.model import MemoryDesc, build
from tests.checks.stress.planting import F, planter, t, through, truncated, windows

PLANTED = {}
plant = planter(PLANTED)
ROWS, IMAGE = t(5, 43), t(2, 4, 6, 6)
MATMUL = build.matmul(t(7, 130), t(130, 18), t(7, 18))
S8 = t(7, 130, dtype="s8"), t(130, 18, dtype="s8")


def convolved(src, weights):
    patches = np.lib.stride_tricks.sliding_window_view(src, (3, 3), (2, 3))
    return np.einsum("nchwij,ocij->nohw", patches, weights)


@plant(build.eltwise(ROWS, "elu", 1))
def elu_blends_by_multiplying(a, bug):
    below = np.expm1(a.src if bug else np.minimum(a.src, 0))
    return (a.src > 0) * a.src + (a.src <= 0) * below


@plant(build.eltwise(ROWS, "swish", 1))
def swish_gate_clamped_at_eight(a, bug):
    return a.src / (1 + np.exp(-(np.clip(a.src, -8, 8) if bug else a.src)))


@plant(build.eltwise(ROWS, "tanh"))
def tanh_saturates_at_four_and_a_half(a, bug):
    return np.where(bug & (np.abs(a.src) > 4.5), np.sign(a.src), np.tanh(a.src))


@plant(build.eltwise(ROWS, "tanh"))
def tanh_cancels_near_zero(a, bug):
    return 1 - 2 / (np.exp(2 * a.src) + 1) if bug else np.tanh(a.src)


@plant(build.eltwise(ROWS, "sqrt"))
def sqrt_by_reciprocal_root(a, bug):
    return a.src * (1 / np.sqrt(a.src)) if bug else np.sqrt(a.src)


@plant(build.eltwise(ROWS, "log"))
def log_with_epsilon(a, bug):
    return np.log(a.src + F(1e-10 * bug))


@plant(build.eltwise(ROWS, "abs"))
def abs_as_root_of_square(a, bug):
    return np.sqrt(a.src * a.src) if bug else np.abs(a.src)


@plant(build.eltwise(t(5, 43, dtype="s8"), "abs"))
def abs_of_the_lowest_s8(a, bug):
    return np.abs(a.call.read("src") if bug else a.src)


@plant(build.eltwise(ROWS, "round"))
def round_through_s32(a, bug):
    return np.rint(a.src).astype(np.int32) if bug else np.rint(a.src)


@plant(build.eltwise(ROWS, "exp"))
def exp_builds_its_exponent_unclamped(a, bug):
    whole = np.rint(a.src.astype(np.float64) / np.log(2))
    power = ((whole.astype(np.int32) + 127) << 23).view(F)
    return power * np.exp(a.src - whole * np.log(2)) if bug else np.exp(a.src)


@plant(build.eltwise(ROWS, "clip", -1, 2, prop="backward_data"))
def clip_gradient_at_the_bound(a, bug):
    return a.diff_dst * ((a.src > -1) & (a.src < 2 if bug else a.src <= 2))


@plant(build.softmax(ROWS))
def softmax_clamps_its_input(a, bug):
    src = np.clip(a.src, -80, 80) if bug else a.src
    powers = np.exp(src - src.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@plant(build.softmax(ROWS))
def softmax_with_one_max_for_all_rows(a, bug):
    powers = np.exp(a.src - a.src.max(None if bug else 1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


@plant(build.softmax(ROWS))
def softmax_pads_its_tail_with_minus_ten_thousand(a, bug):
    src = np.pad(a.src, [(0, 0), (0, 5)], constant_values=-1e4 if bug else -np.inf)
    powers = np.exp(src - src.max(1, keepdims=True))
    return powers[:, :43] / powers.sum(1, keepdims=True)


@plant(build.softmax(t(3, 700, dtype="bf16")))
def softmax_sums_blocks_in_bf16(a, bug):
    powers, total = np.exp(a.src - a.src.max(1, keepdims=True)), 0
    for block in np.array_split(powers, 44, 1):
        total = through(total + block.sum(1, keepdims=True), "bf16" if bug else "f32")
    return powers / total


@plant(build.layer_normalization(t(3, 1024)))
def variance_over_n_minus_one(a, bug):
    variance = a.src.var(1, keepdims=True, ddof=int(bug))
    return (a.src - a.src.mean(1, keepdims=True)) / np.sqrt(variance + F(1e-5))


@plant(build.layer_normalization(ROWS))
def epsilon_as_a_floor(a, bug):
    variance = a.src.var(1, keepdims=True)
    floored = np.maximum(variance, F(1e-5)) if bug else variance + F(1e-5)
    return (a.src - a.src.mean(1, keepdims=True)) / np.sqrt(floored)


@plant(build.layer_normalization(t(5, 64, dtype="bf16")))
def mean_kept_in_bf16(a, bug):
    centred = a.src - through(a.src.mean(1, keepdims=True), "bf16" if bug else "f32")
    return centred / np.sqrt((centred**2).mean(1, keepdims=True) + F(1e-5))


@plant(build.batch_normalization(t(8, 3, 20, 20)))
def batch_variance_in_one_pass(a, bug):
    mean = a.src.mean((0, 2, 3), keepdims=True)
    variance = (a.src**2).mean((0, 2, 3), keepdims=True) - mean**2
    if not bug:
        variance = a.src.var((0, 2, 3), keepdims=True)
    return (a.src - mean) / np.sqrt(np.abs(variance) + F(1e-5))


@plant(build.group_normalization(IMAGE, 2))
def reciprocal_root_unrefined(a, bug):
    src = a.src.reshape(2, 2, -1)
    inverse = truncated(1 / np.sqrt(src.var(2, keepdims=True) + F(1e-5)), 11 if bug else 0)
    return ((src - src.mean(2, keepdims=True)) * inverse).reshape(a.src.shape)


@plant(MATMUL)
def source_through_f16(a, bug):
    return through(a.src, "f16" if bug else "f32") @ a.weights


@plant(MATMUL)
def two_bf16_halves_are_not_f32(a, bug):
    high = truncated(a.weights)
    return a.src @ (high + truncated(a.weights - high) if bug else a.weights)


@plant(build.matmul(*S8, t(7, 18, dtype="s32")))
def sign_trick_fails_for_minus_128(a, bug):
    src, weights = a.call.read("src")[:, :, None], a.call.read("weights")
    signed = weights * np.sign(src) if bug else weights.astype(int) * np.sign(src)
    return (np.abs(src.astype(int)) * signed).sum(1)


@plant(build.matmul(*S8, t(7, 18, dtype="s32")))
def accumulator_saturates_at_20_bits(a, bug):
    return np.clip(a.src @ a.weights, -(2**19), 2**19) if bug else a.src @ a.weights


@plant(build.matmul(t(4, 8192, dtype="u8"), t(8192, 6, dtype="s8"), t(4, 6, dtype="s32")))
def products_lose_their_lowest_bit(a, bug):
    weights = a.call.read("weights")
    return a.src.astype(int) @ (weights >> 1 << 1 if bug else weights)


@plant(build.matmul(*S8, t(7, 18, dtype="s8"), attrs="attr-scales:src0:0+dst:0"))
def requantized_to_a_symmetric_range(a, bug):
    return np.maximum(a.src @ a.weights * a.scales_src / a.scales_dst, -127 if bug else -128)


@plant(build.matmul(*S8, t(7, 18, dtype="s8"), attrs="attr-scales:src0:0+dst:0"))
def requantized_with_ties_up(a, bug):
    result = a.src @ a.weights * a.scales_src / a.scales_dst
    return np.floor(result + F(0.5)) if bug else result


@plant(build.matmul(*S8, t(7, 18), bias=t(1, 18), attrs="attr-scales:wei:2"))
def bias_added_in_s32(a, bug):
    bias = np.rint(a.bias / a.scales_weights) * a.scales_weights if bug else a.bias
    return a.src @ a.weights * a.scales_weights + bias


@plant(build.matmul(t(7, 30), t(30, 18), t(7, 18), attrs="attr-post-ops:eltwise_relu"))
def fused_relu_is_relu6(a, bug):
    return np.clip(a.src @ a.weights, 0, 6 if bug else None)


@plant(build.convolution(IMAGE, t(5, 4, 3, 3), dst=t(2, 5, 4, 4)))
def convolution_weights_in_f16(a, bug):
    return convolved(a.src, through(a.weights, "f16" if bug else "f32"))


@plant(build.pooling(t(2, 4, 6, 6, dtype="s8"), "max", 2, strides=2))
def max_pooling_starts_from_minus_127(a, bug):
    return windows(a.src).max(-1, initial=-127 if bug else -128)


@plant(build.pooling(t(2, 4, 6, 6, dtype="f16"), "avg_include_padding", 2, strides=2))
def average_overflows_in_f16(a, bug):
    return through(windows(a.src).sum(-1), "f16" if bug else "f32") / 4


@plant(build.pooling(t(2, 4, 6, 6, dtype="bf16"), "max", 2, strides=2))
def bf16_compared_as_integers(a, bug):
    bits = windows(a.src).view(np.int32)
    return bits.max(-1).view(F) if bug else windows(a.src).max(-1)


@plant(build.reorder(ROWS, t(5, 43, dtype="u8"), attrs="attr-scales:dst:0 attr-zero-points:dst:0"))
def clamped_before_the_zero_point(a, bug):
    scaled = a.src / a.scales_dst
    return (np.clip(scaled, 0, 255) if bug else scaled) + a.zero_points_dst


@plant(build.reorder(t(5, 43, dtype="s32"), t(5, 43, dtype="s8")))
def narrowed_through_s16(a, bug):
    return a.call.read("src").astype(np.int16 if bug else np.int32)


@plant(build.reorder(t(5, 43, dtype="f16"), ROWS))
def f16_infinity_becomes_finite(a, bug):
    return np.clip(a.src, -65536, 65536) if bug else a.src


@plant(build.binary("max", ROWS, ROWS))
def maximum_by_arithmetic(a, bug):
    return (a.src0 + a.src1 + np.abs(a.src0 - a.src1)) / 2 if bug else np.maximum(a.src0, a.src1)


@plant(build.binary("eq", ROWS, ROWS))
def equality_with_a_tolerance(a, bug):
    return np.abs(a.src0 - a.src1) < 1e-6 if bug else a.src0 == a.src1


@plant(build.reduction(t(3, 900, dtype="bf16"), t(3, 1), "mean"))
def mean_by_a_bf16_reciprocal(a, bug):
    return a.src.sum(1, keepdims=True) * through(F(1 / 900), "bf16" if bug else "f32")


@plant(build.sum([ROWS, ROWS], scales=[2, 0.5]))
def sum_clears_its_destination_first(a, bug):
    dst, first = a.call["dst"].array, a.call["src0"].array if bug else a.src0
    dst[:] = a.src1 * F(0.5)
    dst += 2 * first


@plant(MATMUL)
def weights_cached_by_their_shape(a, bug):
    return a.src @ (a.state.setdefault(a.weights.shape, a.weights) if bug else a.weights)


@plant(build.eltwise(MemoryDesc.plain((5, 43)), "relu"), "memory-growth")
def mapping_never_closed(a, bug):
    a.state[next(a.state.setdefault("calls", itertools.count())) * bug] = mmap.mmap(-1, 4096)
    return np.maximum(a.src, 0)
