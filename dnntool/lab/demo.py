"""A small image classifier, run the way a framework would run it on oneDNN."""

from __future__ import annotations

import math

import numpy as np

from dnntool.model import Dims, MemoryDesc, Problem, build
from dnntool.runtime import Engine, Memory, Recorder, Unimplemented, get_engine
from dnntool.runtime.arrays import Array

IMAGE = (3, 56, 56)
CLASSES = 10

_RELU = "attr-post-ops:eltwise_relu"
_BATCHES = (8,) * 11 + (1,)  # the last is left over, and too small for some implementations


class Network:
    """The classifier. Each call creates its primitives anew; weights are packed only once."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.parameters: dict[str, Array] = {}
        self._packed: dict[tuple[str, MemoryDesc], Memory] = {}
        self._random = np.random.default_rng(0)

    def __call__(self, images: Array) -> Array:
        x = self._convolution("stem", self._upload(images), (32, 3, 3, 3), strides=2, padding=1)
        block = self._convolution("depthwise", x, (32, 1, 1, 3, 3), padding=1)
        block = self._convolution("pointwise", block, (32, 32, 1, 1), attrs="")
        # The engine's fast binary kernel takes no post-ops, so fusing this one costs it.
        fused = build.binary("add", x.desc, block.desc, attrs="attr-post-ops:eltwise_gelu_erf")
        x = self._run(fused, src0=x, src1=block)
        x = self._run(build.pooling(x.desc, "max", 2, strides=2), src=x)
        x = self._convolution("down", x, (64, 32, 3, 3), strides=2, padding=1)
        # This kernel covers the whole 7x7 map, so the convolution is an inner product in disguise.
        x = self._convolution("head", x, (256, 64, 7, 7))
        weights = (CLASSES, *x.desc.dims[1:])
        problem = build.inner_product(_any(x.desc.dims), _any(weights), bias=_any(weights[:1]))
        x = self._run(problem, "classifier", src=x)
        return self._run(build.softmax(x.desc), src=x).read()

    def _convolution(
        self, layer: str, x: Memory, weights: Dims, attrs: str = _RELU, **window: int
    ) -> Memory:
        bias = _any((math.prod(weights[:-3]),))
        shapes = _any(x.desc.dims), _any(weights), None, bias
        return self._run(build.convolution(*shapes, attrs=attrs, **window), layer, src=x)  # type: ignore[arg-type]

    def _run(self, problem: Problem, layer: str = "", **sources: Memory) -> Memory:
        try:
            primitive = self.engine.create(problem)
        except Unimplemented:
            if self.engine.is_host:
                raise
            return self._on_host(problem, layer, sources)
        given = {name: self._as(primitive.problem[name], x) for name, x in sources.items()}
        for name in ("weights", "bias") if layer else ():
            given[name] = self._parameter(f"{layer}.{name}", primitive.problem[name])
        dst = primitive.allocate("dst")
        primitive.execute(dst=dst, **given)
        return dst

    def _on_host(self, problem: Problem, layer: str, sources: dict[str, Memory]) -> Memory:
        """Run a problem that the device refuses on the numpy engine."""
        host = Network(get_engine("numpy"))
        host.parameters = self.parameters
        copies = {name: host._upload(x.read()) for name, x in sources.items()}
        return self._upload(host._run(problem, layer, **copies).read())

    def _parameter(self, name: str, desc: MemoryDesc) -> Memory:
        if name not in self.parameters:
            spread = math.sqrt(2 / math.prod(desc.dims[-3:]))
            self.parameters[name] = self._random.normal(0, spread, desc.dims).astype(np.float32)
        if (name, desc) not in self._packed:
            self._packed[name, desc] = self._as(desc, self._upload(self.parameters[name]))
        return self._packed[name, desc]

    def _upload(self, values: Array) -> Memory:
        return self.engine.memory(MemoryDesc.plain(values.shape)).write(values)

    def _as(self, desc: MemoryDesc, x: Memory) -> Memory:
        return x if x.desc.same_layout(desc) else self._run(build.reorder(x.desc, desc), src=x)


def _any(dims: Dims) -> MemoryDesc:
    return MemoryDesc(dims, "f32", "any")


def record(engine: Engine) -> str:
    """Run a few batches and return their verbose log."""
    network, random = Network(engine), np.random.default_rng(1)
    # Layers this small gain nothing from threads, and on a busy machine lose a lot.
    with engine.using_threads(1), Recorder() as recorder:
        for size in _BATCHES:
            network(random.random((size, *IMAGE), np.float32))
        return recorder.text()
