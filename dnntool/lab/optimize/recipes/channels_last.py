"""Keeps convolutions' weights, and so their activations, in the layout that oneDNN prefers."""

from dnntool.lab.optimize.recipe import CONVOLUTIONS, Facts, Recipe, Stage


class ChannelsLast(Recipe):
    name = "channels-last"
    stage = Stage.LAYOUT

    def lines(self, facts: Facts) -> str:
        return """
            for layer in model.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)
        """

    def obstacle(self, facts: Facts) -> str:
        return "" if facts.convolutions else "the model has no 2D convolution"

    def promise(self, facts: Facts) -> float:
        return 0.25 * facts.share(CONVOLUTIONS)
