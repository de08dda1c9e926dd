"""Lets libdnnl cut a graph into fused partitions, and runs them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from dnntool.checks.graph.model import CannotRun, Graph, Op, Tensor
from dnntool.checks.graph.parse import ATTRIBUTE_TYPES
from dnntool.runtime import Memory
from dnntool.runtime.arrays import Array
from dnntool_onednn.capi import ffi
from dnntool_onednn.graph_capi import (
    ATTRIBUTES,
    BOOLEAN,
    CPU,
    FUSION_POLICY,
    KIND_SINCE,
    KINDS,
    STRIDED,
    USAGES,
)
from dnntool_onednn.graph_rehearsal import exception_from
from dnntool_onednn.library import Library, LibraryEngine, LibraryError

_C_TYPES = {"f32": "float", "s64": "int64_t", "bool": "uint8_t"}
_SCALAR_FUNCTION = "dnnl_graph_tensor_create_scalar"
# Older versions lack these attributes, and on finite values compute the same without them.
_OPTIONAL = (
    ("accumulation_mode", "strict"),
    ("mode", "gelu_erf"),
    ("mode", "inf_as_zero"),
    ("mode", "none"),
)
_SPELLINGS = {
    ("auto_pad", name.lower()): name for name in ("None", "SAME_LOWER", "SAME_UPPER", "VALID")
}


@dataclass(frozen=True)
class Partition:
    engine: LibraryEngine
    graph: Graph
    handle: Any = None
    refusal: str = ""
    thrown: dict[str, str] = field(default_factory=dict)  # exceptions seen, keyed by `_outline`

    @property
    def op_ids(self) -> frozenset[int]:
        return frozenset(self.graph.positions)

    @property
    def _outline(self) -> str:
        """Return a key that is equal for the repeated layers of a model."""
        tensors = [(t.desc, t.usage) for t in _tensors(self.graph).values()]
        return repr([tensors, *((op.kind, sorted(op.attrs.items())) for op in self.graph.ops)])

    def run(self, inputs: Mapping[int, Array]) -> dict[int, Array]:
        if self.refusal:
            raise CannotRun(self.refusal)
        library = self.engine.library
        stream = library.enter(self.engine.threads)
        with _explained(library, "does not compile it"):
            ports = [self._ports(side) for side in ("input", "output")]
            if (outline := self._outline) not in self.thrown:
                self.thrown[outline] = exception_from(library, lambda: self._compile(ports))
            if self.thrown[outline]:
                raise LibraryError(self.thrown[outline])
            compiled = self._compile(ports)
        used = {tensor.id: tensor.desc for side in ports for tensor in side}
        memory = {id_: self.engine.memory(desc, name=f"tensor {id_}") for id_, desc in used.items()}
        for tensor in ports[0]:
            memory[tensor.id].write(inputs[tensor.id])
        with _explained(library, "does not execute it"):
            reads, writes = ([self._bound(t, memory[t.id]) for t in side] for side in ports)
            arguments = len(reads), reads, len(writes), writes
            library.call("dnnl_graph_compiled_partition_execute", compiled, stream, *arguments)
            library.call("dnnl_stream_wait", stream)
        return {tensor.id: memory[tensor.id].read().reshape(tensor.shape) for tensor in ports[1]}

    def _ports(self, side: str) -> list[Tensor]:
        name = f"dnnl_graph_partition_get_{side}_ports"
        ports = _listed(self.engine.library, self.handle, f"{name}_num", name, "logical_tensor")
        tensors = _tensors(self.graph)
        return [tensors[port.id] for port in ports]

    def _compile(self, ports: list[list[Tensor]]) -> Any:
        library = self.engine.library
        compiled = _new(library, "compiled_partition", self.handle)
        reads, writes = ([_logical(library, tensor) for tensor in side] for side in ports)
        arguments = len(reads), reads, len(writes), writes, library.engine
        library.call("dnnl_graph_partition_compile", self.handle, compiled, *arguments)
        return compiled

    def _bound(self, tensor: Tensor, memory: Memory) -> Any:
        library = self.engine.library
        logical, address = _logical(library, tensor), ffi.cast("void *", memory.address)
        if logical.property == USAGES["host_scalar"]:
            return library.new(
                _SCALAR_FUNCTION, logical, address, destroy="dnnl_graph_tensor_destroy"
            )
        return _new(library, "tensor", logical, library.engine, address)


def partitions(engine: LibraryEngine, graph: Graph) -> list[Partition]:
    """Return the partitions in execution order. An op that the library refuses gets its own."""
    library = engine.library
    library.enter(engine.threads)
    try:
        with _explained(library, "does not take the graph"):
            handle, refusals = _build(library, graph)
            library.call("dnnl_graph_graph_finalize", handle)
            library.call("dnnl_graph_graph_filter", handle, FUSION_POLICY)
            name = "dnnl_graph_graph_get_partition"
            found = _listed(library, handle, f"{name}_num", f"{name}s", "void *")
    except CannotRun as reason:
        return [Partition(engine, graph, refusal=str(reason))]
    result, thrown = [], dict[str, str]()
    for partition in [ffi.gc(each, library.c.dnnl_graph_partition_destroy) for each in found]:
        name, supported = "dnnl_graph_partition_get_op", ffi.new("uint8_t *")
        listed = _listed(library, partition, f"{name}_num", f"{name}s", "size_t")
        op_ids = [id_ for id_ in listed if id_ in graph.positions]  # not the End ops
        library.call("dnnl_graph_partition_is_supported", partition, supported)
        refusal = next((refusals[id_] for id_ in op_ids if id_ in refusals), "")
        refusal = refusal or ("" if supported[0] else f"{library} has no graph kernel for it")
        if op_ids:
            result.append(Partition(engine, graph.only(op_ids), partition, refusal, thrown))
    return result


def _tensors(graph: Graph) -> dict[int, Tensor]:
    return {tensor.id: tensor for op in graph.ops for tensor in op.inputs + op.outputs}


def _build(library: Library, graph: Graph) -> tuple[Any, dict[int, str]]:
    """Return the library's graph, and why each op that became a Wildcard was refused."""
    # Both caches would outlive the buffers of one check.
    library.call("dnnl_graph_set_compiled_partition_cache_capacity", 0)
    library.call("dnnl_graph_set_constant_tensor_cache", 0)
    mode = library.value("fpmath_mode", graph.fpmath)
    handle = library.new(
        "dnnl_graph_graph_create_with_fpmath_mode", CPU, mode, destroy="dnnl_graph_graph_destroy"
    )
    if graph.fpmath_on_integers and library.has("dnnl_graph_graph_set_fpmath_mode"):
        library.call("dnnl_graph_graph_set_fpmath_mode", handle, mode, 1)
    refusals = {}
    for op in graph.ops:
        try:
            with _explained(library, "refuses the op"):
                _add(library, handle, op)
        except CannotRun as reason:
            refusals[op.id] = str(reason)
            _add(library, handle, replace(op, kind="Wildcard", attrs={}))
    tensors, free_ids = _tensors(graph), (n for n in count() if n not in graph.positions)
    for tensor_id in sorted(graph.exposed):
        _add(library, handle, Op(next(free_ids), "End", "", (tensors[tensor_id],), ()))
    return handle, refusals


