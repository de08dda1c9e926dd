"""The engine and its implementation lists."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnntool.model import MemoryDesc, Problem, build
from dnntool.runtime import Engine, Implementation, InvalidArguments, Unimplemented
from dnntool.runtime.conv_as_ip import ConvolutionAsInnerProduct
from dnntool.runtime.reference import Arithmetic
from dnntool_numpy.bounds import error_bounds
from dnntool_numpy.compensation import CompensatingReorder, size_with_compensation
from dnntool_numpy.convolution import Im2col
from dnntool_numpy.depthwise import Depthwise
from dnntool_numpy.kernel import Reference
from dnntool_numpy.linear import BlockedInnerProduct, GemmInnerProduct, GemmMatmul
from dnntool_numpy.reference import FORMULAS, Arrays, evaluate
from dnntool_numpy.simple import DirectCopy, SimpleReorder, Ufunc
from dnntool_numpy.support import refusal


class NumpyEngine(Engine):
    name, version = "numpy", np.__version__
    implementations = (
        ConvolutionAsInnerProduct,
        Depthwise,
        Im2col,
        GemmInnerProduct,
        BlockedInnerProduct,
        GemmMatmul,
        CompensatingReorder,
        DirectCopy,
        SimpleReorder,
        Ufunc,
        Reference,
    )

    def implementation_list(self, problem: Problem) -> list[type[Implementation]]:
        listed = super().implementation_list(problem)
        if problem.kind != "reorder":
            return listed
        src, dst = problem["src"], problem["dst"]
        suits: dict[type, bool] = {
            DirectCopy: src.dtype == dst.dtype,
            CompensatingReorder: bool(dst.flags),
        }
        return [impl for impl in listed if suits.get(impl, True)]

    def size_of(self, desc: MemoryDesc) -> int:
        size = super().size_of(desc)
        return size_with_compensation(desc) if desc.flags and desc.has_layout else size

    @staticmethod
    def reference(
        problem: Problem, inputs: Mapping[str, np.ndarray], precise: bool = False
    ) -> Arrays:
        """Compute the outputs that `dnntool.runtime.reference` returns."""
        outputs = evaluate(problem, _operands(problem, inputs, precise), precise=precise)
        outputs.pop("workspace", None)
        return outputs

    @staticmethod
    def error_bounds(
        problem: Problem, inputs: Mapping[str, np.ndarray], arithmetic: Arithmetic
    ) -> Arrays:
        """Compute what `dnntool.runtime.reference.error_bounds` returns."""
        return error_bounds(problem, _operands(problem, inputs, precise=True), arithmetic)


def _operands(problem: Problem, inputs: Mapping[str, np.ndarray], precise: bool) -> Arrays:
    """Return what the problem reads, with the workspace that its forward pass would write."""
    if reason := refusal(problem):
        raise Unimplemented(f"there is no reference for this {problem.kind}: {reason}")
    arrays = {}
    for name, argument in problem.arguments.items():
        if argument.is_read:
            if name not in inputs or np.size(inputs[name]) != argument.desc.elements:
                raise InvalidArguments(f"the reference needs input {name!r} ({argument.desc})")
            arrays[name] = np.reshape(inputs[name], argument.desc.dims)
    has_workspace = FORMULAS[problem.kind].has_workspace and build.needs_workspace(problem)
    if has_workspace and not problem.is_forward:
        forward = build.forward_of(problem)
        given = {name: inputs[name] for name in inputs if name in forward.arguments}
        if missing := [n for n, a in forward.arguments.items() if a.is_read and n not in given]:
            raise InvalidArguments(f"the reference needs the forward input {missing[0]!r}")
        arrays["workspace"] = evaluate(forward, given, precise=precise)["workspace"]
    return arrays
