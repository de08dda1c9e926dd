"""Runs only the linear layers in bf16, with packed weights. It loses less than `bf16`."""

from dnntool.lab.optimize.recipe import (
    MATMULS,
    Facts,
    Recipe,
    needs_f32,
    needs_inference,
    needs_linear_layers,
)


class Bf16Linear(Recipe):
    name = "bf16-linear"
    is_lossy = True
    copies_weights = True
    rests_on = "private: torch.ops.mkldnn._linear_pointwise"
    takes_over = frozenset({"precision", "matmuls"})
    helpers = """
        def pack_bf16(layer, rows):
            is_transposed = type(layer).__name__ == "Conv1D"  # Hugging Face's
            if type(layer) is not torch.nn.Linear and not is_transposed:
                return
            weight = layer.weight.detach().t() if is_transposed else layer.weight.detach()
            # What a vocabulary's logits share stays in f32: it is large, and would round them off.
            shared = weight.mean(0) if weight.shape[0] > 8 * weight.shape[1] else None
            weight = (weight if shared is None else weight - shared).bfloat16().contiguous()
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
            bias = None if layer.bias is None else layer.bias.detach()
            linear = torch.ops.mkldnn._linear_pointwise.default

            def forward(input):
                x = input.detach()
                y = linear(x.bfloat16(), packed, bias, "none", [], "").float()
                return y if shared is None else y.add_((x @ shared).unsqueeze(-1))

            layer.forward = forward
    """

    def lines(self, facts: Facts) -> str:
        return f"""
            for layer in model.modules():
                pack_bf16(layer, rows={facts.linear_rows})
        """

    def obstacle(self, facts: Facts) -> str:
        return needs_inference(facts) or needs_f32(facts) or needs_linear_layers(facts)

    def promise(self, facts: Facts) -> float:
        return 0.69 * facts.share(MATMULS)
