"""A problem in plain words: its shape, its tensors and its attributes."""

from contextlib import suppress

from dnntool.errors import NotationError
from dnntool.model import Argument, Dims, MemoryDesc, Problem, Quantization, layout
from dnntool.model.shape import format_dims
from dnntool.report.style import counted

_DIRECTIONS = {
    "forward_training": "forward training",
    "forward_inference": "inference",
    "backward_data": "gradient of the data",
    "backward_weights": "gradient of the weights",
    "backward": "backward",
}
_WINDOWED = ("convolution", "deconvolution")
# Kinds whose second dimension is channels, so that names such as nchw are true of them.
_UNNAMED_LAYOUTS = ("matmul", "gemm_api", "rnn", "layer_normalization", "sdpa", "brgemm")
_FLAGS = {
    "G": "given statistics",
    "C": "scale",
    "H": "shift",
    "R": "fused relu",
    "A": "fused add and relu",
    "M": "RMS",
}


def times(dims: Dims) -> str:
    return format_dims(dims).replace("x", "×")


def shape_in_words(problem: Problem) -> str:
    """Such as `max pooling, 64 channels, stride 2, batch 8`, with the sizes."""
    name = problem.kind.replace("_", " ")
    parts = [f"{name} of {problem.shape.text}" if problem.shape.text else name]
    with suppress(NotationError, IndexError, ValueError):
        parts = _phrases(problem, name)
    return ", ".join(filter(None, [*parts, _DIRECTIONS.get(problem.prop, "")]))


def _phrases(problem: Problem, name: str) -> list[str]:
    shape, kind = problem.shape, problem.kind
    alg = problem.alg.removeprefix(f"{kind}_").replace("_", " ")
    if kind in _WINDOWED:
        groups = shape.sizes.get("g", 1)
        is_depthwise = 1 < groups == shape["ic"] == shape["oc"]
        channels = f"{shape['ic']} → {shape['oc']} channels"
        if groups > 1 and not is_depthwise:
            channels += f" in {groups} groups"
        return _window(problem, f"depthwise {name}" if is_depthwise else name, channels)
    if kind == "pooling":
        return _window(problem, f"{alg.partition(' ')[0]} pooling", f"{shape['ic']} channels")
    if kind == "resampling":
        return [f"{alg} resampling", f"{shape['ic']} channels", _sizes(problem), _batch(problem)]
    if kind == "inner_product":
        return [name, f"{times(shape.data[1:])} → {shape['oc']} features", _batch(problem)]
    if kind in ("matmul", "gemm_api", "brgemm"):
        left, right = problem["src"].dims, problem["weights"].dims
        batch = problem["dst"].dims[:-2]
        product = f"{name} of {times(left[-2:])} by {times(right[-2:])}"
        return [product, f"batch {times(batch)}" if batch else ""]
    if kind == "rnn":
        cell = alg.removeprefix("vanilla ").upper()
        sizes = f"{shape['slc']} → {shape['dic']} channels"
        return [
            cell,
            counted(shape["l"], "layer"),
            counted(shape["t"], "step"),
            sizes,
            _batch(problem),
        ]
    if kind == "reorder":
        before, after = (f"{problem[a].dtype} {layout_name(problem, a)}" for a in ("src", "dst"))
        return [f"reorder of {times(shape.data)} from {before} to {after}"]
    tensors = " and ".join(map(times, shape.tensors or [shape.data]))
    if kind == "reduction":
        tensors = " to ".join(map(times, shape.tensors))
    what = f"{name} {alg}" if alg and kind not in ("eltwise", "softmax", "lrn") else name
    axis = dict(problem.aux).get("axis")
    return [
        f"{alg if kind == 'eltwise' else what} of {tensors}",
        f"along axis {axis}" if axis else "",
        *(_FLAGS.get(flag, flag) for flag in problem.flags if "normalization" in kind),
    ]


