"""What a recipe is, and what it may know about a model."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, Literal

MATMULS = r"^(aten::)?(addmm|mm|linear|matmul|bmm|baddbmm|addmv|mv)$"
CONVOLUTIONS = r"conv|pool|batch_norm"


@dataclass(frozen=True)
class Facts:
    """What was seen in a step of the original."""

    kind: Literal["inference", "generate", "training"] = "inference"
    shapes: str = ""  # of the input that is timed
    shape_share: float = 1.0  # of all the values that the script gave the model
    dtype: str = "float32"  # of most weights
    autocast: bool = False
    is_scripted: bool = False  # TorchScript, whose layers cannot be seen or changed
    keeps_gradients: bool = False  # inference with autograd on
    linear_layers: int = 0
    # The most rows that one is given. Weights packed for many rows also serve few, while those
    # packed for one row are reordered at every call with more.
    linear_rows: int = 1
    misaligned_weights: int = 0  # that start inside a cache line
    convolutions: int = 0  # two-dimensional ones
    is_single_call: bool = False  # one call of the model, with only tensors and constants
    branch: str = ""  # the first file and line that reads a value computed from the inputs
    keeps_values: bool = False  # a tensor computed from the inputs outlives the call
    call: str = ""  # the arguments of a single call, with shapes in place of tensors
    is_in_eval_mode: bool = False  # all its layers are
    returns_images: bool = False  # contiguous tensors of four dimensions
    optimizer: str = ""
    can_fuse_optimizer: bool = False
    threads: int = 1
    torch_version: str = ""
    step_ms: float = 0.0
    page_faults: float = 0.0  # the most that a step had in any process so far
    operators: Mapping[str, float] = field(default_factory=dict)  # each one's share of the step

    def share(self, pattern: str) -> float:
        """Returns the share of the step in matching operators, or 0.5 if none was recorded."""
        if not self.operators:
            return 0.5
        return sum(share for name, share in self.operators.items() if re.search(pattern, name))


class Stage(IntEnum):
    """Where a recipe's lines go among those of the recipes that it is combined with."""

    PROCESS = 0  # a setting of the whole process, which `result.model` leaves out
    TYPES = 1
    LAYOUT = 2
    LAYERS = 3
    WHOLE_MODEL = 4
    CALL = 5


class Recipe:
    """One way to speed a model up, as lines of plain PyTorch.

    `lines` become part of a function that has `model`, and either `args` and `kwargs` of one call
    or, in training, `optimizer`. They may change `model` in place or assign another to it.
    """

    name: ClassVar[str]
    stage: ClassVar[Stage] = Stage.LAYERS
    imports: ClassVar[tuple[str, ...]] = ()  # statements, besides `import torch`
    helpers: ClassVar[str] = ""  # definitions that go above the function
    is_lossy: ClassVar[bool] = False  # it can win only with a tolerance
    is_slow_to_build: ClassVar[bool] = False  # it is tried last, with all the time that is left
    is_for_one_shape: ClassVar[bool] = False  # other shapes run as they did before
    copies_weights: ClassVar[bool] = False  # so loading or training them afterwards must raise
    rests_on: ClassVar[str] = ""  # the deprecated or private API that it uses
    caveat: ClassVar[str] = ""
    # Recipes that take over the same part of the work are not combined.
    takes_over: ClassVar[frozenset[str]] = frozenset()

    def lines(self, facts: Facts) -> str:
        return ""

    def definitions(self, facts: Facts) -> str:
        """Returns the `helpers` that this model needs."""
        return self.helpers

    def environment(self, facts: Facts) -> dict[str, str]:
        """Returns the variables that must be set before Python starts."""
        return {}

    def obstacle(self, facts: Facts) -> str:
        """Returns why the recipe cannot work on this model, or nothing."""
        return ""

    def promise(self, facts: Facts) -> float:
        """Returns the share of the step that it might save. This orders the trials."""
        return 0.5

    def steadies(self, facts: Facts) -> bool:
        """Returns whether it belongs in a winner even with no gain, to keep a gain from varying."""
        return False


def wrap_forward(helper: str) -> str:
    """Returns the line that makes the model call `helper(forward, *args, **kwargs)`."""
    # With a closure in place of the partial, a deep copy of the model would run the original.
    wrapper = f"functools.partial({helper}, model.forward)"
    return f"model.forward = functools.wraps(model.forward)({wrapper})"


def needs_f32(facts: Facts) -> str:
    return "the model does not run in f32" if facts.dtype != "float32" or facts.autocast else ""


def needs_inference(facts: Facts) -> str:
    return "for inference only" if facts.kind == "training" else ""


def needs_linear_layers(facts: Facts) -> str:
    return "" if facts.linear_layers else "the step calls no linear layer"


def needs_single_call(facts: Facts) -> str:
    if facts.is_single_call:
        return ""
    return "needs a step that is one call of the model, from tensors to tensors"
