"""One benchdnn descriptor, with one value for each option, as a problem."""

import re
from collections.abc import Mapping

from dnntool.errors import NotationError
from dnntool.model import kinds
from dnntool.model.attributes import Attributes
from dnntool.model.benchdnn.attributes import ATTRIBUTES
from dnntool.model.kinds.base.benchdnn import Draft, NotRead
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem

DRIVERS = {kind.driver: kind for kind in kinds.KINDS.values() if kind.driver and not kind.runs_as}
_OVERRIDES = {"mb"}  # of the descriptor, which reads them itself


def is_command(text: str) -> bool:
    """Return whether `text` is a benchdnn command line, rather than a problem as logs print it."""
    return bool(re.match(r"\s*((\S*/)?benchdnn(\.exe)?\s|--[a-z]|-v[0-9])", text))


def read_problem(driver: str, options: Mapping[str, str], descriptor: str) -> Problem:
    """Return the problem that benchdnn would create. Raises NotRead, which names the cause.

    `options` maps names without dashes to values, and `descriptor` has no name at its end.
    """
    if driver not in DRIVERS or not DRIVERS[driver].is_runnable:
        raise NotRead(f"the {driver} driver is not supported")
    kind, where = DRIVERS[driver], ""
    table = (*kind.benchdnn_options, *(each for each in ATTRIBUTES if options.get(each.name)))
    given = {name for name, value in options.items() if value}
    if unknown := given - {option.name for option in table} - _OVERRIDES:
        raise NotRead(f"--{min(unknown)[:40]} is not supported")
    draft = Draft(kind.name, options)
    try:
        kind.benchdnn_sizes.read(descriptor, draft)
        for option in table:
            text = options.get(option.name) or option.default
            where = f"--{option.name}={text[:80]}: "
            option.read(text, draft)
        where = ""
        aux = tuple(sorted(draft.aux.items(), key=lambda item: item[0] != "alg"))
        descs = tuple(kind.benchdnn_descs(draft))
        problem = Problem(kind.name, draft.prop, descs, draft.shape, Attributes(**draft.attrs), aux)
        return _with_strides(problem, draft)
    except NotationError as error:
        raise NotRead(f"{where}{error}") from None


def _with_strides(problem: Problem, draft: Draft) -> Problem:
    strided, arguments = {}, problem.arguments
    for role, strides in draft.strides.items():
        name = "src" if role == "data" else role
        name = name if name in arguments else f"diff_{name}"
        desc = problem[name]
        if len(strides) != len(desc.dims) or min(strides) < 0:
            raise NotRead(f"--strides needs {len(desc.dims)} numbers for {name}")
        new = MemoryDesc.strided(desc.dims, desc.dtype, strides)
        strided[name] = new.but(flags=desc.flags, extras=desc.extras)
    return problem.with_descs(**strided) if strided else problem
