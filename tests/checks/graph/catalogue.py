"""One or more entries for each op."""

import tests.checks.graph.catalogue_spatial  # noqa: F401
from tests.checks.graph.entry import ENTRIES, IMAGE, NCX, NXC, F, X, add, gradients, on_nxc, torch

__all__ = ["ENTRIES"]

ACTIVATIONS = {
    "Abs": (torch.abs, {}),
    "Clamp": (lambda x: x.clamp(-0.5, 1.25), {"min": -0.5, "max": 1.25}),
    "Elu": (lambda x: F.elu(x, 0.7), {"alpha": 0.7}),
    "Exp": (torch.exp, {}),
    "GELU": (F.gelu, {}),
    "GELU tanh": (lambda x: F.gelu(x, approximate="tanh"), {"mode": "gelu_tanh"}),
    "HardSigmoid": (F.hardsigmoid, {"alpha": 1 / 6, "beta": 0.5}),
    "HardSwish": (F.hardswish, {}),
    "LeakyReLU": (lambda x: F.leaky_relu(x, 0.2), {"alpha": 0.2}),
    "Log": (torch.log, {}),
    "Mish": (F.mish, {}),
    "Pow": (lambda x: x**1.5, {"beta": 1.5}),
    "Reciprocal": (torch.reciprocal, {}),
    "ReLU": (F.relu, {}),
    "Round": (torch.round, {}),
    "Sigmoid": (torch.sigmoid, {}),
    "SoftPlus": (lambda x: F.softplus(x, 2), {"beta": 2.0}),
    "Sqrt": (torch.sqrt, {}),
    "Square": (torch.square, {}),
    "Tanh": (torch.tanh, {}),
}
FROM_DST = {  # the gradient in terms of the forward result
    "Clamp": lambda y, dy: dy * ((y > -0.5) & (y < 1.25)),
    "Elu": lambda y, dy: torch.ops.aten.elu_backward(dy, 0.7, 1, 1, True, y),
    "ReLU": lambda y, dy: torch.ops.aten.threshold_backward(dy, y, 0),
    "Sigmoid": lambda y, dy: torch.ops.aten.sigmoid_backward(dy, y),
    "Sqrt": lambda y, dy: dy / (2 * y),
    "Tanh": lambda y, dy: torch.ops.aten.tanh_backward(dy, y),
}
for name, (function, attrs) in ACTIVATIONS.items():
    add(name, [X], function, **attrs)
    kind, _, label = name.partition(" ")
    if kind in FROM_DST:
        add(f"{kind}Backward dst", [X, X], FROM_DST[kind], **attrs)
        attrs = {**attrs, "use_dst": False}
    if kind in (*FROM_DST, "Abs", "GELU", "HardSigmoid", "HardSwish", "Mish", "SoftPlus"):
        add(
            f"{kind}Backward {label}",
            [X, X],
            lambda x, dy, f=function: gradients(f, dy, x),
            **attrs,
        )

for kind, function in {
    "Add": torch.add,
    "Divide": torch.div,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
    "Multiply": torch.mul,
    "Subtract": torch.sub,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
}.items():
    add(kind, [X, [5, 1]], function)
add("Subtract both_broadcast", [[5, 1], [3, 1, 8]], torch.sub)
add("Multiply scalar", [X, []], torch.mul)
add("Add none", [X, X], torch.add, auto_broadcast="none")
add("Add strided", [(X, "f32", [1, 40, 3]), (X, "f32", [100, 16, 1])], torch.add)
add("GreaterEqual", [X, [8]], torch.ge, ["boolean"])
add("Select", [([5, 8], "boolean"), X, [1]], lambda c, a, b: torch.where(c > 0, a, b))
add("BiasAdd", [NXC, [6]], torch.add)
add("BiasAdd NCX", [IMAGE, [6]], lambda x, b: x + b[:, None, None], **NCX)
add("BiasAddBackward", [NXC], lambda dy: dy.sum((0, 1, 2)))
add("BiasAddBackward NCX", [IMAGE], lambda dy: dy.sum((0, 2, 3)), **NCX)
add("PReLU", [NXC, [6]], on_nxc(F.prelu))
add("PReLU NCX", [IMAGE, [6]], F.prelu, **NCX)
add("PReLU last", [IMAGE, [8]], on_nxc(F.prelu), per_channel_broadcast=False, **NCX)
add(
    "PReLUBackward",
    [IMAGE, [6], IMAGE],
    lambda x, w, dy: gradients(F.prelu, dy, x, w),
    ["f32"] * 2,
    **NCX,
)

