"""How much a chain of post-ops can magnify the rounding errors of what comes before it.

A comparison turns the last bit into 0 or 1, and a logarithm near zero turns it into anything. The
reference shows by how much, when each intermediate result is nudged by its own tolerance.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnntool.execute.verify.compare import allowance
from dnntool.execute.verify.tolerance import tolerance_for
from dnntool.model import Problem, post_ops
from dnntool.runtime.arrays import Array
from dnntool.runtime.reference import reference


def post_op_slack(problem: Problem, inputs: Mapping[str, Array], expected: Array) -> Array:
    """Return the extra error allowed at each point of `dst`. Costs three references a post-op."""
    slack = np.zeros(expected.shape)
    with np.errstate(all="ignore"):
        for position in range(len(problem.attrs.post_ops)):
            head = _up_to(problem, position)
            values = reference(head, inputs)["dst"]
            error = allowance(values, tolerance_for(head)).astype(np.float32)
            for nudge in error, -error:
                moved = reference(*_nudged(problem, inputs, position, nudge))["dst"]
                is_same = (moved == expected) | (np.isnan(moved) & np.isnan(expected))
                slack += np.where(is_same, 0, np.nan_to_num(abs(moved - expected), nan=np.inf))
            slack[~np.isfinite(values)] = np.inf  # oneDNN leaves open what becomes of these
    return slack


def _up_to(problem: Problem, position: int) -> Problem:
    attrs = problem.attrs
    head = attrs.but(
        post_ops=attrs.post_ops[:position],
        scales=[entry for entry in attrs.scales if entry.arg != "dst"],
        zero_points=[entry for entry in attrs.zero_points if entry.arg != "dst"],
    )
    return problem.but(attrs=head)


def _nudged(
    problem: Problem, inputs: Mapping[str, Array], position: int, nudge: Array
) -> tuple[Problem, dict[str, Array]]:
    """Return the problem and its inputs with an addition of `nudge` put into the chain."""
    chain = list(problem.attrs.post_ops)
    later = range(position, len(chain))
    renamed = {f"post_op{index}": f"post_op{index + 1}" for index in later}
    operands = {renamed.get(name, name): values for name, values in inputs.items()}
    chain.insert(position, post_ops.Binary("binary_add", "f32", (1 << nudge.ndim) - 1))
    longer = problem.but(attrs=problem.attrs.but(post_ops=chain))
    return longer, operands | {f"post_op{position}": nudge}
