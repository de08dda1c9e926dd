"""Eltwise, binary and reorder: one work-item for each element of the result."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import cast

import pyopencl as cl

from dnntool.model import MemoryDesc, dtypes
from dnntool.runtime import FORWARD, Call
from dnntool_opencl.blocks import Kernel, KernelImplementation
from dnntool_opencl.device import OpenclStream
from dnntool_opencl.formulas import BINARY, ELTWISE, USE_DST
from dnntool_opencl.source import Index, Source, apply, literal, refusals, unravel


class Generated(KernelImplementation):
    """The base class of the engine's own implementations, whose source is generated."""

    attributes: Collection[str] = ("scales", "zero_points", "post_ops")

    def setup(self) -> None:
        for reason in refusals(self.problem):
            self.reject(reason)

    @property
    def group_size(self) -> int:
        return min(256, int(self.engine.cl.handle.max_work_group_size))

    def add_for_each(self, source: Source, result: str, body: str) -> None:
        """Add a kernel that runs `body` for each `i0`, `i1`, ..., and zeroes the padding."""
        desc = source.descs[result]
        if not (count := math.prod(desc.padded_dims)):
            return
        order, blocks = desc.blocking
        axes = [(f"o{dim}", desc.padded_dims[dim] // desc.block_sizes[dim]) for dim in order]
        axes += [(f"b{at}", size) for at, (_, size) in enumerate(blocks)]
        lines = [unravel("get_global_id(0)", axes)]
        for dim in order:
            position = f"o{dim}"
            for at, (owner, size) in enumerate(blocks):
                position = f"({position}) * {size} + b{at}" if owner == dim else position
            lines.append(f"const idx i{dim} = {position};")
        zero = source.store(result, index_of(desc), "0", padded=True)
        lines += [
            f"if (i{dim} >= {size}) {{ {zero} return; }}"
            for dim, size in enumerate(desc.dims)
            if size < desc.padded_dims[dim]
        ]
        head = "kernel void run(PARAMS, long count) {\nif (get_global_id(0) >= count) return;"
        text = "\n".join([source.preamble(), head, *lines, body, "}"])
        groups = -(-count // self.group_size)
        self.kernels.append(Kernel(text, tuple(source.descs), count, (groups,), (self.group_size,)))


def index_of(desc: MemoryDesc) -> Index:
    return [f"i{dim}" for dim in range(len(desc.dims))]


class Pointwise(Generated):
    """Computes eltwise, binary and reorder on tensors of any layout."""

    name = "ocl:generic"
    kind = ("eltwise", "binary", "reorder")
    props = (*FORWARD, "backward_data")

    def setup(self) -> None:
        super().setup()
        problem, alg = self.problem, self.problem.alg
        self.result = "dst" if problem.is_forward else "diff_src"
        self.host_arguments = problem.kind == "reorder"
        if problem.kind == "eltwise":
            self.require(alg in ELTWISE, f"bad algorithm {alg}")
            self.require(problem.is_forward or ELTWISE[alg].slope, "bad propagation kind")
        else:
            self.require(problem.is_forward, "bad propagation kind")
        if problem.kind == "binary":
            self.require(alg in BINARY or alg == "binary_select", f"bad algorithm {alg}")
            self.require_broadcast([n for n in problem.arguments if n.startswith("src")], "dst")
        self.choose_defaults()
        source = self.source()
        self.add_for_each(source, self.result, self._body(source))

    def require_broadcast(self, names: list[str], to: str) -> None:
        for name in names:
            sizes = zip(self.problem[name].dims, self.problem[to].dims, strict=True)
            self.require(all(n in (1, m) for n, m in sizes), f"inconsistent dimensions of {name}")

    def source(self) -> Source:
        return Source(self.problem)

    def _body(self, source: Source) -> str:
        problem, index = self.problem, index_of(source.descs[self.result])
        if problem.kind == "reorder":
            # A float would round large integers.
            exact = dtypes.is_integer(problem["src"].dtype) and len(problem.arguments) == 2
            kind = "int" if exact and not problem.attrs.post_ops else "float"
            compute = f"{kind} value = {source.real('src', index)};"
        else:
            compute = f"float value;\n{self._operation(source, index)}"
        return f"{compute}\n{source.finish(self.result, index)}"

    def _operation(self, source: Source, index: Index) -> str:
        problem, alg = self.problem, self.problem.alg
        if problem.kind == "binary":
            formula = BINARY.get(alg) or f"{source.load('src2', index)} != 0 ? x : y"
            return apply(formula, x=source.real("src0", index), y=source.real("src1", index))
        a, b = (literal(problem.number(key, 0.0)) for key in ("alpha", "beta"))
        if problem.is_forward:
            return apply(ELTWISE[alg].value, x=source.real("src", index), a=a, b=b)
        x = source.load("dst" if alg.endswith(USE_DST) else "src", index)
        return apply(f"y * ({ELTWISE[alg].slope})", x=x, y=source.load("diff_dst", index), a=a, b=b)

    def prepare(self, call: Call) -> dict[str, cl.Buffer]:
        """Allocate a buffer on the device for each argument that is on the host."""
        return {
            name: self.engine.allocate(memory.desc.nbytes, 1)
            for name, memory in call.args.items()
            if memory.engine.is_host and memory.desc.nbytes
        }

    def execute(self, call: Call) -> None:
        stream, staged = cast(OpenclStream, call.stream), call.prepared
        host = {name: call[name].buffer[: call[name].desc.nbytes] for name in staged}
        for name, buffer in staged.items():
            desc = call[name].desc
            has_gaps = desc.strides or dtypes.bits(desc.dtype) < 8
            if self.arguments[name].is_read or has_gaps:
                stream.copy(buffer, host[name])
        self.launch(call, staged)
        if self.result in staged:
            stream.copy(host[self.result], staged[self.result])


class Dense(Pointwise):
    """For tensors that are all laid out alike. One kernel treats them as vectors of any length."""

    name = "ocl:dense"

    def source(self) -> Source:
        result = self.problem[self.result]
        is_dense = not result.strides and result.padded_dims == result.dims
        self.require(is_dense, "unsupported format tag: the result has padding or gaps")
        flat = {}
        for name, argument in self.problem.arguments.items():
            desc = argument.desc
            alike = desc.but(dtype=result.dtype).same_layout(result)
            self.require(alike or desc.elements == 1, f"inconsistent mds: {name} and {self.result}")
            flat[name] = MemoryDesc.plain((desc.elements,), desc.dtype)
        return Source(self.problem, flat)
