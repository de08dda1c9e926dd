"""The steps of an op: primitives and custom functions that work on views of its tensors.

Working the steps out gives the shapes of the outputs and touches no data.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dnntool.checks.graph.model import UNKNOWN_DIM, CannotRun, Graph, GraphError, Op, Tensor
from dnntool.checks.graph.parse import checked_dims
from dnntool.model import Attributes, Dims, MemoryDesc, Problem, build, dtypes
from dnntool.runtime.arrays import Array

Key = int | str  # a tensor's id, or the name of a temporary
Store = MutableMapping[Key, Array]

_DATA_TYPES = {
    "f32", "bf16", "f16", "f8_e5m2", "f8_e4m3", "s64", "s32", "s8", "u8", "s4", "u4", "boolean",
}  # fmt: skip


class _View(NamedTuple):
    before: Dims
    after: Dims
    order: Dims | None  # None: a reshape


@dataclass(frozen=True)
class Value:
    """A tensor or temporary, seen through transposes and reshapes."""

    key: Key
    dtype: str
    dims: Dims
    strides: Dims
    views: tuple[_View, ...] = ()

    @classmethod
    def of(cls, tensor: Tensor) -> Value:
        if tensor.dtype == dtypes.ABSENT:
            raise CannotRun(f"the file gives no data type for tensor {tensor.id}")
        if tensor.dtype not in _DATA_TYPES:
            raise CannotRun(
                f"tensor {tensor.id} is {tensor.dtype}, which no graph op is defined for"
            )
        if 0 in tensor.shape:
            raise CannotRun(f"tensor {tensor.id} has no elements")
        return cls(tensor.id, tensor.dtype, tensor.shape, tensor.desc.outer_strides[: tensor.rank])

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def elements(self) -> int:
        return math.prod(self.dims)

    @property
    def desc(self) -> MemoryDesc:
        dtype = "u8" if self.dtype == "boolean" else self.dtype
        if not self.dims:
            raise GraphError(f"tensor {self.key} is a scalar, where dimensions are needed")
        return MemoryDesc.strided(self.dims, dtype, self.strides)

    def axis(self, axis: int) -> int:
        if not -self.rank <= axis < self.rank:
            raise GraphError(f"tensor {self.key}, of shape {list(self.dims)}, has no axis {axis}")
        return axis % self.rank

    def transposed(self, *order: int) -> Value:
        dims, strides = (tuple(each[at] for at in order) for each in (self.dims, self.strides))
        views = (*self.views, _View(self.dims, dims, order))
        return replace(self, dims=dims, strides=strides, views=views)

    def moved(self, axis: int, to: int) -> Value:
        order = list(range(self.rank))
        order.insert(self.axis(to), order.pop(self.axis(axis)))
        return self.transposed(*order)

    def reshaped(self, *dims: int) -> Value:
        """Returns a view that keeps the layout if only size-1 dimensions change, else is plain."""
        if math.prod(checked_dims(dims)) != self.elements:
            raise GraphError(
                f"tensor {self.key} has the shape {list(self.dims)}, where {list(dims)} is needed"
            )
        strides = _plain_strides(dims)
        if [n for n in dims if n > 1] == [n for n in self.dims if n > 1]:
            kept = (s for n, s in zip(self.dims, self.strides, strict=True) if n > 1)
            strides = tuple(next(kept) if n > 1 else s for n, s in zip(dims, strides, strict=True))
        views = (*self.views, _View(self.dims, dims, None))
        return replace(self, dims=dims, strides=strides, views=views)

    def at_rank(self, rank: int = 1) -> Value:
        """Returns a view with leading dimensions of size 1, as broadcasting adds them."""
        return self.reshaped(*(1,) * (rank - self.rank), *self.dims)

    def read(self, store: Mapping[Key, Array]) -> Array:
        array = store[self.key]
        for _, after, order in self.views:
            array = array.reshape(after) if order is None else array.transpose(order)
        return array

    def write(self, store: Store, array: Array) -> None:
        for before, _, order in reversed(self.views):
            if order is None:
                array = array.reshape(before)
            else:
                array = array.transpose([order.index(at) for at in range(len(order))])
        store[self.key] = array


def _plain_strides(dims: Dims) -> Dims:
    return tuple(math.prod(dims[at + 1 :]) for at in range(len(dims)))


@dataclass(frozen=True)
class OpStep:
    """A primitive, or a function that takes the inputs by name and gives the one output."""

    work: Problem | Callable[..., Array]
    inputs: Mapping[str, Value]
    outputs: Mapping[str, Value]


@dataclass
class Steps:
    """Collects the steps of one op."""

    op: Op
    graph: Graph
    found: list[OpStep] = field(default_factory=list)
    outputs: dict[int, Tensor] = field(default_factory=dict)  # by position, with their shapes
    _temporaries: int = 0

    @property
    def math_attributes(self) -> Attributes:
        return Attributes(fpmath=self.graph.fpmath)

    def output(self, dims: Dims, nth: int = 0) -> Value:
        if nth >= len(self.op.outputs):
            raise GraphError(f"output {nth} is missing")
        tensor = self.op.outputs[nth]
        if not agrees(tensor.dims, checked_dims(dims)):
            raise GraphError(
                f"output {nth} has the shape {list(tensor.dims or ())}, "
                f"but the inputs give {list(dims)}"
            )
        self.outputs[nth] = replace(tensor, dims=dims)
        return Value.of(self.outputs[nth])

    def shape_from(self, attribute: str) -> Dims:
        """Returns the output's shape from an attribute, or else as the file declares it."""
        if self.op.get(attribute, ()) and min(self.op[attribute]) > 0:
            return checked_dims(self.op[attribute])
        if not self.op.outputs:
            raise GraphError("output 0 is missing")
        return self.op.outputs[0].shape

    def temporary(self, dims: Dims, dtype: str = "f32") -> Value:
        self._temporaries += 1
        return Value(f"{self.op.id}.{self._temporaries}", dtype, dims, _plain_strides(dims))

    def primitive(self, problem: Problem, **arguments: Value | None) -> None:
        inputs: dict[str, Value] = {}
        outputs: dict[str, Value] = {}
        for name, value in arguments.items():
            argument = problem.arguments.get(name)  # a backward pass may take its forward's too
            if value and argument:
                value = value.reshaped(*argument.desc.dims)
            if value:
                (outputs if argument and argument.is_written else inputs)[name] = value
        self.found.append(OpStep(problem, inputs, outputs))

    def copy(self, src: Value, dst: Value) -> None:
        src, dst = src.at_rank(), dst.at_rank()
        self.primitive(build.reorder(src.desc, dst.desc), src=src, dst=dst)

    def custom(self, function: Callable[..., Array], dst: Value, **inputs: Value) -> None:
        """Adds a numpy step. A final result is then copied, so that the engine writes it."""
        is_last = isinstance(dst.key, int) and dst.key not in self.graph.consumers
        result = self.temporary(dst.dims, dst.dtype) if is_last else dst
        self.found.append(OpStep(function, inputs, {"dst": result}))
        if is_last:
            self.copy(result, dst)


