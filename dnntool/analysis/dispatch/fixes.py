"""What a library answered when it was asked about a logged problem. `lab.probe` asks it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from dnntool.analysis.dispatch.advice import Advice
from dnntool.model import Problem

Effect = Literal["same", "rounding", "maths"]
Status = Literal["fixed", "no-fix", "unfinished", "fast", "not-reproduced", "failed"]

EFFECTS: dict[Effect, str] = {  # the mildest first
    "same": "keeps the result",
    "rounding": "changes the rounding",
    "maths": "changes the maths",
}


@dataclass(frozen=True)
class Fix:
    """A change after which the library chose a better kernel. Nothing was timed."""

    change: str
    impl: str
    effect: Effect
    is_fast: bool  # False if `impl` is only a better fallback, such as gemm for reference code
    problem: Problem  # with the change made
    lib: str  # the file of the build that chose `impl`
    isa: str
    needs: Literal["", "isa", "build"] = ""  # what has to change outside the program

    @property
    def kernel(self) -> str:
        return self.impl if self.is_fast else f"{self.impl}, a better fallback"

    def __str__(self) -> str:
        return f"{self.change} ({EFFECTS[self.effect]}) → {self.kernel}"

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"problem": str(self.problem)}


@dataclass(frozen=True)
class Candidate:
    """An implementation that turned the problem down when the library was asked again."""

    impl: str
    reason: str
    location: str
    is_routine: bool = False  # it is for another CPU, direction or algorithm


@dataclass(frozen=True)
class Probe:
    """The experiments on one decision. It has fixes only if the logged pick was reproduced."""

    status: Status
    note: str = ""  # why there is no fix, as a sentence
    library: str = ""  # the build, ISA and threads that were asked
    questions: int = 0
    candidates: tuple[Candidate, ...] = ()  # only for a log with no dispatch lines
    fixes: tuple[Fix, ...] = ()  # best first

    def to_json(self) -> dict[str, Any]:
        facts = {name: getattr(self, name) for name in ("status", "note", "library", "questions")}
        return facts | {"candidates": [dict(vars(each)) for each in self.candidates]}


def proven_advice(fixes: tuple[Fix, ...]) -> Advice:
    """Words the best fix as advice, and the others as its alternatives."""
    best, *others = fixes
    change = f"{best.change[0].upper()}{best.change[1:]} ({EFFECTS[best.effect]})."
    cause = f"oneDNN then picks {best.kernel}; that is not yet a measured gain"
    return Advice(change, cause, "proven", tuple(f"Or {fix}" for fix in others))