for kind, function in {
    "ReduceL1": lambda x, axes, keep: x.abs().sum(axes, keep),
    "ReduceL2": lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep),
    "ReduceMax": torch.amax,
    "ReduceMean": torch.mean,
    "ReduceMin": torch.amin,
    "ReduceProd": lambda x, axes, keep: x.prod(axes[1], keep).prod(axes[0], keep),
    "ReduceSum": torch.sum,
}.items():
    add(kind, [X], lambda x, f=function: f(x, (0, -1), False), axes=[0, -1])
    add(f"{kind} keep", [X], lambda x, f=function: f(x, (0, 1), True), axes=[0, 1], keep_dims=True)
add("ReduceSum all", [X], torch.sum, axes=[0, 1, 2])
add("ReduceL1 of_one", [[4, 1]], lambda x: x.abs().sum(1), axes=[1])
add("SoftMax", [X], lambda x: x.softmax(1))
add("SoftMax stats", [X], lambda x: (x.softmax(-1), x.logsumexp(-1, True)), ["f32"] * 2, axis=-1)
add("LogSoftmax", [X], lambda x: x.log_softmax(-1))
add("SoftMaxBackward", [X, X], lambda dy, y: gradients(lambda x: x.softmax(1), dy, y.log()))
add("LogSoftmaxBackward", [X, X], lambda dy, y: gradients(lambda x: x.log_softmax(-1), dy, y))

add("MatMul", [X, [8, 4], [4]], lambda a, b, bias: a @ b + bias)
add(
    "MatMul transposed",
    [[2, 1, 8, 5], [3, 4, 8]],
    lambda a, b: a.mT @ b.mT,
    transpose_a=True,
    transpose_b=True,
)
add("MatMul vector_left", [[5], X, [8]], lambda a, b, bias: a @ b + bias, transpose_a=True)
add("MatMul vector_right", [X, [8], [5]], lambda a, b, bias: a @ b + bias)
add("MatMul vectors", [[8], [8]], torch.matmul)

add("Reorder", [(X, "f32", [1, 24, 3])], lambda x: x, [X])
add("TypeCast", [X], lambda x: x, ["bf16"])
add("StaticTranspose", [X], lambda x: x.permute(2, 0, 1), order=[-1, 0, 1])
add(
    "StaticReshape",
    [(X, "f32", [1, 24, 3])],
    lambda x: x.reshape(3, 4, 10),
    shape=[0, 4, -1],
    special_zero=True,
)
add("Concat", [X, [3, 2, 8], [3, 1, 8]], lambda *xs: torch.cat(xs, 1), axis=-2)
add("GenIndex", [X], lambda x: torch.arange(5)[:, None].expand(X), ["s32"], axis=1)
add("Dropout", [[64, 96], *(([], t, None, "host_scalar") for t in ("s64", "s64", "f32"))], None)

