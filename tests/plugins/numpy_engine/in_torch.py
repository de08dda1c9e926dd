"""Every forward pass written with PyTorch's own operators, in f64. Autograd gives the rest."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from dnntool.model import build, post_ops
from tests.plugins.numpy_engine import rnn_in_torch

ACTIVATIONS = {
    "abs": lambda x, a, b: x.abs(),
    "clip": lambda x, a, b: x.clamp(a, b),
    "clip_v2": lambda x, a, b: F.hardtanh(x, a, b),
    "elu": lambda x, a, b: F.elu(x, a),
    "exp": lambda x, a, b: x.exp(),
    "gelu_erf": lambda x, a, b: F.gelu(x),
    "gelu_tanh": lambda x, a, b: F.gelu(x, approximate="tanh"),
    "hardsigmoid": lambda x, a, b: F.hardsigmoid(6 * (a * x + b) - 3),
    "hardswish": lambda x, a, b: x * F.hardsigmoid(6 * (a * x + b) - 3),
    "linear": lambda x, a, b: a * x + b,
    "log": lambda x, a, b: x.log(),
    "logistic": lambda x, a, b: x.sigmoid(),
    "mish": lambda x, a, b: F.mish(x),
    "pow": lambda x, a, b: a * x.pow(b),
    "relu": lambda x, a, b: F.leaky_relu(x, a),
    "round": lambda x, a, b: x.round(),
    "soft_relu": lambda x, a, b: F.softplus(x, a),
    "sqrt": lambda x, a, b: x.sqrt(),
    "square": lambda x, a, b: x.square(),
    "swish": lambda x, a, b: F.silu(a * x) / a,
    "tanh": lambda x, a, b: x.tanh(),
}


def activate(alg, x, alpha, beta):
    return ACTIVATIONS[alg.removeprefix("eltwise_").removesuffix("_use_dst_for_bwd")](
        x, alpha, beta
    )


def combine(alg, x, y):
    name = alg.removeprefix("binary_")
    return getattr(torch, {"max": "maximum", "min": "minimum"}.get(name, name))(x, y).double()


def padded(x, axes, value=0.0):
    widths = [n for axis in reversed(axes) for n in (axis.padding, axis.trailing_padding)]
    return F.pad(x, widths, value=value)


def window(axes):
    return {"stride": [a.stride for a in axes], "dilation": [a.dilation + 1 for a in axes]}


def convolution(p, t):
    axes, groups = p.shape.axes, p.shape.sizes.get("g", 1)
    weights = t["weights"].reshape(groups, -1, *t["weights"].shape[-1 - len(axes) :])
    if p.kind == "convolution":
        conv = getattr(F, f"conv{len(axes)}d")
        y = conv(padded(t["src"], axes), weights.flatten(0, 1), groups=groups, **window(axes))
    else:
        conv = getattr(F, f"conv_transpose{len(axes)}d")
        y = conv(t["src"], weights.transpose(1, 2).flatten(0, 1), groups=groups, **window(axes))
        crops = [(-a.padding, -a.transposed().trailing_padding) for a in reversed(axes)]
        y = F.pad(y, [n for pair in crops for n in pair])
    return y + t["bias"].reshape(-1, *[1] * len(axes)) if "bias" in t else y


def pooling(p, t):
    axes, x = p.shape.axes, t["src"]
    kernel = [axis.kernel for axis in axes]
    if p.alg == "pooling_max":  # a window with only padding in it gives the type's lowest value
        lowest = torch.finfo(torch.bfloat16 if p["dst"].dtype == "bf16" else torch.float32).min
        return getattr(F, f"max_pool{len(axes)}d")(padded(x, axes, lowest), kernel, **window(axes))

    def sums(values):  # PyTorch's average pooling has no dilation
        ones = torch.ones(x.shape[1], 1, *kernel, dtype=x.dtype)
        conv = getattr(F, f"conv{len(axes)}d")
        return conv(padded(values, axes), ones, groups=x.shape[1], **window(axes))

    return sums(x) / (math.prod(kernel) if "include" in p.alg else sums(torch.ones_like(x)))


def resampling(p, t):
    linear = ["linear", "bilinear", "trilinear"][t["src"].ndim - 3]
    mode = linear if p.alg == "resampling_linear" else "nearest-exact"
    return F.interpolate(t["src"], p["dst"].dims[2:], mode=mode)


def normalization(p, t):
    x, eps, scale, shift = t["src"], build.epsilon(p), t.get("scale"), t.get("shift")
    if p.kind == "batch_normalization":
        given = (t["mean"], t["variance"]) if "G" in p.flags else (None, None)
        y = F.batch_norm(x, *given, scale, shift, training="G" not in p.flags, eps=eps)
        y = y + t.get("src1", 0)
        return y.relu() if set(p.flags) & set("RA") else y
    is_layer = p.kind == "layer_normalization"
    if "G" in p.flags:
        rows = x.reshape(*t["variance"].shape, -1)
        mean = t["mean"][..., None] if "mean" in t else 0
        y = ((rows - mean) * (t["variance"][..., None] + eps).rsqrt()).reshape(x.shape)
    elif is_layer:
        y = (F.rms_norm if "M" in p.flags else F.layer_norm)(x, x.shape[-1:], eps=eps)
    else:
        y = torch.group_norm(x, p.shape["g"], eps=eps)
    along = [-1] + [1] * (0 if is_layer else x.ndim - 2)
    y = y if scale is None else y * scale.reshape(along)
    return y if shift is None else y + shift.reshape(along)


def statistics(p, x):
    if p.kind == "batch_normalization":
        rows = x.transpose(0, 1).flatten(1)
    else:
        rows = x.reshape(*p["variance"].dims, -1)
    if "M" in p.flags:
        return {"variance": rows.square().mean(-1)}
    return {"mean": rows.mean(-1), "variance": rows.var(-1, correction=0)}


def lrn(p, t):
    x, (size, alpha, beta, k) = t["src"], build.lrn_parameters(p)
    if p.alg == "lrn_across_channels":
        return F.local_response_norm(x.reshape(*x.shape[:2], -1), size, alpha, beta, k).view_as(x)
    average = getattr(F, f"avg_pool{x.ndim - 2}d")
    return x / (k + alpha * average(x * x, size, 1, size // 2)) ** beta


def reduction(p, t):
    x, name = t["src"], p.alg.removeprefix("reduction_")
    axes = [axis for axis, size in enumerate(p["dst"].dims) if size != x.shape[axis]]
    lines = x.movedim(axes, list(range(len(axes)))).flatten(0, len(axes) - 1)
    plain = {"max": torch.amax, "min": torch.amin, "mul": torch.prod}
    if not name.startswith("norm"):
        return (plain.get(name) or getattr(torch, name))(lines, 0).reshape(p["dst"].dims)
    power, eps = p.number("p", 0), p.number("eps", 0)
    total = torch.linalg.vector_norm(lines, power, 0).reshape(p["dst"].dims) ** power
    total = total.clamp(min=eps) if name.endswith("max") else total + eps
    return total if "power_p" in name else total ** (1 / power)


def shuffle(p, t):
    axis = int(p.number("axis", 1))
    x = t["src"].transpose(1, axis)
    return F.channel_shuffle(x, x.shape[1] // int(p.number("group", 1))).transpose(1, axis)


def sources(t):
    return [t[name] for name in t if name.startswith("src")]


FORWARD = {
    **dict.fromkeys(["convolution", "deconvolution"], convolution),
    **dict.fromkeys([f"{n}_normalization" for n in ("batch", "group", "layer")], normalization),
    "binary": lambda p, t: (
        torch.where(t["src2"] != 0, t["src0"], t["src1"])
        if "src2" in t
        else combine(p.alg, t["src0"], t["src1"])
    ),
    "concat": lambda p, t: torch.cat(sources(t), int(p.number("axis", 1))),
    "eltwise": lambda p, t: activate(p.alg, t["src"], p.number("alpha", 0), p.number("beta", 0)),
    "inner_product": lambda p, t: F.linear(
        t["src"].flatten(1), t["weights"].flatten(1), t.get("bias")
    ),
    "lrn": lrn,
    "matmul": lambda p, t: t["src"] @ t["weights"] + t.get("bias", 0),
    "pooling": pooling,
    "prelu": lambda p, t: torch.where(t["src"] > 0, t["src"], t["src"] * t["weights"]),
    "reduction": reduction,
    "reorder": lambda p, t: t["src"],
    "resampling": resampling,
    "shuffle": shuffle,
    "softmax": lambda p, t: (torch.log_softmax if "log" in p.alg else torch.softmax)(
        t["src"], int(p.number("axis", 1))
    ),
    "sum": lambda p, t: sum(s * x for s, x in zip(build.sum_scales(p), sources(t), strict=True)),
}


def spread(values, like):
    for axis, size in enumerate(like.shape):
        values = values.repeat_interleave(size // values.shape[axis], axis)
    return values


def forward(p, tensors):
    scales_result = p.kind in ("softmax", "layer_normalization", "group_normalization")
    real = dict(tensors)
    for name in tensors.keys() - {"dst"}:
        if f"zero_points_{name}" in tensors:
            real[name] = real[name] - spread(tensors[f"zero_points_{name}"], real[name])
        if f"scales_{name}" in tensors and not scales_result:
            real[name] = real[name] * spread(tensors[f"scales_{name}"], real[name])
    y = FORWARD[p.kind](p, real) * (tensors.get("scales_src", 1) if scales_result else 1)
    for index, op in enumerate(p.attrs.post_ops):
        if isinstance(op, post_ops.Sum):
            y = y + op.scale * (tensors["dst"] - op.zero_point)
        elif isinstance(op, post_ops.Eltwise):
            y = activate(op.alg, y, op.alpha, op.beta)
        elif isinstance(op, post_ops.Binary):
            y = combine(op.alg, y, tensors[f"post_op{index}"])
        else:
            y = torch.where(y > 0, y, y * tensors[f"post_op{index}"])
    return y / tensors.get("scales_dst", 1) + tensors.get("zero_points_dst", 0)


def expected(problem, inputs):
    """`inputs` has those of the forward pass too."""
    tensors = {name: torch.from_numpy(array.astype(np.float64)) for name, array in inputs.items()}
    outputs = [name for name, argument in problem.arguments.items() if argument.is_written]
    if problem.kind == "rnn":
        results = rnn_in_torch.expected(problem, tensors)
    elif problem.is_forward:
        results = statistics(problem, tensors["src"]) if "variance" in outputs else {}
        results["dst"] = forward(problem, tensors)
    else:
        leaves = [tensors[name.removeprefix("diff_")].requires_grad_() for name in outputs]
        gradient = tensors.pop("diff_dst")
        dst = forward(build.forward_of(problem), tensors)
        results = dict(zip(outputs, torch.autograd.grad(dst, leaves, gradient), strict=True))
    return {name: result.detach().numpy() for name, result in results.items()}
