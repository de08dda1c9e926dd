"""Compiles the model with its weights as constants, which lets them be folded and packed."""

from dnntool.lab.optimize.recipe import (
    CONVOLUTIONS,
    Facts,
    Recipe,
    Stage,
    needs_inference,
)


class CompileFreezing(Recipe):
    name = "compile-freezing"
    stage = Stage.WHOLE_MODEL
    imports = ("import torch._inductor.config",)
    is_slow_to_build = True
    copies_weights = True
    rests_on = "private: torch._inductor.config"
    caveat = "needs a C++ compiler, and compiles again for a new shape"
    takes_over = frozenset({"graph"})

    def lines(self, facts: Facts) -> str:
        # The option of the same name that torch.compile takes comes too late to have an effect.
        return """
            freezing = torch._inductor.config.patch(freezing=True)
            model.forward = torch.no_grad()(freezing(torch.compile(model.forward)))
        """

    def obstacle(self, facts: Facts) -> str:
        if facts.kind == "generate":
            return "it would compile again as the sequence grows"
        return needs_inference(facts)

    def promise(self, facts: Facts) -> float:
        return 0.1 + 0.4 * facts.share(CONVOLUTIONS)
