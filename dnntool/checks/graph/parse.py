"""Reads oneDNN Graph's JSON. Each error says what is wrong with the file, and where."""

from __future__ import annotations

import heapq
import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dnntool.checks.graph.model import UNKNOWN_DIM, Graph, GraphError, Op, Tensor
from dnntool.errors import NotationError
from dnntool.model import Dims, dtypes
from dnntool.model.shape import MAX_RANK

MAX_FILE_BYTES = 32 << 20
MAX_NESTING = 32  # oneDNN writes 6 levels
MAX_CONTAINERS = 2_000_000  # an op takes about 25
MAX_OPS = 20_000
MAX_ELEMENTS = 1 << 48

ATTRIBUTE_TYPES = {
    name: kind
    for kind, names in {
        "f32": "alpha beta epsilon max min momentum",
        "f32[]": "scales",
        "s64": "axis begin_norm_axis groups",
        "s64[]": "axes dilations dst_shape group_shape kernel order output_padding pads_begin "
        "pads_end shape sizes src_shape strides weights_shape zps",
        "bool": "exclude_pad keep_dims keep_stats per_channel_broadcast special_zero transpose_a "
        "transpose_b use_affine use_dst",
        "string": "accumulation_mode auto_broadcast auto_pad coordinate_transformation_mode "
        "data_format mode qtype rounding_type weights_format",
    }.items()
    for name in names.split()
}
# Names from before oneDNN 3.0.
_OLD_ATTRIBUTES = {
    "filter_format": "weights_format",
    "filter_shape": "weights_shape",
    "input_shape": "src_shape",
    "output_shape": "dst_shape",
}
_LABELS = ("backend", "partition_id")  # in the dump after partitioning
_FPMATH_MODES = ("strict", "bf16", "f16", "tf32", "any")
_UNKNOWN_RANK = [-(1 << 63)]
_BARE_INFINITY = re.compile(r'("value":\s{0,8}-?)inf\b')  # how C++ prints an open Clamp bound
_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", int: "a whole number"}


def read_graph(path: str | Path) -> Graph:
    with located(str(path)):
        try:
            with open(path, "rb") as file:
                return parse_graph(file.read(MAX_FILE_BYTES + 1))
        except OSError as error:
            raise GraphError(f"cannot be read: {error.strerror}") from None


def parse_graph(data: bytes) -> Graph:
    document = _expect(_decode(data), dict, "the file's content")
    entries = _field(document, "graph", list)
    if not 0 < len(entries) <= MAX_OPS:
        raise GraphError(f"a graph has 1 to {MAX_OPS:,} ops, and this has {len(entries):,}")
    fpmath = _field(document, "fpmath_mode", str, "strict")
    if fpmath not in _FPMATH_MODES:
        raise GraphError(f"fpmath_mode is {fpmath[:40]!r}, not one of {', '.join(_FPMATH_MODES)}")
    on_integers = _flag(document.get("fpmath_mode_apply_to_int", False), "fpmath_mode_apply_to_int")
    return Graph(_in_order([_op(e, nth) for nth, e in enumerate(entries)]), fpmath, on_integers)


@contextmanager
def located(place: str) -> Iterator[None]:
    """Puts `place` before the message of an error in a graph."""
    try:
        yield
    except (GraphError, NotationError) as error:
        raise GraphError(f"{place}: {error}") from None


def checked_dims(dims: Dims) -> Dims:
    if len(dims) > MAX_RANK:
        raise GraphError(f"{len(dims)} dimensions are over the limit of {MAX_RANK}")
    if math.prod(max(size, 1) for size in dims) > MAX_ELEMENTS:
        raise GraphError(f"the shape {list(dims)} is over the limit of 2^48 elements")
    return dims


def _decode(data: bytes) -> Any:
    if len(data) > MAX_FILE_BYTES:
        raise GraphError(f"the file is over the limit of {MAX_FILE_BYTES >> 20} MiB for a graph")
    if data.count(b"[") + data.count(b"{") > MAX_CONTAINERS:  # each would take 60 bytes or more
        raise GraphError(f"the file is over the limit of {MAX_CONTAINERS:,} lists and objects")
    too_deep = GraphError(f"JSON is nested over the limit of {MAX_NESTING} levels")
    text = data.decode(json.detect_encoding(data), errors="replace")
    try:
        document = json.loads(_BARE_INFINITY.sub(r"\1Infinity", text), strict=False)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise GraphError(f"not valid JSON: {str(error).partition(';')[0]}") from None
    level = [document]
    for _ in range(MAX_NESTING):
        parents = (v.values() if isinstance(v, dict) else v for v in level)
        level = [
            child
            for parent in parents
            if not isinstance(parent, str | int | float | None)
            for child in parent
            if isinstance(child, dict | list)
        ]
    if level:
        raise too_deep
    return document


def _expect(value: Any, kind: type, what: str) -> Any:
    if type(value) is not kind:
        raise GraphError(f"{what} is {json.dumps(value)[:40]}, not {_JSON_NAMES[kind]}")
    return value


