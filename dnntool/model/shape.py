"""The problem field of a verbose line: `2x3:3x4` or `mb1_ic8oc8_ih9oh9kh3...`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dnntool.errors import NotationError

Dims = tuple[int, ...]

RUNTIME_DIM = -1  # printed as `*`
MAX_RANK = 12  # DNNL_MAX_NDIMS

_SIZE = r"(?:\d{1,18}|\*)"
_DIMS = re.compile(rf"{_SIZE}(?:x{_SIZE}){{0,{MAX_RANK - 1}}}", re.ASCII)
_PAIR = re.compile(r"_?([a-z]+)(-?\d{1,18}(?:\.\d+)?(?:e[-+]\d\d)?|\*)", re.ASCII)


def parse_dims(text: str) -> Dims:
    if not _DIMS.fullmatch(text):
        raise NotationError(
            f"{text[:80]!r} is not a list of dimensions such as 2x3x4 "
            f"(at most {MAX_RANK}, of at most 18 digits each)"
        )
    return tuple(RUNTIME_DIM if size == "*" else int(size) for size in text.split("x"))


def format_dims(dims: Iterable[int]) -> str:
    return "x".join("*" if size == RUNTIME_DIM else str(size) for size in dims)


def times(dims: Iterable[int]) -> str:
    return format_dims(dims).replace("x", "×")


class Axis(NamedTuple):
    """One spatial axis of a sliding window. Dilation 0 is dense; padding is the leading one."""

    input: int
    output: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 0
    padding: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * (self.dilation + 1) + 1

    @property
    def trailing_padding(self) -> int:
        """The end padding that the output size implies. Negative if the last inputs are unread."""
        return (self.output - 1) * self.stride + self.extent - self.input - self.padding

    def transposed(self) -> Axis:
        """Swap input and output, which turns a deconvolution's axis into its convolution's."""
        return self._replace(input=self.output, output=self.input)


@dataclass(frozen=True)
class Shape:
    """A problem's sizes. Text that fits neither notation is kept, with no `tensors` or `sizes`."""

    text: str

    @classmethod
    def of_tensors(cls, *tensors: Iterable[int]) -> Shape:
        return cls(":".join(map(format_dims, tensors)))

    @classmethod
    def of_data(cls, dims: Sequence[int], prefix: str = "", suffix: str = "") -> Shape:
        """Write dimensions as `mb2ic16ih5iw5`, as normalizations and inner products do."""
        if len(dims) == 1:
            return cls(f"{prefix}x{dims[0]}{suffix}")
        if len(dims) > 5:
            return cls(f"{prefix}{format_dims(dims)}{suffix}")
        names = ["mb", "ic", *("id", "ih", "iw")[5 - len(dims) :]]
        return cls(prefix + "".join(f"{n}{d}" for n, d in zip(names, dims, strict=True)) + suffix)

    @classmethod
    def of_windows(cls, head: str, axes: Sequence[Axis], keys: str = "ioksdp") -> Shape:
        """Write `head`, then the sizes in `keys` for each axis. Resampling prints only `io`."""
        groups = (
            "".join(f"{key}{name}{size}" for key, size in zip(keys, axis, strict=False))
            for name, axis in zip("dhw"[3 - len(axes) :], axes, strict=True)
        )
        return cls("_".join([head, *groups]))

    def __str__(self) -> str:
        return self.text

    @cached_property
    def tensors(self) -> tuple[Dims, ...]:
        parts = re.split("[: ]", self.text.strip())
        return tuple(map(parse_dims, parts)) if all(map(_DIMS.fullmatch, parts)) else ()

    @cached_property
    def _pairs(self) -> dict[str, str]:
        return {} if _PAIR.sub("", self.text) else dict(_PAIR.findall(self.text))

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The whole-number keys, such as `mb` and `kh`."""
        return {
            key: RUNTIME_DIM if value == "*" else int(value)
            for key, value in self._pairs.items()
            if key != "beta" and "." not in value and "e" not in value
        }

    @property
    def beta(self) -> float:
        """The exponent of a local response normalization."""
        return float(self._pairs.get("beta", "0.75").replace("*", "nan"))

    def __getitem__(self, key: str) -> int:
        if key not in self.sizes:
            raise NotationError(f"problem {self.text[:200]!r} has no {key!r}")
        return self.sizes[key]

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        """The depth, height and width axes, as far as the text has them."""
        get = self.sizes.get
        return tuple(
            Axis(
                self[f"i{name}"],
                get(f"o{name}", self[f"i{name}"]),
                get(f"k{name}", 1),
                get(f"s{name}", 1),
                get(f"d{name}", 0),
                get(f"p{name}", 0),
            )
            for name in "dhw"
            if f"i{name}" in self.sizes
        )

    @property
    def data(self) -> Dims:
        """The dimensions of the (first) source, in either notation."""
        if self.tensors:
            return self.tensors[0]
        if "x" in self.sizes:
            return (self["x"],)
        return (self["mb"], self["ic"], *(axis.input for axis in self.axes))
