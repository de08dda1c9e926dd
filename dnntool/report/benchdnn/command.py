"""One signature as one benchdnn command."""

from collections.abc import Mapping
from typing import Any

from dnntool.analysis.modernize import NotRunnable, modernize
from dnntool.errors import NotationError
from dnntool.model import Problem, kinds
from dnntool.model.benchdnn import Reproducer, finish
from dnntool.model.kinds.base.benchdnn import Command, NoReproducer
from dnntool.trace.trace import problem_of


def reproducer(signature: Mapping[str, Any]) -> Reproducer:
    """Return the command for a row of `Trace.signatures`. Raises NoReproducer if there is none."""
    if signature["component"] == "graph":
        raise NoReproducer("a graph partition needs its graph file, which the log does not have")
    logged = problem_of(dict(signature))
    try:
        return finish(_started(logged), signature["engine"])
    except (NotRunnable, NotationError) as error:
        raise NoReproducer(str(error)) from error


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