def _field(entry: dict[str, Any], key: str, kind: type, default: Any = None) -> Any:
    value = default if entry.get(key) is None else entry[key]
    if value is None:
        raise GraphError(f"{key!r} is missing")
    return _expect(value, kind, repr(key))


def _integer(value: Any, what: str) -> int:
    if not -(1 << 63) <= _expect(value, int, what) < 1 << 63:
        raise GraphError(f"{what} does not fit in 64 bits")
    return value


def _number(value: Any, what: str) -> float:
    if type(value) not in (int, float) or value != value or 3.403e38 < abs(value) < math.inf:
        raise GraphError(f"{what} is {json.dumps(value)[:40]}, not an f32 number")
    return float(value)


def _flag(value: Any, what: str) -> bool:
    if value not in (0, 1, "true", "false"):
        raise GraphError(f"{what} is {json.dumps(value)[:40]}, not 0 or 1")
    return value in (1, "true")


def _id(entry: dict[str, Any]) -> int:
    if not 0 <= _field(entry, "id", int) < 1 << 64:
        raise GraphError("'id' is not an unsigned 64-bit number")
    return entry["id"]


def _attribute(name: str, entry: Any) -> Any:
    what = f"the attribute {name[:40]!r}"
    if name not in ATTRIBUTE_TYPES:
        raise GraphError(f"{what} is unknown")
    if "value" not in _expect(entry, dict, what):
        raise GraphError(f"{what} has no 'value'")
    kind, value = ATTRIBUTE_TYPES[name], entry["value"]
    if kind == "string":
        return _expect(value, str, what)
    convert = {"f32": _number, "s64": _integer, "bool": _flag}[kind.removesuffix("[]")]
    if kind.endswith("[]"):
        return tuple(convert(item, f"an item of {what}") for item in _expect(value, list, what))
    return convert(value, what)


def _tensor(entry: Any, place: str) -> Tensor:
    with located(place):
        dtype = _field(_expect(entry, dict, "it"), "dtype", str)
        if dtype != dtypes.ABSENT:
            dtypes.bits(dtype[:40])
        shape = [_integer(n, "a dimension") for n in _field(entry, "shape", list)]
        strides = [_integer(n, "a stride") for n in _field(entry, "stride", list, _UNKNOWN_RANK)]
        if any(n < 0 and n not in (UNKNOWN_DIM, *_UNKNOWN_RANK) for n in shape):
            raise GraphError(f"the shape {shape[:MAX_RANK]} has a negative dimension")
        dims = checked_dims(tuple(max(n, UNKNOWN_DIM) for n in shape))
        strided = _field(entry, "layout_type", str, "strided") == "strided"
        strided = strided and min(strides + shape, default=0) >= 0
        if strided and len(strides) != len(dims):
            raise GraphError(f"it has {len(dims)} dimensions and {len(strides)} strides")
        return Tensor(
            _id(entry),
            dtype,
            None if shape == _UNKNOWN_RANK else dims,
            tuple(strides) if strided else None,
            _field(entry, "property_type", str, "undef"),
        )


def _op(entry: Any, nth: int) -> Op:
    with located(f"entry {nth} of 'graph'"):
        op_id, kind = _id(_expect(entry, dict, "it")), _field(entry, "kind", str)[:80]
    kind = kind.replace("BackpropFilters", "BackwardWeights").replace("Backprop", "Backward")
    with located(f"op {op_id} ({kind if kind.isidentifier() else repr(kind)})"):
        inputs, outputs = (
            tuple(_tensor(t, f"{side} {n}") for n, t in enumerate(_field(entry, key, list, [])))
            for side, key in (("input", "inputs"), ("output", "outputs"))
        )
        given = [
            item for item in _field(entry, "attrs", dict, {}).items() if item[0] not in _LABELS
        ]
        attrs = {(new := _OLD_ATTRIBUTES.get(k, k)): _attribute(new, v) for k, v in given}
        return Op(op_id, kind, _field(entry, "name", str, ""), inputs, outputs, attrs)


def _in_order(ops: list[Op]) -> tuple[Op, ...]:
    """Sorts ops so that producers come before their readers, and otherwise as in the file."""
    for ids, fault in (
        ((op.id for op in ops), "more than one op has the id {}"),
        ((t.id for op in ops for t in op.outputs), "tensor {} is written more than once"),
    ):
        for repeated, count in Counter(ids).most_common(1):
            if count > 1:
                raise GraphError(fault.format(repeated))
    graph = Graph(tuple(ops))
    position = graph.positions
    waiting = [sum(t.id in graph.producers for t in op.inputs) for op in ops]
    ready, ordered = [nth for nth, count in enumerate(waiting) if not count], []
    while ready:
        ordered.append(ops[heapq.heappop(ready)])
        for tensor in ordered[-1].outputs:
            for reader, _ in graph.consumers.get(tensor.id, ()):
                waiting[position[reader.id]] -= 1
                if not waiting[position[reader.id]]:
                    heapq.heappush(ready, position[reader.id])
    if len(ordered) < len(ops):
        stuck = next(op for op, count in zip(ops, waiting, strict=True) if count)
        raise GraphError(f"the ops form a cycle, so op {stuck.id} can never run")
    return tuple(ordered)