def _window(problem: Problem, name: str, channels: str) -> list[str]:
    axes = problem.shape.axes

    def each(title: str, values: Dims, usual: int) -> str:
        text = str(values[0]) if len(set(values)) == 1 else times(values)
        return "" if set(values) == {usual} else f"{title} {text}"

    return [
        f"{times(tuple(axis.kernel for axis in axes))} {name}",
        channels,
        _sizes(problem),
        each("stride", tuple(axis.stride for axis in axes), 1),
        each("dilation", tuple(axis.dilation + 1 for axis in axes), 1),
        each("padding", tuple(axis.padding for axis in axes), 0),
        _batch(problem),
    ]


def _sizes(problem: Problem) -> str:
    before = times(tuple(axis.input for axis in problem.shape.axes))
    after = times(tuple(axis.output for axis in problem.shape.axes))
    return before if before == after else f"{before} → {after}"


def _batch(problem: Problem) -> str:
    return f"batch {problem.shape['mb']}"


def layout_name(problem: Problem, argument: str) -> str:
    """`nChw16c` or `OIhw16i16o`, where such a name is true of the tensor; else its tag."""
    desc = problem[argument]
    if problem.kind in _UNNAMED_LAYOUTS or len(desc.dims) < 2:
        return desc.tag or desc.format_kind
    is_weights = argument.endswith("weights") and problem.kind != "prelu"
    is_grouped = problem.kind in _WINDOWED and len(desc.dims) > len(problem.shape.axes) + 2
    if problem.kind == "reorder":  # no line says what is reordered, but only weights block dim 0
        tags = [arg.desc.tag for arg in problem.arguments.values()]
        is_weights = any("A" in tag for tag in tags)
        if len(desc.dims) not in (3, 4):
            return desc.tag or desc.format_kind
    name = layout.familiar_name(desc.tag, weights=is_weights, grouped=is_grouped)
    return name or desc.format_kind


def tensors_in_words(problem: Problem) -> list[tuple[str, str, str, str, str]]:
    """The name, dimensions, type, layout and remarks of each tensor."""
    try:
        arguments: list[Argument] = list(problem.arguments.values())
    except NotationError:
        present = [(name, desc) for name, desc in problem.descs if not desc.is_absent]
        return [(name, "", desc.dtype, desc.tag, "") for name, desc in present]
    rows = []
    for argument in arguments:
        if argument.name.startswith(("scales", "zero_points")):  # told among the attributes
            continue
        desc, name = argument.desc, layout_name(problem, argument.name)
        rows.append((argument.name, times(desc.dims), desc.dtype, name, _remarks(desc, name)))
    return rows


def _remarks(desc: MemoryDesc, name: str) -> str:
    remarks = [
        desc.tag if desc.tag != name else "",
        f"strides {times(desc.strides)}" if desc.strides else "",
        "padded" if "p" in desc.props else "",
        "chosen by oneDNN" if desc.was_any and len(desc.dims) > 1 else "",
    ]
    return ", ".join(filter(None, remarks))


def attributes_in_words(problem: Problem) -> list[tuple[str, str]]:
    attrs = problem.attrs
    scales = [*attrs.scales, *filter(None, [attrs.output_scale])]
    rows = [
        ("post-ops", " → ".join(str(op).removeprefix("eltwise_") for op in attrs.post_ops)),
        ("scales", ", ".join(map(_quantization, scales))),
        ("zero points", ", ".join(map(_quantization, attrs.zero_points))),
        ("fpmath", "" if attrs.fpmath == "strict" else attrs.fpmath),
        ("scratchpad", "" if attrs.scratchpad == "library" else attrs.scratchpad),
        *attrs.options,
        ("other", " ".join(attrs.unknown)),
    ]
    return [row for row in rows if row[1]]


def _quantization(values: Quantization) -> str:
    dims = [str(dim) for dim in range(values.mask.bit_length()) if values.mask >> dim & 1]
    spread = f"along dim {'+'.join(dims)}" if dims else "per tensor"
    groups = f" in groups of {times(values.groups)}" if values.groups else ""
    return f"{values.arg} {spread}{groups}"
