"""Convolution with one channel a group, which leaves BLAS nothing to multiply."""

from __future__ import annotations

import numpy as np

from dnntool.model import MemoryDesc, Problem, layout
from dnntool.runtime import Call
from dnntool_numpy.kernel import Kernel, is_channels_last
from dnntool_numpy.reference import Arrays
from dnntool_numpy.reference.linear import bias_gradient, with_bias
from dnntool_numpy.reference.windows import taps


def _channels_last(array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, 1, -1)


class Depthwise(Kernel):
    """Works on channels-last data, where a row of pixels is contiguous and takes one numpy loop."""

    name, kind = "simple_dw:any", "convolution"

    def setup(self) -> None:
        super().setup()
        shape = self.problem.shape
        self.require(
            shape["ic"] == shape["oc"] == shape.sizes.get("g", 1) > 1,
            "skipping: the convolution is not depthwise",
        )
        self.axes = self.problem.axes
        tag = layout.channels_last(len(self.axes) + 2)
        self.choose(src=tag, dst=tag, diff_src=tag, diff_dst=tag)
        self.result = "dst" if self.problem.is_forward else "diff_src"
        if self.problem.prop != "backward_weights":
            desc = self.problem[self.result]
            if not (self.can_hold_result(self.result) and is_channels_last(desc)):
                self.book(self.result, MemoryDesc(desc.dims, self.work_type, tag))
            image = (*(axis.output for axis in self.axes), shape["oc"])
            self.book("products", MemoryDesc.plain(image, self.work_type))

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        if problem.prop == "backward_weights":
            weights = self._correlate(arrays["src"], arrays["diff_dst"])
            return {"diff_weights": weights, **bias_gradient(problem, arrays["diff_dst"])}
        source = _channels_last(arrays["src" if problem.is_forward else "diff_dst"])
        result, products = self.result_array(call, self.result), call.scratch("products").array
        weights = np.moveaxis(arrays["weights"][:, 0, 0], 0, -1)
        rows = np.repeat(weights[..., None, :], self.axes[-1].output, -2)
        positions = [[index[1:] for index in tap] for tap in taps(self.axes)]
        for image, sums in zip(source, _channels_last(result), strict=True):
            image = np.ascontiguousarray(image)
            sums[...] = 0
            for position, outputs, inputs in positions:
                read, written = (inputs, outputs) if problem.is_forward else (outputs, inputs)
                row = rows[position][outputs[-1]]
                sums[written] += np.multiply(image[read], row, out=products[outputs])
        return {self.result: with_bias(result, arrays)}

    def _correlate(self, src: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        src, gradient = (np.ascontiguousarray(_channels_last(each)) for each in (src, gradient))
        weights = np.zeros(self.problem["diff_weights"].dims, src.dtype)
        outer = "nxy"[: len(self.axes)]
        for position, outputs, inputs in taps(self.axes):
            pair = src[*inputs, :], gradient[*outputs, :]
            weights[position][:, 0, 0] = np.einsum(f"{outer}wc,{outer}wc->wc", *pair).sum(0)
        return weights
