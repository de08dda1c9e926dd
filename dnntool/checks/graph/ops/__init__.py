"""Each op of oneDNN Graph as primitives and custom steps."""

from dnntool.checks.graph.ops import (  # noqa: F401  (importing registers them)
    convolution,
    dropout,
    elementwise,
    interpolation,
    linear,
    movement,
    normalization,
    pooling,
    quantization,
    reduction,
)
from dnntool.checks.graph.steps import LOWERINGS

__all__ = ["LOWERINGS"]
