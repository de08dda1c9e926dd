"""Casts the weights to bf16 once. The model still takes and returns f32."""

from dnntool.lab.optimize.recipe import (
    CONVOLUTIONS,
    MATMULS,
    Facts,
    Recipe,
    Stage,
    needs_f32,
    needs_inference,
    wrap_forward,
)


class Bf16(Recipe):
    name = "bf16"
    stage = Stage.TYPES
    imports = ("import functools", "from torch.utils import _pytree as pytree")
    is_lossy = True
    rests_on = "private: torch.utils._pytree"
    takes_over = frozenset({"precision"})
    helpers = """
        def cast(value, old, new):
            return pytree.tree_map_only(
                torch.Tensor, lambda x: x.to(new) if x.dtype == old else x, value
            )


        def in_bf16(forward, /, *args, **kwargs):
            args, kwargs = cast((args, kwargs), torch.float32, torch.bfloat16)
            return cast(forward(*args, **kwargs), torch.bfloat16, torch.float32)


        def to_bf16(model):
            for weight in model.parameters():
                with torch.inference_mode(weight.is_inference()):
                    weight.data = cast(weight.data, torch.float32, torch.bfloat16)
            for layer in model.modules():  # other buffers, such as rotary angles, stay exact
                if hasattr(layer, "running_mean"):
                    layer.float()
                if isinstance(layer, torch.nn.Conv1d):  # `generate` calls an encoder directly
                    layer.register_forward_pre_hook(lambda _, args: args[0].bfloat16())
    """

    def lines(self, facts: Facts) -> str:
        return f"to_bf16(model)\n{wrap_forward('in_bf16')}"

    def obstacle(self, facts: Facts) -> str:
        return needs_inference(facts) or needs_f32(facts)

    def promise(self, facts: Facts) -> float:
        return 0.7 * (facts.share(MATMULS) + facts.share(CONVOLUTIONS))
