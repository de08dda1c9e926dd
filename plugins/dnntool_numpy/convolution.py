"""Convolution and deconvolution as matrix products over the windows of an image.

The image is a convolution's source and a deconvolution's destination; the response is the other.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dnntool.model import MemoryDesc, Problem, layout
from dnntool.runtime import Call
from dnntool_numpy.kernel import Kernel, is_channels_last, is_plain
from dnntool_numpy.reference import Arrays
from dnntool_numpy.reference.linear import bias_gradient, with_bias
from dnntool_numpy.reference.windows import Index

_TILE_ELEMENTS = 1 << 17  # a tile's columns should stay in the second-level cache
_TILE_POINTS = 512  # BLAS repacks the weights for each tile, so smaller tiles do not pay
_FEW_CHANNELS = 8
_MAX_LANES = 8

Tile = tuple[slice, slice]  # ranges of the batch and of the response's first spatial axis


class _Windowed(Kernel):
    """Works out which tensor is the image and which the response, in any direction."""

    kind = ("convolution", "deconvolution")

    def setup(self) -> None:
        super().setup()
        problem = self.problem
        self.swapped = problem.kind == "deconvolution"
        self.axes = [axis.transposed() if self.swapped else axis for axis in problem.axes]
        self.groups = problem.shape.sizes.get("g", 1)
        src = "diff_src" if problem.prop == "backward_data" else "src"
        dst = "dst" if problem.is_forward else "diff_dst"
        self.image, self.response = (dst, src) if self.swapped else (src, dst)
        self.weights = "diff_weights" if problem.prop == "backward_weights" else "weights"
        rank = len(self.axes) + 2
        given = [problem[name] for name in (src, dst) if not problem[name].is_any]
        plain = bool(given) and is_plain(given[0]) and not is_channels_last(given[0])
        self.data_tag = layout.plain(rank) if plain else layout.channels_last(rank)
        self.choose(**{src: self.data_tag, dst: self.data_tag})
        # The zeros before each axis, and the length that the windows reach.
        self.before = [max(axis.padding, 0) for axis in self.axes]
        self.lengths = [
            max(axis.padding, 0) + axis.input + max(axis.trailing_padding, 0) for axis in self.axes
        ]
        self.is_padded = self.lengths != [axis.input for axis in self.axes]

    def book_canvas(self, tag: str) -> None:
        dims = (*self.problem[self.image].dims[:2], *self.lengths)
        self.book("canvas", MemoryDesc(dims, self.work_type, tag))

    def interior(self, canvas: np.ndarray) -> np.ndarray:
        spans = zip(self.before, self.axes, strict=True)
        index: Index = (..., *(slice(start, start + axis.input) for start, axis in spans))
        return canvas[index]

    def padded(self, call: Call, image: np.ndarray) -> np.ndarray:
        if "canvas" not in self.scratchpad.regions:
            return image
        canvas = call.scratch("canvas").array
        for dim, (start, axis) in enumerate(zip(self.before, self.axes, strict=True), 2):
            lines = canvas.swapaxes(0, dim)
            lines[:start], lines[start + axis.input :] = 0, 0
        self.interior(canvas)[...] = image
        return canvas

    def windows(self, canvas: np.ndarray) -> np.ndarray:
        """Return a view with axes group, batch, output position..., kernel position..., channel."""
        cropped: Index = (..., *(slice(max(-axis.padding, 0), None) for axis in self.axes))
        canvas = canvas[cropped]
        batch_step, channel_step, *steps = canvas.strides
        channels = canvas.shape[1] // self.groups
        pairs = list(zip(self.axes, steps, strict=True))
        sizes, strides = zip(
            (self.groups, channels * channel_step),
            (len(canvas), batch_step),
            *((axis.output, step * axis.stride) for axis, step in pairs),
            *((axis.kernel, step * (axis.dilation + 1)) for axis, step in pairs),
            (channels, channel_step),
            strict=True,
        )
        return as_strided(canvas, sizes, strides)

    def choose_weights(self, *order: str) -> None:
        """Lay out the weights in `order`: group, response, image and kernel, outermost first."""
        letters = layout.plain(len(self.problem[self.weights].dims))
        group = letters[: -2 - len(self.axes)]
        response, image = letters[len(group) + self.swapped], letters[len(group) + 1 - self.swapped]
        parts = {"group": group, "response": response, "image": image}
        tag = "".join(parts.get(part, letters[len(group) + 2 :]) for part in order)
        self.choose(**{self.weights: tag})


class Im2col(_Windowed):
    """Copies the windows of a tile of outputs into a matrix, and multiplies it by the weights."""

    name = "im2col:gemm"

    def setup(self) -> None:
        super().setup()
        rank = len(self.axes) + 2
        channels = self.problem[self.image].dims[1] // self.groups
        # With few channels, copying along the rows makes longer runs than along the channels.
        if self.data_tag == layout.plain(rank) or (self.groups > 1 and channels < _FEW_CHANNELS):
            self.choose_weights("group", "response", "image", "kernel")
        else:
            self.choose_weights("group", "kernel", "image", "response")
        problem = self.problem
        image, response = problem[self.image], problem[self.response]
        self.volume = math.prod(axis.kernel for axis in self.axes)
        self.depth = self.volume * image.dims[1] // self.groups
        self.channels_inner = self._weights_have_channels_inner()
        tag = layout.channels_last(rank) if self.channels_inner else layout.plain(rank)
        self.writes_image = problem.arguments[self.image].is_written
        in_order = is_channels_last(image) if self.channels_inner else is_plain(image)
        if self.writes_image or self.is_padded or (self.volume > 1 and not in_order):
            self.book_canvas(tag)
        if problem.arguments[self.response].is_written:
            self.book_result(self.response, tag)
        self.tiles = list(self._tiles(response))
        self.lanes = min(len(self.tiles), os.cpu_count() or 1, _MAX_LANES)
        if self.tiles and not self._is_pointwise():
            images, rows = self.tiles[0]
            points = images.stop * rows.stop * math.prod(response.dims[3:])
            dims = (self.lanes, self.groups * points * self.depth)
            self.book("columns", MemoryDesc.plain(dims, self.work_type))

    def _weights_have_channels_inner(self) -> bool:
        """Tell the weights' order. The columns copy it, as the weights are often larger."""
        weights = self.problem[self.weights]
        if self.volume == 1 or self.depth == self.volume or weights.blocking.blocks:
            return self.data_tag != layout.plain(len(self.axes) + 2)
        channel = -len(self.axes) - 1 - self.swapped
        return weights.outer_strides[channel] < max(weights.outer_strides[-len(self.axes) :])

    def _is_pointwise(self) -> bool:
        unit = all(axis.kernel == axis.stride == 1 for axis in self.axes)
        return unit and not self.writes_image

    def _tiles(self, response: MemoryDesc) -> Iterator[Tile]:
        batch, height, row = response.dims[0], response.dims[2], math.prod(response.dims[3:])
        if not (row and height and self.depth):
            return
        points = max(_TILE_ELEMENTS // (self.depth * self.groups), _TILE_POINTS)
        if self._is_pointwise():
            points = response.elements
        pieces = max(round(height * row / points), 1)
        rows = -(-height // pieces)
        # Images share a product only where their points follow each other in memory.
        joins = self.channels_inner and is_channels_last(response) and pieces == 1
        images = min(max(points // (height * row), 1), max(batch, 1)) if joins else 1
        for first in range(0, batch, images):
            for top in range(0, height, rows):
                yield slice(first, first + images), slice(top, top + rows)

    def _columns(self, call: Call, lane: int, windows: np.ndarray) -> np.ndarray:
        """Return scratch memory in the shape of `windows`, stored in the order of the weights."""
        flat = call.scratch("columns").array[lane, : windows.size]
        if self.channels_inner:
            return flat.reshape(windows.shape)
        points = range(1, 2 + len(self.axes))
        order = [0, windows.ndim - 1, *range(points.stop, windows.ndim - 1), *points]
        return flat.reshape([windows.shape[dim] for dim in order]).transpose(np.argsort(order))

    def _matrix(self, columns: np.ndarray) -> np.ndarray:
        """Return the columns as a matrix with axes group, point, depth."""
        if not self.channels_inner:
            columns = np.moveaxis(columns, -1, 2 + len(self.axes))
        return columns.reshape(self.groups, -1, self.depth)

    def _gathered(self, call: Call, lane: int, windows: np.ndarray) -> np.ndarray:
        if "columns" not in self.scratchpad.regions:
            return self._matrix(windows)
        columns = self._columns(call, lane, windows)
        columns[...] = windows
        return self._matrix(columns)

    def _rows(self, response: np.ndarray, tile: Tile) -> np.ndarray:
        """Return the response with axes group, point, channel. It is a view if that is dense."""
        part = response[tile[0], :, tile[1]]
        part = part.transpose(0, *range(2, part.ndim), 1)
        return part.reshape(-1, self.groups, part.shape[-1] // self.groups).swapaxes(0, 1)

    def _by_depth(self, weights: np.ndarray) -> np.ndarray:
        """Return a view with axes group, the dimensions of the depth, response channel."""
        if weights.ndim == len(self.axes) + 2:
            weights = weights[None]
        response, image = (2, 1) if self.swapped else (1, 2)
        kernel = range(3, weights.ndim)
        depth = (*kernel, image) if self.channels_inner else (image, *kernel)
        return weights.transpose(0, *depth, response)

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        if problem.prop == "backward_weights":
            weights = self._correlate(call, arrays[self.image], arrays[self.response])
            return {"diff_weights": weights, **bias_gradient(problem, arrays["diff_dst"])}
        weights = self._by_depth(arrays["weights"]).reshape(self.groups, self.depth, -1)
        if self.writes_image:
            image = self._scatter(call, arrays[self.response], weights)
            return {self.image: with_bias(image, arrays)}
        return {self.response: with_bias(self._gather(call, arrays[self.image], weights), arrays)}

    def _gather(self, call: Call, image: np.ndarray, weights: np.ndarray) -> np.ndarray:
        windows = self.windows(self.padded(call, image))
        response = self.result_array(call, self.response)
        lanes = self.lanes if call.stream.pool else 1

        def multiply(call: Call, lane: int) -> None:
            for tile in self.tiles[lane::lanes]:
                columns = self._gathered(call, lane, windows[:, *tile])
                np.matmul(columns, weights, out=self._rows(response, tile))

        call.parallel(multiply, range(lanes))
        return response

    def _scatter(self, call: Call, response: np.ndarray, weights: np.ndarray) -> np.ndarray:
        canvas = call.scratch("canvas").array
        canvas[...] = 0
        windows = self.windows(canvas)
        for tile in self.tiles:
            targets = windows[:, *tile]
            columns = self._columns(call, 0, targets)
            np.matmul(self._rows(response, tile), weights.mT, out=self._matrix(columns))
            # Windows overlap, but no two hold the same point at the same kernel position.
            for position in np.ndindex(*(axis.kernel for axis in self.axes)):
                targets[..., *position, :] += columns[..., *position, :]
        return self.interior(canvas)

    def _correlate(self, call: Call, image: np.ndarray, response: np.ndarray) -> np.ndarray:
        windows = self.windows(self.padded(call, image))
        parts = (
            self._gathered(call, 0, windows[:, *tile]).mT @ self._rows(response, tile)
            for tile in self.tiles
        )
        matrices = next(parts)
        for part in parts:
            matrices += part
        desc = self.problem["diff_weights"]
        order = np.argsort(desc.blocking.order)
        weights = np.empty([desc.dims[dim] for dim in desc.blocking.order], matrices.dtype)
        target = self._by_depth(weights.transpose(order))
        target[...] = matrices.reshape(target.shape)
        return weights.transpose(order)
