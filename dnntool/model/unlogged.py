"""What a primitive needs and its verbose line leaves out: some parameters, and the forward pass.

A parameter goes into the auxiliary field only when it is not at its default.
"""

from contextlib import suppress

from dnntool.errors import NotationError
from dnntool.model import layout
from dnntool.model.attributes import Attributes
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem

EPSILON, LRN_ALPHA, LRN_K = 1e-5, 1e-4, 1.0


def unless_default(value: float, default: float) -> float | None:
    return None if value == default else float(value)


def epsilon(problem: Problem) -> float:
    return problem.number("eps", EPSILON)


def lrn_parameters(problem: Problem) -> tuple[int, float, float, float]:
    """Size, alpha, beta and k."""
    alpha, k = problem.number("lrn_alpha", LRN_ALPHA), problem.number("lrn_k", LRN_K)
    return problem.shape.sizes.get("ls", 5), alpha, problem.shape.beta, k


def sum_scales(problem: Problem) -> list[float]:
    count = sum(name.startswith("src") for name in problem.arguments)
    text = dict(problem.aux).get("scales")
    with suppress(ValueError):
        scales = [1.0] * count if text is None else [float(part) for part in text.split(":")]
        if len(scales) == count:
            return scales
    raise NotationError(f"scales:{text} must be {count} numbers")


def needs_workspace(problem: Problem) -> bool:
    """Whether a training pass may hand data of its own to the backward pass."""
    if problem.prop == "forward_inference":
        return False
    if problem.kind == "batch_normalization":
        return "R" in problem.flags or "A" in problem.flags
    return problem.kind == "lrn" or problem.alg == "pooling_max"


def forward_of(problem: Problem) -> Problem:
    """The training pass whose gradient a backward problem computes."""
    if problem.is_forward:
        return problem
    names = {name for name, _ in problem.descs}
    descs = []
    for name, desc in problem.descs:
        forward = "data" if name == "diff" else name.removeprefix("diff_")
        if name != "ws" and (forward == name or forward not in names):
            descs.append((forward, desc))
    attrs = Attributes(fpmath=problem.attrs.fpmath, scratchpad=problem.attrs.scratchpad)
    twin = problem.but(prop="forward_training", descs=tuple(descs), attrs=attrs)
    src, dst = twin["src"], twin["dst"]
    if src.is_any and "weights" not in twin.arguments:  # only a weighted kind may leave src open
        tag = dst.tag if dst.has_layout else layout.plain(len(src.dims))
        twin = twin.with_descs(src=MemoryDesc(src.dims, src.dtype, tag))
    return twin
