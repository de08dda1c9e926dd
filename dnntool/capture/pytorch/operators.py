"""Turns the events of PyTorch's profiler into operator lines and scopes of the backward pass."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from dnntool.trace.formats.own_writer import escaped, operator_line, span_line

_BACKWARD_NODE = "autograd::engine::evaluate_function: "
# These take under a microsecond and are most of the events. Their caller keeps their time.
_BOOKKEEPING = frozenset(
    f"aten::{name}"
    for name in (
        *("as_strided", "as_strided_", "empty", "empty_like", "empty_strided", "resize_"),
        *("resolve_conj", "resolve_neg", "result_type", "_local_scalar_dense", "detach"),
        *("view", "_unsafe_view", "_reshape_alias", "t", "transpose", "permute", "expand"),
        *("select", "slice", "narrow", "squeeze", "unsqueeze", "alias"),
    )
)
# The arguments besides tensors that decide where PyTorch sends an operator, by position.
_OPTIONS = {
    "aten::convolution": {
        "stride": 3,
        "dilation": 5,
        "transposed": 6,
        "output_padding": 7,
        "groups": 8,
    },
    "aten::convolution_backward": {
        "stride": 4,
        "dilation": 6,
        "transposed": 7,
        "output_padding": 8,
        "groups": 9,
    },
    "aten::_to_copy": {"dtype": 1},
}
_TYPES = {
    "float": "f32",
    "double": "f64",
    "c10::BFloat16": "bf16",
    "c10::Half": "f16",
    "long int": "s64",
    "int": "s32",
    "short int": "s16",
    "signed char": "s8",
    "unsigned char": "u8",
    "c10::qint8": "s8",
    "c10::quint8": "u8",
    "bool": "boolean",
}
_SCALAR_TYPES = {0: "u8", 1: "s8", 3: "s32", 4: "s64", 5: "f16", 6: "f32", 7: "f64", 15: "bf16"}
_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList", "GenericList", "None")
_MAX_TENSORS = 8

NodeNamer = Callable[[int, str, float], str]  # from number, name and start to a scope's name


def operator_lines(
    events: Sequence[Any],
    process: int,
    clock_offset: float,
    name_node: NodeNamer,
    updates: Sequence[float],
) -> Iterator[str]:
    """Yields a line for each operator, and a scope for each node of the backward pass.

    `updates` has the start and the end of each optimizer step, in order.
    """
    keys = [(e.device_resource_id(), e.start_ns(), -e.duration_ns()) for e in events]
    last_thread, operator_ends, phase, phase_ends, node = None, 0, "", 0, ""
    for at in sorted(range(len(events)), key=keys.__getitem__):
        event, (thread_id, start_ns, minus_ns) = events[at], keys[at]
        if thread_id != last_thread:
            last_thread, operator_ends, phase_ends = thread_id, 0, 0
        name, end_ns = event.name(), start_ns - minus_ns
        if name == node or (start_ns < operator_ends and name in _BOOKKEEPING):
            continue
        thread = f"{process}/{thread_id}"
        start, end = start_ns / 1e9 + clock_offset, end_ns / 1e9 + clock_offset
        if start_ns >= phase_ends:
            phase = "optimizer" if bisect(updates, start) % 2 else "forward"
        if name.startswith(_BACKWARD_NODE):
            name = node = name[len(_BACKWARD_NODE) :]  # an event of that name follows inside
            phase, phase_ends = "backward", max(phase_ends, end_ns)
            if scope := name_node(event.sequence_nr(), name, start):
                yield span_line("scope", thread, scope, start, end)
        operator_ends = max(operator_ends, end_ns)
        yield operator_line(thread, phase, name, _tensors(event), _options(event, name), start, end)


def _tensors(event: Any) -> str:
    """Returns the inputs as `f32:128x768 f32:768`."""
    tensors = [
        _tensor(dtype, *shape)
        for dtype, shape in zip(event.dtypes(), event.shapes())  # noqa: B905 (Python 3.9)
        if dtype not in _NOT_TENSORS
    ]
    return " ".join(tensors[:_MAX_TENSORS])


@lru_cache(maxsize=4096)
def _tensor(dtype: str, *shape: int) -> str:
    return f"{_TYPES.get(dtype) or escaped(dtype.rpartition(':')[2])}:{'x'.join(map(str, shape))}"


def _options(event: Any, name: str) -> str:
    """Returns the arguments in `_OPTIONS` as `stride:2x2 groups:1`."""
    if name not in _OPTIONS:
        return ""
    given, written = event.concrete_inputs(), []
    for option, at in _OPTIONS[name].items():
        value = given[at] if at < len(given) else None
        if option == "dtype":
            value = _SCALAR_TYPES.get(value)  # type: ignore[arg-type]
        elif value is not None:
            value = "x".join(map(str, value)) if isinstance(value, list) else int(value)
        if value is not None:
            written.append(f"{option}:{value}")
    return " ".join(written)
