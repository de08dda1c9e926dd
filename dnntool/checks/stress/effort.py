"""Shares out the time of a run, so that large problems get fewer families and ways of calling.

Costs are estimated from sizes and not measured, so that a run is the same on a busy machine.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass

from dnntool.checks.stress.families import FAMILIES
from dnntool.model import Problem

_RUN_S = 4.0  # shared by all problems of a run
_LEAST_S, _MOST_S = 0.03, 4.0  # for one problem
_S_PER_ELEMENT_COMPARED, _S_PER_ELEMENT_FILLED = 6e-8, 4e-9
_FLOPS, _FLOPS_OF_REFERENCE_KERNEL = 2e10, 3e8
_CALLS = 20  # what the ways of calling add up to


def share_of_run(problems: int) -> float:
    """Return the seconds that each problem of a run may spend on harder inputs and calls."""
    return min(max(_RUN_S / max(problems, 1), _LEAST_S), _MOST_S)


@dataclass(frozen=True)
class Effort:
    families: tuple[str, ...]  # in the order to try them
    most_families: int  # of those that apply
    affords_all_calls: bool

    @classmethod
    def of(cls, problem: Problem, is_slow: bool, seconds: float) -> Effort:
        elements = sum(argument.desc.elements for argument in problem.arguments.values())
        flops = problem.flops or 0
        call = elements * _S_PER_ELEMENT_FILLED
        call += flops / (_FLOPS_OF_REFERENCE_KERNEL if is_slow else _FLOPS)
        family = call + elements * _S_PER_ELEMENT_COMPARED + 2 * flops / _FLOPS
        names, most = tuple(FAMILIES), max(int(seconds / max(family, 1e-9)), 1)
        if most < len(names):  # each problem starts elsewhere, so that a log's kernels meet all
            first = zlib.crc32(str(problem).encode()) % len(names)
            names = names[first:] + names[:first]
        return cls(names, most, _CALLS * call <= seconds)
