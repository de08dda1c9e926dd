"""Runs matmuls and convolutions in bf16, and keeps the weights in f32."""

from dnntool.lab.optimize.recipe import (
    CONVOLUTIONS,
    MATMULS,
    Facts,
    Recipe,
    Stage,
    needs_f32,
    wrap_forward,
)


class Autocast(Recipe):
    name = "autocast"
    stage = Stage.CALL
    imports = ("import functools", "from torch.utils import _pytree as pytree")
    is_lossy = True
    rests_on = "private: torch.utils._pytree"
    takes_over = frozenset({"precision", "matmuls", "graph"})
    helpers = """
        def with_autocast(forward, /, *args, **kwargs):
            with torch.autocast("cpu", torch.bfloat16):
                output = forward(*args, **kwargs)
            return pytree.tree_map_only(
                torch.Tensor, lambda x: x.float() if x.dtype == torch.bfloat16 else x, output
            )
    """

    def lines(self, facts: Facts) -> str:
        return wrap_forward("with_autocast")

    def obstacle(self, facts: Facts) -> str:
        if facts.kind == "generate":
            return "it would cast the weights again for every token"
        return needs_f32(facts)

    def promise(self, facts: Facts) -> float:
        return 0.3 * (facts.share(MATMULS) + facts.share(CONVOLUTIONS))
