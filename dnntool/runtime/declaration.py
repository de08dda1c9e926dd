"""Misspellings in a kernel's class, which would otherwise only keep it from ever being chosen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from dnntool.model import dtypes
from dnntool.model.arguments import KNOWN_KINDS
from dnntool.runtime.errors import InvalidArguments

if TYPE_CHECKING:
    from dnntool.runtime.implementation import Implementation

FORWARD = ("forward_training", "forward_inference", "undef")
BACKWARD = ("backward", "backward_data", "backward_weights")

_ATTRIBUTES = (
    *("scales", "zero_points", "post_ops", "output_scale"),
    *("rounding-mode", "precomputed-reductions", "dropout"),
)
_ARGUMENT = re.compile(
    r"(diff_|scales_|zero_points_)?(src\d*|weights|bias|dst|mean|variance|scale|shift)|post_op\d+"
)


def check_class(cls: type[Implementation]) -> None:
    def check(field: str, values: str | Iterable[object], known: Collection[str]) -> None:
        for value in [values] if isinstance(values, str) else values:
            if value not in known:
                raise InvalidArguments(
                    f"{cls.__name__}.{field} has {value!r}; choose from {', '.join(known)}"
                )

    check("kind", cls.kind, sorted(KNOWN_KINDS))
    check("props", cls.props, FORWARD + BACKWARD)
    check("dtypes", cls.dtypes or (), dtypes.BITS)
    check("attributes", cls.attributes, _ATTRIBUTES)
    for field in "props", "dtypes", "attributes":
        if isinstance(getattr(cls, field), str):  # `in` would then find `f16` in `bf16`
            raise InvalidArguments(f"{cls.__name__}.{field} must be a list, not a string")


def check_argument_name(name: str) -> None:
    """A problem may lack a bias, but none has a `scr`."""
    if not _ARGUMENT.fullmatch(name):
        raise InvalidArguments(
            f"no primitive has an argument {name!r}; names are such as src, weights and diff_dst"
        )
