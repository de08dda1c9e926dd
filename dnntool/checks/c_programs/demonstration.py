"""What a C program has to do to show a fault. An engine's `c_program` method writes it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from dnntool.model import Problem, kinds
from dnntool.runtime.arrays import Array

Method = Literal["memory", "padding", "values", "stable", "stack", "float_state", "growth"]
# The end of a buffer touches the guard as nearly as its alignment allows, or exactly.
Placement = Literal["AT_END", "AT_VERY_END", "AT_START", "UNALIGNED"]


@dataclass(frozen=True)
class Pass:
    request: Problem  # as the library is asked for it, with `any` and runtime dimensions
    sized: Problem  # with the sizes of the call
    impl: str  # empty for the library's first choice

    @property
    def workspace_role(self) -> str:
        """How a backward pass uses the workspace."""
        return "inout" if kinds.of(self.request.kind).spoils_workspace else "in"


@dataclass(frozen=True)
class Demonstration:
    name: str  # of the files, without a suffix
    description: tuple[str, ...]  # lines for the opening comment
    method: Method
    main: Pass
    forward: Pass | None  # the hint of a backward pass, which also makes its workspace
    environment: Mapping[str, str]
    inputs: Mapping[str, Array] | None = None  # None if the values do not matter
    output: str = ""  # the one that is wrong
    expected: Array | None = None
    allowed: Array | None = None  # the error at each point
    placement: Placement = "AT_END"
    in_place: tuple[str, str] | None = None  # the input and the output that share a buffer
    starts_on_zeros: bool = False  # a call on other data comes first
    callers: int = 1
    limit: int = 0  # seconds, calls or bytes, by the method
