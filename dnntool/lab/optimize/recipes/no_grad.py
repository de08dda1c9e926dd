"""Turns autograd off for a model whose gradients are never used."""

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage


class NoGrad(Recipe):
    name = "no-grad"
    stage = Stage.CALL
    takes_over = frozenset({"graph"})

    def lines(self, facts: Facts) -> str:
        return "model.forward = torch.no_grad()(model.forward)"

    def obstacle(self, facts: Facts) -> str:
        return "" if facts.keeps_gradients else "the step keeps no unused gradients"

    def promise(self, facts: Facts) -> float:
        return 0.15
