"""Quantizes linear layers to int8, and their inputs at each call."""

from dnntool.lab.optimize.recipe import (
    MATMULS,
    Facts,
    Recipe,
    needs_f32,
    needs_inference,
    needs_linear_layers,
)


class Int8(Recipe):
    name = "int8"
    is_lossy = True
    copies_weights = True
    rests_on = "deprecated: torch.ao.quantization"
    takes_over = frozenset({"precision", "matmuls"})

    def lines(self, facts: Facts) -> str:
        return """
            linear = {torch.nn.Linear: torch.ao.quantization.per_channel_dynamic_qconfig}
            torch.ao.quantization.quantize_dynamic(model, linear, inplace=True)
        """

    def obstacle(self, facts: Facts) -> str:
        return needs_inference(facts) or needs_f32(facts) or needs_linear_layers(facts)

    def promise(self, facts: Facts) -> float:
        return 0.25 * facts.share(MATMULS)  # fast, but seldom accurate enough