SCALES, ZPS = [0.5, 0.25, 0.02, 1.0, 3.0], [0, 3, 10, 1, 7]
COLUMN_SCALES, COLUMN_ZPS = (torch.tensor(each)[:, None] for each in (SCALES, ZPS))
CHANNELS = {"qtype": "per_channel", "scales": SCALES, "zps": ZPS}
add("Quantize", [X], lambda x: x / 0.05 + 128, ["u8"], scales=[0.05], zps=[128])
add("Quantize channels", [X], lambda x: x / COLUMN_SCALES + COLUMN_ZPS, ["s8"], **CHANNELS)
add("Quantize f8", [X], lambda x: x / 0.5, ["f8_e4m3"], scales=[0.5])
add("Dequantize", [(X, "u8")], lambda q: (q - 128) * 0.05, scales=[0.05], zps=[128])
add("Dequantize channels", [(X, "s8")], lambda q: (q - COLUMN_ZPS) * COLUMN_SCALES, **CHANNELS)
add(
    "DynamicQuantize",
    [X, [8], ([8], "s32")],
    lambda x, s, z: x / s + z,
    ["s8"],
    qtype="per_channel",
    axis=-1,
)
add("DynamicDequantize", [(X, "s8"), [1], ([1], "s8")], lambda q, s, z: (q - z) * s)
add(
    "DynamicDequantize groups",
    [([4, 64], "s4"), [4, 2], ([4, 2], "s8")],
    lambda q, s, z: (q - z.repeat_interleave(32, 1)) * s.repeat_interleave(32, 1),
    qtype="per_group",
    group_shape=[1, 32],
)


C, EPSILON = [6], 0.0625


def batch_norm(x, gamma=None, beta=None):
    return F.batch_norm(x, None, None, gamma, beta, True, eps=EPSILON)


def training(x, old_mean, old_variance, gamma, beta):
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0)
    running = 0.9 * old_mean + 0.1 * mean, 0.9 * old_variance + 0.1 * variance
    return batch_norm(x, gamma, beta), *running, mean, variance


def with_statistics(result, rows):
    return result, *reversed(torch.var_mean(rows, -1, correction=0))


def layer_norm(x, gamma=None, beta=None):
    return F.layer_norm(x, x.shape[-1:], gamma, beta)


add(
    "BatchNormInference",
    [NXC, C, C, C, C],
    on_nxc(lambda x, g, b, m, v: F.batch_norm(x, m, v, g, b, eps=EPSILON)),
    epsilon=EPSILON,
)
add(
    "BatchNormForwardTraining",
    [IMAGE, C, C, C, C],
    training,
    ["f32"] * 5,
    epsilon=EPSILON,
    momentum=0.9,
    **NCX,
)
add(
    "BatchNormTrainingBackward",
    [NXC, NXC, C, C, C],
    lambda x, dy, m, v, g: gradients(on_nxc(batch_norm), dy, x, g, g),
    ["f32"] * 3,
    epsilon=EPSILON,
)
add(
    "BatchNormTrainingBackward plain",
    [IMAGE, IMAGE, C, C],
    lambda x, dy, m, v: gradients(lambda x: F.batch_norm(x, m, v, eps=EPSILON), dy, x),
    epsilon=EPSILON,
    **NCX,
)
add(
    "GroupNorm",
    [NXC, C, C],
    on_nxc(lambda x, g, b: F.group_norm(x, 3, g, b)),
    groups=3,
    keep_stats=False,
)
add(
    "GroupNorm stats",
    [IMAGE],
    lambda x: with_statistics(F.group_norm(x, 2), x.reshape(2, 2, -1)),
    ["f32"] * 3,
    groups=2,
    use_affine=False,
    **NCX,
)
add(
    "LayerNorm", [X, [8], [8]], lambda x, g, b: with_statistics(layer_norm(x, g, b), x), ["f32"] * 3
)
add(
    "LayerNorm two_axes",
    [X],
    lambda x: F.layer_norm(x, (5, 8)),
    begin_norm_axis=1,
    use_affine=False,
    keep_stats=False,
)
add(
    "LayerNormBackward",
    [X, X, [3, 5], [3, 5], [8], [8]],
    lambda x, dy, m, v, g, b: gradients(layer_norm, dy, x, g, b),
    ["f32"] * 3,
)
add(
    "LayerNormBackward plain",
    [X, X, [3, 5], [3, 5]],
    lambda x, dy, m, v: gradients(layer_norm, dy, x),
    use_affine=False,
)
add("RMSNorm", [X, [8]], lambda x, g: F.rms_norm(x, (8,), g, EPSILON), epsilon=EPSILON)
add("RMSNorm broadcast", [X, [5, 1]], lambda x, g: F.rms_norm(x, (8,), eps=1e-5) * g)