def _add(library: Library, graph: Any, op: Op) -> None:
    if library.version < KIND_SINCE.get(op.kind, ()):
        raise CannotRun(f"the Graph API of {library} has no {op.kind}")
    handle = _new(library, "op", op.id, KINDS[op.kind], op.kind.encode())
    for side, tensors in ("input", op.inputs), ("output", op.outputs):
        for tensor in tensors:
            logical = _logical(library, tensor, typed=op.kind not in ("End", "Wildcard"))
            library.call(f"dnnl_graph_op_add_{side}", handle, logical)
    for name, value in op.attrs.items():
        _set_attribute(library, handle, name, value)
    try:
        library.call("dnnl_graph_add_op", graph, handle)
    except LibraryError:
        needed = {key: value for key, value in op.attrs.items() if (key, value) not in _OPTIONAL}
        if needed == op.attrs:
            raise
        _add(library, graph, replace(op, attrs=needed))


def _set_attribute(library: Library, op: Any, name: str, value: Any) -> None:
    kind, number = ATTRIBUTE_TYPES[name], ATTRIBUTES[name]
    if kind == "string":
        spelling = _SPELLINGS.get((name, value.lower()), value).encode(errors="replace")
        library.call("dnnl_graph_op_set_attr_str", op, number, spelling, len(spelling))
    elif value != ():
        item, is_list = kind.removesuffix("[]"), kind.endswith("[]")
        items = ffi.new(f"{_C_TYPES[item]}[]", list(value) if is_list else [value])
        library.call(f"dnnl_graph_op_set_attr_{item}", op, number, items, len(items))


def _logical(library: Library, tensor: Tensor, *, typed: bool = True) -> Any:
    """Return a logical tensor. Unless `typed`, a type that this version lacks is left undefined."""
    logical = ffi.new("logical_tensor *")
    logical.id, logical.ndims, logical.layout_type = tensor.id, tensor.rank, STRIDED
    logical.dims, logical.strides = tensor.shape, tensor.desc.outer_strides[: tensor.rank]
    if tensor.usage != "host_scalar" or (library.has(_SCALAR_FUNCTION) and not tensor.rank):
        logical.property = USAGES.get(tensor.usage, 0)
    try:
        is_boolean = tensor.dtype == "boolean"  # not in the library's table of names
        logical.data_type = BOOLEAN if is_boolean else library.value("dt", tensor.dtype)
    except LibraryError:
        if typed:
            raise
    return logical


def _new(library: Library, kind: str, *arguments: Any) -> Any:
    name = f"dnnl_graph_{kind}"
    return library.new(f"{name}_create", *arguments, destroy=f"{name}_destroy")


def _listed(library: Library, handle: Any, counter: str, getter: str, item: str) -> Any:
    size = ffi.new("size_t *")
    library.call(counter, handle, size)
    items = ffi.new(f"{item}[]", size[0])
    if size[0]:
        library.call(getter, handle, size[0], items)
    return items


@contextmanager
def _explained(library: Library, failure: str) -> Iterator[None]:
    """Turn the library's refusal into CannotRun, with the last reason that it printed."""
    try:
        with library.listening() as lines:
            yield
    except LibraryError as error:
        reasons = [line.split(",", 5)[-1].rpartition(",")[0] for line in lines if ",graph," in line]
        reason = reasons[-1] if reasons else str(error).removeprefix(f"{library} ")
        raise CannotRun(f"{library} {failure} ({reason})") from None
