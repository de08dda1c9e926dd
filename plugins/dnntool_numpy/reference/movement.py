"""Reorder, concat and shuffle: values move and nothing is computed."""

from __future__ import annotations

import re

import numpy as np

from dnntool.model import Problem
from dnntool_numpy.reference.eltwise import Arrays
from dnntool_numpy.reference.pointwise import sources


def reorder(problem: Problem, arrays: Arrays) -> Arrays:
    """Return the source's values. Layout and type change when the result is stored."""
    # Without VNNI, int8 weights are stored halved (`sa0.5`), so that pairs of products fit s16.
    adjustments = [extra for extra in problem["dst"].extras if re.fullmatch(r"sa0\.\d+", extra)]
    return {"dst": arrays["src"] * float(adjustments[0][2:]) if adjustments else arrays["src"]}


def concat(problem: Problem, arrays: Arrays) -> Arrays:
    return {"dst": np.concatenate(sources(problem, arrays), int(problem.number("axis", 1)))}


def shuffle(problem: Problem, arrays: Arrays) -> Arrays:
    source, target = ("src", "dst") if problem.is_forward else ("diff_dst", "diff_src")
    axis, group = int(problem.number("axis", 1)), int(problem.number("group", 1))
    size = arrays[source].shape[axis]
    row = group if problem.is_forward else size // group
    order = np.arange(size).reshape(-1, row).T.ravel()
    return {target: arrays[source].take(order, axis)}
