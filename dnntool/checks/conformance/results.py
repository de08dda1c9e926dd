"""Checking what every implementation of a problem computes."""

from __future__ import annotations

import numpy as np

from dnntool.errors import DnntoolError
from dnntool.execute import journal
from dnntool.execute.verify.outputs import Expected, nonzero_padding
from dnntool.model import Problem
from dnntool.runtime import Engine, Implementation
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.trial import Trial

_STALE = 7  # what outputs hold beforehand: every type has it, and no kernel may count on zeros


class Nonconforming(DnntoolError):
    """The engine breaks the runtime's contract."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise Nonconforming(message)


def expect_outputs(trial: Trial, problem: Problem, expected: Expected | None = None) -> None:
    """Raise Nonconforming unless the outputs of a finished trial match the reference."""
    expected, name = expected or Expected(problem, trial.inputs), trial.primitive.name
    error = expected.first_error(trial.outputs(), name)
    expect(not error, f"{name}: {error}")


def check_problem(engine: Engine, problem: Problem) -> list[str]:
    """Test each implementation that takes a problem and return their names.

    Raises Unimplemented if there is none.
    """
    offers = list(engine.offers(problem)) or [engine.dispatch(problem)]
    inputs = make_inputs(problem)
    expected = Expected(problem, inputs)
    for offer in offers:
        journal.tell(journal.Phase(offer.name))
        _expect_layouts(offer, problem)
        trial = Trial(engine, offer, inputs)
        roles = {name: argument.role for name, argument in trial.problem.arguments.items()}
        before = {name: trial.memory[name].raw.copy() for name in roles if roles[name] == "in"}
        for _ in range(2):  # the second run meets the scratchpad that the first left
            for name in (name for name in roles if roles[name] == "out"):
                trial.memory[name].write(_STALE)
            expect_outputs(trial.run(), problem, expected)
            for name, raw in before.items():
                expect(np.array_equal(trial.memory[name].raw, raw), f"{offer.name} changed {name}")
        for name in roles.keys() - before.keys():
            mask = nonzero_padding(trial.memory[name].read(padded=True), trial.problem[name])
            expect(not mask.any(), f"{offer.name}: the padding of {name} is not zero")
    return [offer.name for offer in offers]


def _expect_layouts(offer: Implementation, problem: Problem) -> None:
    for name, argument in problem.arguments.items():
        asked, chosen = argument.desc, offer.problem[name]
        expect(not chosen.is_any, f"{offer.name} left the layout of {name} open")
        kept = (asked.dims, asked.dtype) == (chosen.dims, chosen.dtype)
        expect(
            kept and (asked.is_any or chosen.same_layout(asked)),
            f"{offer.name} changed {name} from {asked} to {chosen}",
        )
