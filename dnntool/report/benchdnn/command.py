"""One signature as one benchdnn command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.errors import NotationError
from dnntool.model import Problem, kinds
from dnntool.model.kinds.base.benchdnn import Command, NoReproducer
from dnntool.report.benchdnn.attributes import add_attributes
from dnntool.report.benchdnn.left_out import left_out
from dnntool.trace.trace import problem_of

_NEEDS_NO_QUOTES = re.compile(r"[\w=:+.-]+", re.ASCII)


@dataclass(frozen=True)
class Reproducer:
    options: tuple[str, ...]  # the driver comes first
    descriptor: str
    notes: tuple[str, ...]  # where the command departs from the log

    @property
    def command(self) -> str:
        """The command line. It holds no character that a shell would act on."""
        return " ".join(["benchdnn", *self.options, self.descriptor])


def reproducer(signature: Mapping[str, Any]) -> Reproducer:
    """Return the command for a row of `Trace.signatures`. Raises NoReproducer if there is none."""
    if signature["component"] == "graph":
        raise NoReproducer("a graph partition needs its graph file, which the log does not have")
    logged = problem_of(dict(signature))
    kind = kinds.of(kinds.of(logged.kind).runs_as or logged.kind)
    if not kind.driver:
        raise NoReproducer(f"benchdnn 3.12 has no driver for {logged.kind[:40]}")
    try:
        command = _started(logged)
        command.words += [f"--{kind.driver}", "--allow-enum-tags-only=0"]
        if signature["engine"] in ("cpu2gpu", "gpu2cpu"):
            command.add("engine", "gpu")
            command.add("cross-engine", signature["engine"])
        elif signature["engine"] != "cpu":
            command.add("engine", signature["engine"])
        descriptor = kind.benchdnn(command)
        add_attributes(command, command.problem.attrs)
        command.notes += left_out(command)
    except (NotRunnable, NotationError) as error:
        raise NoReproducer(str(error)) from error
    if not all(map(_NEEDS_NO_QUOTES.fullmatch, [*command.words, descriptor])):
        raise NoReproducer("the line holds characters that oneDNN does not print")
    return Reproducer(tuple(command.words), descriptor, tuple(dict.fromkeys(command.notes)))


def _started(logged: Problem) -> Command:
    if not kinds.of(logged.kind).is_runnable:
        left_out = logged.attrs.not_understood
        return Command(logged, [f"{item[:80]} is left out" for item in left_out])
    problem, notes = modernize(logged)
    if logged.kind == "gemm_api":
        notes += ("a call of the GEMM functions, which benchdnn runs as a matmul",)
        for name, key in ("src", "lda"), ("weights", "ldb"), ("dst", "ldc"):
            desc, leading = problem[name], logged.attrs.option(key) or ""
            if leading.isdecimal() and len(leading) < 19:
                strides = (int(leading), 1) if desc.tag == "ab" else (1, int(leading))
                problem = problem.with_descs(**{name: desc.but(strides=strides)})
    return Command(problem, list(notes))
