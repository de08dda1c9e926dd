"""The base class of the engine's implementations, and `ref:any`, which runs the formulas."""

from __future__ import annotations

import math
from functools import cached_property, partial

import numpy as np

from dnntool.model import MemoryDesc, Problem, build, layout
from dnntool.runtime import BACKWARD, FORWARD, Call, Implementation
from dnntool_numpy.reference import FORMULAS, Arrays, evaluate, work_type
from dnntool_numpy.support import refusal


def is_channels_last(desc: MemoryDesc) -> bool:
    return desc.same_layout(desc.with_tag(layout.channels_last(len(desc.dims))))


def is_plain(desc: MemoryDesc) -> bool:
    return desc.same_layout(desc.with_tag(layout.plain(len(desc.dims))))


class Kernel(Implementation):
    """Reads any layout and type, computes in f32, applies the attributes, and stores."""

    props = (*FORWARD, *BACKWARD)
    attributes: tuple[str, ...] = ("scales", "zero_points", "post_ops")
    with_flags: tuple[str, ...] = ()  # the arguments that may have compensation

    def setup(self) -> None:
        problem = self.problem
        if reason := refusal(problem):
            self.reject(reason)
        for name, argument in problem.arguments.items():
            if argument.desc.flags and name not in self.with_flags:
                self.reject(f"unsupported md flags: {name} has compensation")
        if problem.alg == "convolution_auto":
            self.problem = problem.but(aux=(("alg", "convolution_direct"),))
        self.work_type = work_type(problem)

    def compute(self, call: Call, problem: Problem, arrays: Arrays) -> Arrays:
        """Run the operation without attributes, on dequantized sources of the work type."""
        return FORMULAS[problem.kind].compute(problem, arrays)

    def can_hold_result(self, name: str) -> bool:
        """Return whether the result can be computed in place, which saves a copy."""
        argument = self.problem.arguments[name]
        dense = is_plain(argument.desc) or is_channels_last(argument.desc)
        return dense and argument.role == "out" and argument.desc.dtype == self.work_type

    def result_array(self, call: Call, name: str) -> np.ndarray:
        """Return the argument's own array, or the region that `book_result` booked for it."""
        return (call.scratch(name) if name in self.scratchpad.regions else call[name]).array

    def book_result(self, name: str, tag: str) -> None:
        if not self.can_hold_result(name):
            self.book(name, MemoryDesc(self.problem[name].dims, self.work_type, tag))

    def reads(self, name: str) -> bool:
        """Return False for an input that `compute` takes from memory by itself."""
        return True

    @cached_property
    def _inputs(self) -> list[str]:
        return [name for name, arg in self.arguments.items() if arg.is_read and self.reads(name)]

    def execute(self, call: Call) -> None:
        if not all(call.problem[name].elements for name in call.problem.arguments):
            self._execute_empty(call)
            return
        inputs = {name: call.read(name) for name in self._inputs}
        for name, values in evaluate(call.problem, inputs, partial(self.compute, call)).items():
            memory = call[name]
            if not (memory.is_viewable and values is memory.array):
                memory.write(values)

    def _execute_empty(self, call: Call) -> None:
        """Handle an empty tensor. Outputs are zero, except that concat and matmul still run."""
        if self.problem.kind in ("concat", "matmul"):
            inputs = {name: call.read(name) for name in self._inputs}
            call.write("dst", evaluate(call.problem, inputs)["dst"])
            return
        for name, argument in call.problem.arguments.items():
            if argument.is_written:
                call.write(name, 0)


class Reference(Kernel):
    name, kind, is_reference = "ref:any", tuple(FORMULAS), True
    runtime_dims = True

    def setup(self) -> None:
        super().setup()
        problem = self.problem
        self.require(
            problem.kind in ("matmul", "reorder", "binary")
            or not any(argument.desc.has_runtime_dims for argument in problem.arguments.values()),
            "runtime dimension is not supported",
        )
        if not (FORMULAS[problem.kind].has_workspace and build.needs_workspace(problem)):
            return
        if problem.is_forward:
            taps = math.prod(axis.kernel for axis in problem.shape.axes)
            self.workspace = MemoryDesc.plain(problem["dst"].dims, "u8" if taps <= 256 else "s32")
        elif isinstance(self.hint, Reference) and self.hint.workspace:
            self.workspace = self.hint.workspace
        else:
            self.reject("workspace mismatch: the forward pass must be a training pass of ref:any")
