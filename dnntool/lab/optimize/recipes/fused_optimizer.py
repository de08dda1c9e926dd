"""Updates each parameter in one kernel."""

from dnntool.lab.optimize.recipe import Facts, Recipe


class FusedOptimizer(Recipe):
    name = "fused-optimizer"

    def lines(self, facts: Facts) -> str:
        return """
            for group in optimizer.param_groups:  # as if it had been made with fused=True
                group.update(fused=True, foreach=None)
        """

    def obstacle(self, facts: Facts) -> str:
        if facts.kind != "training":
            return "for training only"
        return "" if facts.can_fuse_optimizer else f"{facts.optimizer} is fused, or cannot be"
