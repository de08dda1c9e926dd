"""Runs linear layers on oneDNN, with their weights packed once."""

from dnntool.lab.optimize.recipe import MATMULS, Facts, Recipe, needs_inference, needs_linear_layers


class PackedLinear(Recipe):
    name = "packed-linear"
    copies_weights = True
    rests_on = "private: torch.ops.mkldnn._linear_pointwise"
    takes_over = frozenset({"matmuls"})
    helpers = """
        def pack(layer, rows):
            is_transposed = type(layer).__name__ == "Conv1D"  # Hugging Face's
            if type(layer) is torch.nn.Linear or is_transposed:
                weight = layer.weight.detach().t() if is_transposed else layer.weight.detach()
                packed = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
                bias = None if layer.bias is None else layer.bias.detach()
                linear = torch.ops.mkldnn._linear_pointwise.default
                layer.forward = lambda input: linear(input.detach(), packed, bias, "none", [], "")
    """

    def lines(self, facts: Facts) -> str:
        return f"""
            for layer in model.modules():
                pack(layer, rows={facts.linear_rows})
        """

    def obstacle(self, facts: Facts) -> str:
        if facts.autocast:
            return "packed layers would ignore autocast"
        return needs_inference(facts) or needs_linear_layers(facts)

    def promise(self, facts: Facts) -> float:
        return 0.6 * facts.share(MATMULS)
