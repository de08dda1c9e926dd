"""A problem in plain words: its shape, its tensors and its attributes."""

from contextlib import suppress

from dnntool.errors import NotationError
from dnntool.model import Argument, MemoryDesc, Problem, Quantization, kinds
from dnntool.model.shape import times

_DIRECTIONS = {
    "forward_training": "forward training",
    "forward_inference": "inference",
    "backward_data": "gradient of the data",
    "backward_weights": "gradient of the weights",
    "backward": "backward",
}


def shape_in_words(problem: Problem) -> str:
    """Describe a problem, as in `inner product, 512 → 10 features, batch 8`."""
    name = problem.kind.replace("_", " ")
    parts = [f"{name} of {problem.shape.text}" if problem.shape.text else name]
    with suppress(NotationError, IndexError, ValueError):
        parts = kinds.of(problem.kind).phrases(problem)
    return ", ".join(filter(None, [*parts, _DIRECTIONS.get(problem.prop, "")]))


def tensors_in_words(problem: Problem) -> list[tuple[str, str, str, str, str]]:
    """Return the name, dimensions, type, layout and remarks of each tensor."""
    try:
        arguments: list[Argument] = list(problem.arguments.values())
    except NotationError:
        present = [(name, desc) for name, desc in problem.descs if not desc.is_absent]
        return [(name, "", desc.dtype, desc.tag, "") for name, desc in present]
    rows = []
    for argument in arguments:
        if argument.name.startswith(("scales", "zero_points")):  # told among the attributes
            continue
        desc, name = argument.desc, kinds.of(problem.kind).layout_name(problem, argument.name)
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
