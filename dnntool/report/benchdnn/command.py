"""One signature as one benchdnn command."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.errors import NotationError
from dnntool.model import Problem
from dnntool.model.arguments import KNOWN_KINDS
from dnntool.report.benchdnn.attributes import add_attributes
from dnntool.report.benchdnn.case import Case, NoReproducer
from dnntool.report.benchdnn.drivers import DRIVERS
from dnntool.report.benchdnn.rnn import rnn
from dnntool.trace.trace import problem_of

_DRIVERS = {**DRIVERS, "rnn": ("rnn", rnn)}
_NEEDS_NO_QUOTES = re.compile(r"[\w=:+.-]+", re.ASCII)
_TAKEN_AS_LOGGED = ("rnn", "brgemm", "zero_pad")


@dataclass(frozen=True)
class Reproducer:
    options: tuple[str, ...]  # the driver comes first
    descriptor: str
    notes: tuple[str, ...]  # where the command departs from the log

    @property
    def command(self) -> str:
        """Holds no character that a shell would act on."""
        return " ".join(["benchdnn", *self.options, self.descriptor])


def reproducer(signature: Mapping[str, Any]) -> Reproducer:
    """From a row of `Trace.signatures`. Raises NoReproducer."""
    if signature["component"] == "graph":
        raise NoReproducer("a graph partition needs its graph file, which the log does not have")
    logged = problem_of(dict(signature))
    if logged.kind not in KNOWN_KINDS or logged.kind in ("sdpa", "gated_mlp", "transform"):
        raise NoReproducer(f"benchdnn 3.12 has no driver for {logged.kind[:40]}")
    try:
        case = _case(logged)
        driver, describe = _DRIVERS[case.problem.kind]
        case.words += [f"--{driver}", "--allow-enum-tags-only=0"]
        if signature["engine"] in ("cpu2gpu", "gpu2cpu"):
            case.add("engine", "gpu")
            case.add("cross-engine", signature["engine"])
        elif signature["engine"] != "cpu":
            case.add("engine", signature["engine"])
        descriptor = describe(case)
    except (NotRunnable, NotationError) as error:
        raise NoReproducer(str(error)) from error
    add_attributes(case, case.problem.attrs)
    if not all(map(_NEEDS_NO_QUOTES.fullmatch, [*case.words, descriptor])):
        raise NoReproducer("the line holds characters that oneDNN does not print")
    return Reproducer(tuple(case.words), descriptor, tuple(dict.fromkeys(case.notes)))


def _case(logged: Problem) -> Case:
    if logged.kind in _TAKEN_AS_LOGGED:
        return Case(logged, [f"{item[:80]} is left out" for item in logged.attrs.not_understood])
    problem, notes = modernize(logged)
    if logged.kind == "gemm_api":
        notes += ("a call of the GEMM functions, which benchdnn runs as a matmul",)
        for name, key in ("src", "lda"), ("weights", "ldb"), ("dst", "ldc"):
            desc, leading = problem[name], logged.attrs.option(key) or ""
            if leading.isdecimal() and len(leading) < 19:
                strides = (int(leading), 1) if desc.tag == "ab" else (1, int(leading))
                problem = problem.with_descs(**{name: desc.but(strides=strides)})
    return Case(problem, list(notes))
