"""Inner product and matmul on BLAS, without the copies that the plain formulas make."""

from __future__ import annotations

import math

import numpy as np

from dnntool.model import MemoryDesc, Problem, layout
from dnntool.runtime import Call
from dnntool_numpy.kernel import Kernel, is_channels_last, is_plain
from dnntool_numpy.reference import Arrays
from dnntool_numpy.reference.linear import bias_gradient, with_bias

_PANEL = 64  # output channels


class GemmMatmul(Kernel):
    name, kind, runtime_dims = "gemm:blas", "matmul", True

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        src, weights = arrays["src"], arrays["weights"]
        direct = call.prepared and not np.may_share_memory(call["dst"].array, src)
        result = call["dst"].array if direct else np.empty(problem["dst"].dims, src.dtype)
        if math.prod(weights.shape[:-2]) == 1 and src.flags.c_contiguous:
            # The batch shares one matrix, and one large product is faster than many small ones.
            rows = result.reshape(-1, result.shape[-1])
            np.matmul(src.reshape(len(rows), -1), weights.reshape(weights.shape[-2:]), out=rows)
        else:
            np.matmul(src, weights, out=result)
        if "bias" in arrays:
            result += arrays["bias"]
        return {"dst": result}

    def prepare(self, call: Call) -> bool:
        dst = call.problem.arguments["dst"]
        return dst.role == "out" and dst.desc.dtype == self.work_type and is_plain(dst.desc)


class _InnerProduct(Kernel):
    """Views source and weights as matrices, with the features in the order of the weights."""

    kind = "inner_product"

    def setup(self) -> None:
        super().setup()
        problem = self.problem
        self.src = "diff_src" if problem.prop == "backward_data" else "src"
        self.weights = "diff_weights" if problem.prop == "backward_weights" else "weights"
        src, weights = problem[self.src], problem[self.weights]
        rank = len(src.dims)
        if weights.has_layout:
            order = [dim for dim in weights.blocking.order if dim]
        elif src.has_layout and is_channels_last(src):
            order = [*range(2, rank), 1]
        else:
            order = list(range(1, rank))
        self.order = (0, *order)
        self.features = "".join(layout.plain(rank)[dim] for dim in order)
        self.choose(**{self.src: "a" + self.features})

    def matrix(self, tensor: np.ndarray) -> np.ndarray:
        return tensor.transpose(self.order).reshape(len(tensor), -1)

    def tensor(self, matrix: np.ndarray, name: str) -> np.ndarray:
        dims = self.problem[name].dims
        return matrix.reshape([dims[dim] for dim in self.order]).transpose(np.argsort(self.order))


class GemmInnerProduct(_InnerProduct):
    name = "gemm:blas"

    def setup(self) -> None:
        super().setup()
        self.choose(**{self.weights: "a" + self.features})
        weights = self.problem[self.weights]
        self.require(not weights.blocking.blocks, "unsupported format tag: blocked weights")

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        if problem.is_forward:
            product = self.matrix(arrays["src"]) @ self.matrix(arrays["weights"]).T
            return {"dst": with_bias(product, arrays)}
        gradient = arrays["diff_dst"]
        if problem.prop == "backward_data":
            return {"diff_src": self.tensor(gradient @ self.matrix(arrays["weights"]), "diff_src")}
        weights = self.tensor(gradient.T @ self.matrix(arrays["src"]), "diff_weights")
        return {"diff_weights": weights, **bias_gradient(problem, gradient)}


class BlockedInnerProduct(_InnerProduct):
    """Keeps the weights in panels of output channels, and reads each once in storage order."""

    name = "blocked:any"

    def setup(self) -> None:
        super().setup()
        problem = self.problem
        weights = problem[self.weights]
        self.outputs, features = weights.dims[0], math.prod(weights.dims[1:])
        width = min(_PANEL, max(self.outputs, 1))
        self.panel_dims = (-(-self.outputs // width), features, width)
        own = weights.with_tag(f"A{self.features}{width}a")
        self.choose(**{self.weights: own})
        attrs = problem.attrs
        self.is_packed = (
            self.problem[self.weights].same_layout(own)
            and weights.dtype == self.work_type
            and not any(entry.arg == "wei" for entry in (*attrs.scales, *attrs.zero_points))
        )
        if not self.is_packed:
            self.book("panels", MemoryDesc.plain(self.panel_dims, self.work_type))
        rows = (problem.shape["mb"], self.panel_dims[0], width)
        self.book("rows", MemoryDesc.plain(rows, self.work_type))

    def reads(self, name: str) -> bool:
        return not (name == "weights" and self.is_packed)

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        if self.is_packed:
            panels = (
                call[self.weights].view(MemoryDesc.plain(self.panel_dims, self.work_type)).array
            )
        else:
            panels = call.scratch("panels").array
            if "weights" in arrays:
                self._pack(self.matrix(arrays["weights"]), panels)
        rows = call.scratch("rows").array  # batch, panel, channel
        whole = rows.reshape(len(rows), -1)
        if problem.is_forward:
            np.matmul(self.matrix(arrays["src"]), panels, out=rows.swapaxes(0, 1))
            return {"dst": with_bias(whole[:, : self.outputs], arrays)}
        whole[:, : self.outputs], whole[:, self.outputs :] = arrays["diff_dst"], 0
        if problem.prop == "backward_data":
            parts = (rows[:, index] @ panel.T for index, panel in enumerate(panels))
            return {"diff_src": self.tensor(sum(parts, next(parts)), "diff_src")}
        np.matmul(self.matrix(arrays["src"]).T, rows.swapaxes(0, 1), out=panels)
        results = bias_gradient(problem, arrays["diff_dst"])
        if not self.is_packed:
            matrix = panels.swapaxes(1, 2).reshape(-1, panels.shape[1])[: self.outputs]
            results["diff_weights"] = self.tensor(matrix, "diff_weights")
        return results

    @staticmethod
    def _pack(matrix: np.ndarray, panels: np.ndarray) -> None:
        width = panels.shape[-1]
        for index, panel in enumerate(panels):
            part = matrix[index * width : (index + 1) * width]
            panel[:, : len(part)], panel[:, len(part) :] = part.T, 0
