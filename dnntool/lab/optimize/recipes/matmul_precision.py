"""Moves f32 matmuls from MKL to oneDNN, by allowing it a lower precision."""

from dnntool.lab.optimize.recipe import MATMULS, Facts, Recipe, Stage, needs_f32


class MatmulPrecision(Recipe):
    name = "matmul-precision"
    stage = Stage.PROCESS
    caveat = "exact on some CPUs only: with AMX, oneDNN computes in bf16"
    takes_over = frozenset({"matmuls"})

    def lines(self, facts: Facts) -> str:
        return 'torch.set_float32_matmul_precision("medium")'

    def obstacle(self, facts: Facts) -> str:
        return needs_f32(facts)

    def promise(self, facts: Facts) -> float:
        return 0.4 * facts.share(MATMULS)
