"""Treats numbers too small for f32's exponent as zero. Some CPUs are very slow on those."""

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage


class FlushDenormals(Recipe):
    name = "flush-denormals"
    stage = Stage.PROCESS
    caveat = "threads that PyTorch has already started keep their denormals, so set it first"

    def lines(self, facts: Facts) -> str:
        return "torch.set_flush_denormal(True)"

    def promise(self, facts: Facts) -> float:
        return 0.05  # a recording does not show denormals