def agrees(declared: Dims | None, dims: Dims) -> bool:
    """Returns whether the shapes match. A file may leave sizes open, and write a scalar as [1]."""
    if declared is None or {declared, dims} <= {(), (1,)}:
        return True
    sizes = zip(declared, dims, strict=False)
    return len(declared) == len(dims) and all(said in (UNKNOWN_DIM, size) for said, size in sizes)


def broadcast(*values: Value) -> Dims:
    rank = max(value.rank for value in values)
    columns = list(zip(*(value.at_rank(rank).dims for value in values), strict=True))
    if any(len(set(sizes) - {1}) > 1 for sizes in columns):
        shapes = " and ".join(str(list(value.dims)) for value in values)
        raise GraphError(f"the shapes {shapes} do not broadcast")
    return tuple(map(max, columns))


def require_same_shape(*values: Value) -> None:
    if len({value.dims for value in values}) > 1:
        shapes = " and ".join(str(list(value.dims)) for value in values)
        raise GraphError(f"the shapes {shapes} must be equal")


def channel_axis(op: Op, data: Value) -> int:
    if data.rank < 2:
        raise GraphError(f"tensor {data.key}, of shape {list(data.dims)}, has no channels")
    return data.rank - 1 if op.choice("data_format", "NXC", "NCX") == "NXC" else 1


def channels_first(op: Op, data: Value) -> Value:
    return data.moved(channel_axis(op, data), 1)


# Called with the op, its `Steps` and a `Value` for each input.
Lowering = Callable[..., None]
LOWERINGS: dict[str, Lowering] = {}


def lowers(*kinds: str) -> Callable[[Lowering], Lowering]:
    def register(function: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(kinds, function))
        return function

    return register
