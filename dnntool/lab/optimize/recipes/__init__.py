"""The recipes, one a file. Other packages add theirs by the `dnntool.recipes` entry point."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.metadata import entry_points

from dnntool.errors import DnntoolError
from dnntool.lab.optimize.recipe import Recipe
from dnntool.lab.optimize.recipes.aligned_weights import AlignedWeights
from dnntool.lab.optimize.recipes.allocator import Allocator
from dnntool.lab.optimize.recipes.autocast import Autocast
from dnntool.lab.optimize.recipes.bf16 import Bf16
from dnntool.lab.optimize.recipes.bf16_head import Bf16Head
from dnntool.lab.optimize.recipes.bf16_linear import Bf16Linear
from dnntool.lab.optimize.recipes.channels_last import ChannelsLast
from dnntool.lab.optimize.recipes.compile_freezing import CompileFreezing
from dnntool.lab.optimize.recipes.flush_denormals import FlushDenormals
from dnntool.lab.optimize.recipes.fused_optimizer import FusedOptimizer
from dnntool.lab.optimize.recipes.graph_fusion import GraphFusion
from dnntool.lab.optimize.recipes.int8 import Int8
from dnntool.lab.optimize.recipes.matmul_precision import MatmulPrecision
from dnntool.lab.optimize.recipes.no_grad import NoGrad
from dnntool.lab.optimize.recipes.packed_linear import PackedLinear
from dnntool.lab.optimize.recipes.threads import Threads

_GROUP = "dnntool.recipes"
BUILT_IN: tuple[type[Recipe], ...] = (
    AlignedWeights,
    Allocator,
    Autocast,
    Bf16,
    Bf16Head,
    Bf16Linear,
    ChannelsLast,
    CompileFreezing,
    FlushDenormals,
    FusedOptimizer,
    GraphFusion,
    Int8,
    MatmulPrecision,
    NoGrad,
    PackedLinear,
    Threads,
)

Wanted = Iterable[str | type[Recipe]]


def find(wanted: Wanted | None = None) -> tuple[list[Recipe], dict[str, str]]:
    """Returns the wanted recipes, or all. Also returns why each broken plugin is missing."""
    known, broken = {each.name: each() for each in BUILT_IN}, {}
    for entry in entry_points(group=_GROUP):
        try:
            recipe = _checked(entry.load())
            known[recipe.name] = recipe
        except Exception as error:
            broken[entry.name] = f"cannot be loaded: {type(error).__name__}: {error}"
    if wanted is None:
        return list(known.values()), broken
    chosen = {}
    for each in [wanted] if isinstance(wanted, str) else wanted:
        if isinstance(each, str) and each not in known:
            cause = broken.get(each, f"does not exist; choose from {', '.join(sorted(known))}")
            raise DnntoolError(f"the recipe {each!r} {cause}")
        recipe = known[each] if isinstance(each, str) else _checked(each)
        chosen[recipe.name] = recipe
    return list(chosen.values()), {}


def _checked(kind: object) -> Recipe:
    if not (isinstance(kind, type) and issubclass(kind, Recipe) and hasattr(kind, "name")):
        raise DnntoolError(f"{kind!r} is no subclass of Recipe with a name")
    return kind()
