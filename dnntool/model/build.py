"""Functions that build problems from descriptors and Python values, as oneDNN logs them.

Descriptors are those of the forward pass in every direction; a gradient is described like the
tensor that it belongs to. A destination that is left out has the source's type and layout `any`.
"""

# ruff: noqa: F401

from dnntool.model import kinds, layout
from dnntool.model.attributes import Attributes
from dnntool.model.kinds.binary import binary
from dnntool.model.kinds.concat import concat
from dnntool.model.kinds.convolution import convolution, deconvolution
from dnntool.model.kinds.eltwise import eltwise
from dnntool.model.kinds.inner_product import inner_product
from dnntool.model.kinds.lrn import lrn, lrn_parameters
from dnntool.model.kinds.matmul import matmul
from dnntool.model.kinds.normalization import (
    batch_normalization,
    epsilon,
    group_normalization,
    layer_normalization,
)
from dnntool.model.kinds.pooling import pooling
from dnntool.model.kinds.prelu import prelu
from dnntool.model.kinds.reduction import reduction
from dnntool.model.kinds.reorder import reorder
from dnntool.model.kinds.resampling import resampling
from dnntool.model.kinds.rnn import rnn
from dnntool.model.kinds.shuffle import shuffle
from dnntool.model.kinds.softmax import softmax
from dnntool.model.kinds.sum import sum, sum_scales
from dnntool.model.memory import MemoryDesc
from dnntool.model.problem import Problem


def needs_workspace(problem: Problem) -> bool:
    """Return whether a training pass may hand data of its own to the backward pass."""
    return problem.prop != "forward_inference" and kinds.of(problem.kind).needs_workspace(problem)


def forward_of(problem: Problem) -> Problem:
    """Return the training pass whose gradient a backward problem computes."""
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
    if problem.kind == "rnn":  # its two passes take their weights in different layouts
        names = {"weights_layer", "weights_iter", "weights_projection"} & twin.arguments.keys()
        return twin.with_descs(**dict.fromkeys(names, "any"))
    src, dst = twin["src"], twin["dst"]
    if src.is_any and "weights" not in twin.arguments:  # only a weighted kind may leave src open
        tag = dst.tag if dst.has_layout else layout.plain(len(src.dims))
        twin = twin.with_descs(src=MemoryDesc(src.dims, src.dtype, tag))
    return twin
