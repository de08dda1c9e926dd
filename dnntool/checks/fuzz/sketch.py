"""A problem whose sizes can be changed without making it invalid.

Nothing here knows a kind. Sizes that are equal in the kind's example stay equal, as the inner
sizes of a matmul must, and a size that is 1 there stays 1.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from dnntool.checks.fuzz import edits
from dnntool.errors import NotationError
from dnntool.model import Problem, Shape, kinds
from dnntool.model.arguments import quantized_argument
from dnntool.model.shape import Axis

Place = tuple[int, int] | str  # a tensor and a dimension of `2x3:3x4`, or a key such as `mb`

_AXIS_KEY = re.compile(r"[ioksdp][dhw]")
_PER_GROUP = ("ic", "oc")
_MAX_RANK = 6


@cache
def examples_of(kind: str) -> tuple[Problem, ...]:
    return tuple(problem for _, problem in kinds.of(kind).examples())


@dataclass(frozen=True)
class Sketch:
    problem: Problem
    names: Mapping[Place, str]  # places with one name have one size; those without stay as they are

    @classmethod
    def of(cls, example: Problem) -> Sketch:
        names: dict[Place, str] = {}
        for place, size in _sizes(example.shape).items():
            if isinstance(place, str) and (place == "mb" or _AXIS_KEY.fullmatch(place)):
                names[place] = place
            elif size > 1:
                names[place] = str(size)
        return cls(example, names)

    def showing(self, problem: Problem) -> Sketch:
        """Return the sketch of a problem that differs in something other than its shape."""
        return replace(self, problem=problem)

    @property
    def sizes(self) -> dict[str, int]:
        found = _sizes(self.problem.shape)
        return {name: found[place] for place, name in self.names.items()}

    def resized(self, sizes: Mapping[str, int]) -> Sketch:
        shape = self.problem.shape
        new = {place: sizes[name] for place, name in self.names.items() if name in sizes}
        return self.showing(edits.reshaped(self.problem, _shape(shape, _sizes(shape) | new)))

    @property
    def windows(self) -> tuple[Axis, ...]:
        """The axes that have an output size, with a deconvolution's turned into a convolution's."""
        shape = self.problem.shape
        return tuple(map(self._turned, shape.axes)) if "ow" in shape.sizes else ()

    @property
    def has_kernel(self) -> bool:
        return "kw" in self.problem.shape.sizes

    def with_windows(self, axes: Sequence[Axis]) -> Sketch:
        return self.showing(edits.reshaped(self.problem, self._windows_shape(axes)))

    def _turned(self, axis: Axis) -> Axis:
        return axis.transposed() if self.problem.kind == "deconvolution" else axis

    def _windows_shape(self, axes: Sequence[Axis]) -> Shape:
        head = re.split(r"_i[dhw]\d", self.problem.shape.text)[0]
        keys = "ioksdp" if self.has_kernel else "io"
        return Shape.of_windows(head, list(map(self._turned, axes)), keys)

    @property
    def shared_dims(self) -> list[int]:
        """The dimensions that mean the same in every tensor of a shape such as `2x3x4:2x1x4`."""
        lists = self.problem.shape.tensors
        if len({len(dims) for dims in lists}) != 1:
            return []
        return [dim for dim in range(len(lists[0])) if len(self._names_along(dim)) <= 1]

    def _names_along(self, dim: int) -> set[str]:
        return {
            n for place, n in self.names.items() if isinstance(place, tuple) and place[1] == dim
        }

    def with_broadcast(self, tensor: int, dim: int, is_broadcast: bool) -> Sketch:
        """Give one tensor a size of 1 along a shared dimension, or the size of the others."""
        shape, names = self.problem.shape, dict(self.names)
        names.pop((tensor, dim), None)
        size = 1
        if not is_broadcast:
            for name in self._names_along(dim):
                names[tensor, dim], size = name, self.sizes[name]
        new = _shape(shape, _sizes(shape) | {(tensor, dim): size})
        return Sketch(edits.reshaped(self.problem, new), names)

    def with_dim(self, dim: int) -> Sketch:
        """Insert a dimension of size 1, before `dim` or as the first spatial axis."""
        shape = self.problem.shape
        if not shape.tensors:
            return self._with_axes([Axis(1, 1), *(self.windows or shape.axes)], 2, 1)
        lists = [(*dims[:dim], 1, *dims[dim:]) for dims in shape.tensors]
        name = max(self.names.values(), key=len, default="") + "+"
        names = self._moved(dim, 1) | {(tensor, dim): name for tensor in range(len(lists))}
        return Sketch(edits.with_rank(self.problem, Shape.of_tensors(*lists), dim, 1), names)

    def without_dim(self, dim: int) -> Sketch:
        """Remove a shared dimension or a spatial axis. Raises NotationError if it is needed."""
        shape = self.problem.shape
        if not shape.tensors:
            axes = self.windows or shape.axes
            return self._with_axes([*axes[: dim - 2], *axes[dim - 1 :]], dim, -1)
        if dim == self.problem.number("axis", -1) or len(shape.data) == 1:
            raise NotationError(f"dimension {dim} is needed")
        new = Shape.of_tensors(*((*dims[:dim], *dims[dim + 1 :]) for dims in shape.tensors))
        return Sketch(edits.with_rank(self.problem, new, dim, -1), self._moved(dim, -1))

    @property
    def removable_dims(self) -> list[int]:
        return self.shared_dims or list(range(2, 2 + len(self.problem.shape.axes)))

    def _moved(self, dim: int, step: int) -> dict[Place, str]:
        return {
            (place[0], place[1] + step if place[1] >= dim else place[1]): name
            for place, name in self.names.items()
            if isinstance(place, tuple) and (step > 0 or place[1] != dim)
        }

    def _with_axes(self, axes: Sequence[Axis], dim: int, step: int) -> Sketch:
        old = self.problem.shape
        if not (1 if self.windows else 0) <= len(axes) <= 3 or "ic" not in old.sizes:
            raise NotationError(f"{old} cannot have {len(axes)} spatial axes")
        names = {p: name for p, name in self.names.items() if not _AXIS_KEY.fullmatch(name)}
        if self.windows:
            shape = self._windows_shape(axes)
        else:
            sizes = dict(zip(("id", "ih", "iw")[3 - len(axes) :], axes, strict=True))
            text = "".join(f"{key}{axis.input}" for key, axis in sizes.items())
            shape = Shape(re.sub(r"(ic\d+)(?:i[dhw]\d+)*", rf"\g<1>{text}", old.text))
            names |= {key: key for key in sizes}
        return Sketch(edits.with_rank(self.problem, shape, dim, step), names)

    @property
    def is_valid(self) -> bool:
        """Whether the problem has a meaning, whatever an engine makes of it."""
        problem = self.problem
        try:
            descs = [argument.desc for argument in problem.arguments.values()]
        except NotationError:
            return False
        return (
            all(0 < len(d.dims) <= _MAX_RANK and min(d.dims) > 0 for d in descs)
            and all(desc.is_any or desc.has_layout for desc in descs)
            and not any(desc.overlaps_itself for desc in descs)
            and _groups_divide(problem)
            and _has_defined_layouts(problem)
            and (not self.has_kernel or all(map(self._window_fits, self.windows)))
        )

    def _window_fits(self, axis: Axis) -> bool:
        if axis.trailing_padding <= -axis.stride or axis.padding < 0:
            return False
        if max(axis.padding, axis.trailing_padding) >= axis.extent:
            return False
        if kinds.of(self.problem.kind).multiplies_weights:
            return True
        # The maximum or the mean of nothing but padding is not defined.
        starts = (at * axis.stride - axis.padding for at in range(axis.output))
        taps = range(0, axis.extent, axis.dilation + 1)
        return all(any(0 <= start + tap < axis.input for tap in taps) for start in starts)


def _has_defined_layouts(problem: Problem) -> bool:
    if not kinds.of(problem.kind).has_fixed_layouts:
        return True
    known = {(name, desc.tag) for each in examples_of(problem.kind) for name, desc in each.descs}
    return all((name, d.tag) in known and not d.strides for _, name, d in edits.tensors(problem))


def _groups_divide(problem: Problem) -> bool:
    for entry in *problem.attrs.scales, *problem.attrs.zero_points:
        dims = problem[quantized_argument(entry.arg, problem.arguments)].dims
        pairs = zip(reversed(dims), reversed(entry.groups), strict=False)
        if entry.mask >> len(dims) or any(size % group for size, group in pairs):
            return False
    group = int(problem.number("group", 1))
    return group == 1 or problem.shape.data[int(problem.number("axis", 0))] % group == 0


def _sizes(shape: Shape) -> dict[Place, int]:
    """Return the sizes other than those of windows. Channels are counted within a group."""
    if shape.tensors:
        return {(at, d): n for at, dims in enumerate(shape.tensors) for d, n in enumerate(dims)}
    groups, has_windows = shape.sizes.get("g", 1), "ow" in shape.sizes
    return {
        key: size // groups if key in _PER_GROUP else size
        for key, size in shape.sizes.items()
        if not (has_windows and _AXIS_KEY.fullmatch(key))
    }


def _shape(old: Shape, sizes: Mapping[Place, int]) -> Shape:
    if old.tensors:
        lists = enumerate(old.tensors)
        return Shape.of_tensors(*([sizes[at, d] for d in range(len(dims))] for at, dims in lists))

    def written(found: re.Match[str]) -> str:
        key = found[1]
        groups = sizes.get("g", 1) if key in _PER_GROUP else 1
        return f"{key}{sizes[key] * groups}" if key in sizes else found[0]

    return Shape(re.sub(r"([a-z]+)\d+", written, old.text))
