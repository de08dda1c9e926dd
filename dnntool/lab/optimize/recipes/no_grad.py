"""Turns autograd off for a model whose gradients are never used."""

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage, wrap_forward


class NoGrad(Recipe):
    name = "no-grad"
    stage = Stage.CALL
    imports = ("import functools",)
    takes_over = frozenset({"graph"})
    helpers = """
        def without_autograd(forward, /, *args, **kwargs):
            with torch.no_grad():
                return forward(*args, **kwargs)
    """

    def lines(self, facts: Facts) -> str:
        return wrap_forward("without_autograd")

    def obstacle(self, facts: Facts) -> str:
        return "" if facts.keeps_gradients else "the step keeps no unused gradients"

    def promise(self, facts: Facts) -> float:
        return 0.15
