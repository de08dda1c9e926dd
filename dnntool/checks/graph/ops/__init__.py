"""Each op of oneDNN Graph as primitives and custom steps."""

from dnntool.checks.graph.ops import (  # noqa: F401  (importing registers them)
    dropout,
    elementwise,
    linear,
    movement,
    normalization,
    quantization,
    reduction,
    windows,
)
from dnntool.checks.graph.steps import LOWERINGS

__all__ = ["LOWERINGS"]
