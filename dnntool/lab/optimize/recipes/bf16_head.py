"""Packs linear layers, and rounds only that of the vocabulary, whose error no layer magnifies."""

from dnntool.lab.optimize.recipe import MATMULS, Facts
from dnntool.lab.optimize.recipes.bf16_linear import Bf16Linear
from dnntool.lab.optimize.recipes.packed_linear import PackedLinear


class Bf16Head(Bf16Linear):
    name = "bf16-head"
    helpers = f"{PackedLinear.helpers.rstrip()}\n\n{Bf16Linear.helpers}"

    def lines(self, facts: Facts) -> str:
        return f"""
            for layer in model.modules():
                is_linear = type(layer) is torch.nn.Linear
                is_head = is_linear and layer.out_features > 8 * layer.in_features
                (pack_bf16 if is_head else pack)(layer, rows={facts.linear_rows})
        """

    def obstacle(self, facts: Facts) -> str:
        return super().obstacle(facts) if facts.kind == "generate" else "for generation only"

    def promise(self, facts: Facts) -> float:
        return 0.66 * facts.share(MATMULS)
