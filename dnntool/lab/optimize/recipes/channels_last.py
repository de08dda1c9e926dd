"""Keeps convolutions' weights, and so their activations, in the layout that oneDNN prefers."""

from dnntool.lab.optimize.recipe import CONVOLUTIONS, Facts, Recipe, Stage

_CONVERT = """
for layer in model.modules():
    if isinstance(layer, torch.nn.Conv2d):
        layer.to(memory_format=torch.channels_last)
"""
_RESTORE_OUTPUTS = "model.register_forward_hook(make_contiguous, prepend=True)"


class ChannelsLast(Recipe):
    name = "channels-last"
    stage = Stage.LAYOUT
    helpers = '''
        def make_contiguous(model, args, output):
            """Returns the output with its old layout, so that `view` still works on it."""
            if isinstance(output, dict):
                for key in output:
                    output[key] = make_contiguous(model, args, output[key])
            elif isinstance(output, (list, tuple)):
                parts = [make_contiguous(model, args, x) for x in output]
                return getattr(output, "_make", type(output))(parts)
            return output.contiguous() if torch.is_tensor(output) and output.dim() == 4 else output
    '''

    def definitions(self, facts: Facts) -> str:
        return self.helpers if facts.returns_images else ""

    def lines(self, facts: Facts) -> str:
        return _CONVERT + _RESTORE_OUTPUTS if facts.returns_images else _CONVERT

    def obstacle(self, facts: Facts) -> str:
        return "" if facts.convolutions else "the model has no 2D convolution"

    def promise(self, facts: Facts) -> float:
        return 0.25 * facts.share(CONVOLUTIONS)
