"""One problem as one benchdnn command."""

import re
from dataclasses import dataclass

from dnntool.errors import NotationError
from dnntool.model import kinds
from dnntool.model.benchdnn.attributes import ATTRIBUTES
from dnntool.model.benchdnn.left_out import left_out
from dnntool.model.kinds.base.benchdnn import Command, NoReproducer
from dnntool.model.problem import Problem

_NEEDS_NO_QUOTES = re.compile(r"[\w=:+.-]+", re.ASCII)
_ANY_TAG = "--allow-enum-tags-only=0"


@dataclass(frozen=True)
class Reproducer:
    options: tuple[str, ...]  # the driver comes first
    descriptor: str
    notes: tuple[str, ...]  # where the command departs from the problem

    @property
    def command(self) -> str:
        """The command line. It holds no character that a shell would act on."""
        return " ".join(["benchdnn", *self.options, self.descriptor])


def finish(command: Command, engine: str = "cpu") -> Reproducer:
    """Write the driver, its options and the descriptor. Raises NoReproducer if there are none."""
    kind = kinds.of(command.problem.kind)
    if not kind.driver:
        raise NoReproducer(f"benchdnn has no driver for {command.problem.kind[:40]}")
    command.words += [f"--{kind.driver}", _ANY_TAG]
    if engine in ("cpu2gpu", "gpu2cpu"):
        command.add("engine", "gpu")
        command.add("cross-engine", engine)
    elif engine != "cpu":
        command.add("engine", engine)
    try:
        for option in (*kind.benchdnn_options, *ATTRIBUTES):
            option.write(command)
        descriptor = kind.benchdnn_sizes.write(command)
        command.notes += left_out(command, descriptor)
    except NotationError as error:
        raise NoReproducer(str(error)) from error
    if not all(map(_NEEDS_NO_QUOTES.fullmatch, [*command.words, descriptor])):
        raise NoReproducer("the line holds characters that oneDNN does not print")
    return Reproducer(tuple(command.words), descriptor, tuple(dict.fromkeys(command.notes)))


def command_line(problem: Problem) -> Reproducer:
    """Return the command for a problem of oneDNN 3.x. Raises NoReproducer if there is none."""
    return finish(Command(problem, []))
