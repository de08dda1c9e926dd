"""Tries ways to speed up a PyTorch model, on copies of it. Start at `search.optimize`."""

from dnntool.lab.optimize.recipe import Facts, Recipe, Stage

BUDGET_S = 120.0  # by default

__all__ = ["Facts", "Recipe", "Stage"]
