"""Fast paths that are one numpy call on the arguments' own memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from dnntool.runtime import Call
from dnntool_numpy.kernel import Kernel
from dnntool_numpy.reference.pointwise import BINARY

_UNARY = {"abs": np.abs, "exp": np.exp, "round": np.rint, "sqrt": np.sqrt, "tanh": np.tanh}
_UNARY |= {"log": np.log, "square": np.square}


class DirectCopy(Kernel):
    name, kind, attributes = "direct_copy:any", "reorder", ()

    def setup(self) -> None:
        super().setup()
        src, dst = self.problem["src"], self.problem["dst"]
        self.require(src.same_layout(dst) and not dst.strides, "skipping: the layouts differ")

    def execute(self, call: Call) -> None:
        size = self.problem["dst"].nbytes
        call["dst"].raw[:size] = call["src"].raw[:size]


class SimpleReorder(Kernel):
    """Converts directly from one type to the other, without going through f32."""

    name, kind, attributes, runtime_dims = "simple:any", "reorder", (), True

    def execute(self, call: Call) -> None:
        call.write("dst", call.read("src"))


class Ufunc(Kernel):
    name, kind, attributes, dtypes = "simple:ufunc", ("eltwise", "binary"), (), ("f32",)

    def setup(self) -> None:
        super().setup()
        self.require(self.problem.is_forward, "bad propagation kind")
        self.require(self._function(), "bad algorithm: numpy has no single function for it")
        blocked = [
            name
            for name, argument in self.problem.arguments.items()
            if argument.desc.has_layout and argument.desc.blocking.blocks
        ]
        self.require(not blocked, f"unsupported format tag: {' and '.join(blocked)} is blocked")

    def _function(self) -> Callable[..., object] | None:
        alg = self.problem.alg.removeprefix("eltwise_").removesuffix("_use_dst_for_bwd")
        if alg == "relu" and not self.problem.number("alpha", 0):
            return lambda src, out: np.maximum(src, 0, out=out)
        return _UNARY.get(alg) or BINARY.get(alg)

    def prepare(self, call: Call) -> Callable[[], object]:
        function = self._function()
        assert function
        sources = (call[name].array for name in self.problem.arguments if name != "dst")
        return partial(np.errstate(all="ignore")(function), *sources, out=call["dst"].array)

    def execute(self, call: Call) -> None:
        call.prepared()
