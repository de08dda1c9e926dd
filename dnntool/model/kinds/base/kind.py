"""The base class of all kinds of primitive."""

from collections.abc import Iterator
from typing import Any, Protocol, cast

from dnntool.errors import NotationError
from dnntool.model import dtypes, layout
from dnntool.model.arguments import Argument
from dnntool.model.kinds.base.benchdnn import (
    Descs,
    Draft,
    options,
    sizes,
)
from dnntool.model.kinds.base.tensors import Tensors
from dnntool.model.problem import KIND_RULES, Problem
from dnntool.model.shape import times

Examples = Iterator[tuple[str, Problem]]
Values = Any  # a numpy array; the model does not import numpy

KINDS = cast("dict[str, Kind]", KIND_RULES)
_FLAGS = {
    "G": "given statistics",
    "C": "scale",
    "H": "shift",
    "R": "fused relu",
    "A": "fused add and relu",
    "M": "RMS",
}


class Draw(Protocol):
    """Draws seeded random arrays for the argument `name`. `runtime.inputs` implements it."""

    problem: Problem
    name: str
    dtype: str
    is_integer: bool
    positive: bool  # the function is defined only for positive values

    def whole(self, low: int, high: int) -> Values: ...
    def among(self, *values: float) -> Values: ...
    def chance(self, share: float) -> Values: ...
    def spread(self, limit: float = ..., whole: int = ..., bits: int = ...) -> Values: ...
    def away_from_zero(self) -> Values: ...
    def operand(self, alg: str) -> Values: ...
    def to_convert(self) -> Values: ...


class Kind:
    """All that the core knows about one kind. A subclass with a `name` registers itself.

    The defaults here are how a kind that nobody has defined is read.
    """

    name = ""  # as logged

    # What it computes.
    multiplies_weights = False  # it sums products of source and weights, in layouts of its choice
    is_compute_heavy = False  # its speed depends on arithmetic more than on memory
    is_convolution = False
    is_spatial = False  # its data are images, so channels-last is an option
    has_channels = True  # its second dimension is channels, so names such as nchw apply
    has_backward_pass = True
    has_weights_pass = False  # the gradient of its weights is a pass of its own
    only_moves_data = False
    has_fixed_layouts = False  # it is defined only in the layouts that its examples have
    spoils_workspace = False  # its backward pass writes to the workspace
    sized_by: tuple[str, ...] = ("src",)  # the arguments whose dimensions make up the shape

    # How oneDNN logs and implements it.
    prints_shape = True
    shape_has_fraction = False
    inner_kinds: tuple[str, ...] = ()  # kinds that it dispatches without a `+` in its kernel's name
    ref_is_fast = False  # its `ref` kernels are built from GEMM calls or reorders
    is_runnable = True  # a logged problem can be given to an engine
    runs_as = ""  # the kind that stands for it in oneDNN 3.x, if that is another
    default_alg = ""  # for versions that print no algorithm

    # How benchdnn spells it. Commands are written and read through these.
    driver = ""  # if it has one
    benchdnn_options: tuple[options.Option, ...] = ()
    benchdnn_sizes = sizes.Sizes()

    # How its inputs are made and its outputs are judged.
    needs_own_inputs = False  # arbitrary values are ill-conditioned, also inside a graph
    has_small_results = False  # they are at most about 1
    relative_error = 5e-5  # of f32 arithmetic: sums in any order, polynomials for exp and erf
    sums_cancel = True  # False if a small result is as exact as a large one
    float_roundings = 1.0  # how often a result may be rounded to a floating-point destination
    rounds_partial_gradients = False  # backward, partial sums are kept in the destination's type
    runs_in_place = False  # its first source may also be its destination

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            KINDS[cls.name] = cls()

    def add_tensors(self, args: Tensors) -> None:
        """Add what a problem reads and writes, except a workspace, whose form is private."""
        raise NotationError(
            f"the tensors of {args.problem.kind[:40]!r} primitives are not modelled"
        )

    def arguments(self, problem: Problem) -> dict[str, Argument]:
        args = Tensors(problem)
        self.add_tensors(args)
        return args.arguments()

    def needs_workspace(self, problem: Problem) -> bool:
        """Return whether a training pass may hand data of its own to the backward pass."""
        return False

    def flops(self, problem: Problem) -> int | None:
        """Count operations as benchdnn does. Return None if it does not count them."""
        return None

    def nbytes(self, problem: Problem) -> int:
        """Count the bytes of each argument, read or written once."""
        bits = sum(
            (2 if arg.role == "inout" else 1) * arg.desc.elements * dtypes.bits(arg.desc.dtype)
            for arg in problem.arguments.values()
        )
        return (bits + 7) // 8

    def state_type(self, problem: Problem) -> str:
        """Return the type in which one step hands its results to the next, if there are steps."""
        return ""

    def terms(self, problem: Problem) -> int:
        """Return how many values or products are summed into one output."""
        return 1

    def modernized(self, problem: Problem, notes: list[str]) -> Problem:
        """Apply what only this kind needs to be as in oneDNN 3.x, and note what was assumed."""
        return problem

    def reach(self, problem: Problem) -> int:
        """Return n such that a correct kernel copes with inputs from 2**-n to 2**n.

        With 0, it is given only the inputs of `values`.
        """
        if self.state_type(problem):  # steps would magnify each other's errors
            return 0
        return 126 if self.only_moves_data else 12

    def infinities(self, problem: Problem) -> tuple[int, ...]:
        """Return the signs of the infinities in the first source that have a defined result."""
        return (-1, 1) if self.only_moves_data else ()

    def title(self, problem: Problem) -> str:
        """Name the operation in words, such as `binary add`."""
        return f"{problem.kind} {problem.short_alg}".replace("_", " ").rstrip()

    def phrases(self, problem: Problem) -> list[str]:
        """Describe the operation and its sizes, in phrases to be joined by commas."""
        tensors = " and ".join(map(times, problem.shape.tensors or [problem.shape.data]))
        axis = dict(problem.aux).get("axis")
        flags = problem.flags if "normalization" in problem.kind else ""
        return [
            f"{self.title(problem)} of {tensors}",
            f"along axis {axis}" if axis else "",
            *(_FLAGS.get(flag, flag) for flag in flags),
        ]

    def layout_name(self, problem: Problem, argument: str) -> str:
        """Return a name such as `nChw16c` or `OIhw16i16o` if it applies, else the tag."""
        desc = problem[argument]
        if not self.has_channels or len(desc.dims) < 2:
            return desc.tag or desc.format_kind
        weights = self.multiplies_weights and argument.endswith("weights")
        grouped = self.is_convolution and len(desc.dims) > len(problem.shape.axes) + 2
        return layout.familiar_name(desc.tag, weights=weights, grouped=grouped) or desc.format_kind

    def benchdnn_descs(self, draft: Draft) -> Descs:
        """Return the descriptors that benchdnn makes from its options, as a log names them."""
        return draft.data_descs()

    def values(self, draw: Draw) -> Values:
        """Return values for one input, on which any correct kernel agrees with the reference."""
        return draw.to_convert() if self.only_moves_data else draw.spread(4, whole=60)

    def examples(self) -> Examples:
        """Yield small named problems in every direction, with a tail in every block."""
        yield from ()
