"""Copies weights that start inside a cache line, as those mapped from a safetensors file do."""

from dnntool.lab.optimize.recipe import MATMULS, Facts, Recipe, Stage


class AlignedWeights(Recipe):
    name = "aligned-weights"
    stage = Stage.TYPES
    takes_over = frozenset({"matmuls"})  # the recipes that pack or cast weights copy them too
    caveat = "processes no longer share the weights of a mapped file"

    def lines(self, facts: Facts) -> str:
        return """
            for weight in model.parameters():
                if weight.layout == torch.strided and weight.untyped_storage().data_ptr() % 64:
                    with torch.inference_mode(weight.is_inference()):
                        weight.data = weight.data.clone()
        """

    def obstacle(self, facts: Facts) -> str:
        return "" if facts.misaligned_weights else "the weights are aligned"

    def promise(self, facts: Facts) -> float:
        return 0.1 * facts.share(MATMULS)
