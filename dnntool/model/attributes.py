"""Primitive attributes, from the quoted lists of 1.1 to today's `attr-NAME:value`."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from dnntool.model import dtypes
from dnntool.model.post_ops import PostOp, UnknownPostOp, parse_post_op
from dnntool.model.shape import Dims, format_dims, parse_dims

_ITEM = re.compile(r"(?:[^ ;']|'[^']*'|')+")
_LIST_PLUS = re.compile(r"\+(?=[a-z])")  # 1e+06 is one number
_RENAMED = {"fpmath-mode": "fpmath", "scratchpad-mode": "scratchpad", "acc": "acc-mode"}
# Known attributes with no field of their own, by whether oneDNN prints them before the scales.
_LEADING_OPTIONS = ("acc-mode", "rounding-mode", "deterministic")
_TRAILING_OPTIONS = ("precomputed-reductions", "dropout")
_BARE_OPTIONS = ("rnn_data_qparams", "lda", "ldb", "ldc")


@dataclass(frozen=True)
class Quantization:
    """Scales or zero points of one argument."""

    arg: str  # as logged: src0, src1, wei, dst, msrcN
    mask: int = 0  # bit i: the values vary along dimension i
    dtype: str = ""  # empty: f32 for scales, s32 for zero points
    groups: Dims = ()  # of the last two dimensions
    options: tuple[str, ...] = ()  # host_scalar, dynamic_mx, or the value that 2.x prints

    @classmethod
    def parse(cls, text: str) -> Quantization:
        arg, mask, *rest = text.split(":")
        if mask == "common":  # gemm_api prints its alpha in benchdnn's notation
            mask = "0"
        dtype = rest.pop(0) if rest and rest[0] in dtypes.BITS else ""
        grouped = dtype and rest and re.fullmatch(r"\d+(x\d+)+", rest[0])
        groups = parse_dims(rest.pop(0)) if grouped else ()
        return cls(arg, int(mask), dtype, groups, tuple(rest))

    def __str__(self) -> str:
        parts = [self.arg, str(self.mask), self.dtype, format_dims(self.groups)]
        return ":".join([*filter(None, parts), *self.options])


@dataclass(frozen=True)
class Attributes:
    scales: tuple[Quantization, ...] = ()
    zero_points: tuple[Quantization, ...] = ()
    post_ops: tuple[PostOp, ...] = ()
    fpmath: str = "strict"
    fpmath_on_integers: bool = False
    scratchpad: str = "library"
    output_scale: Quantization | None = None  # `oscale`, up to 2.7
    options: tuple[tuple[str, str], ...] = ()  # other known attributes, such as acc-mode
    unknown: tuple[str, ...] = ()  # as logged

    def __post_init__(self) -> None:
        for name in ("scales", "zero_points", "post_ops"):
            object.__setattr__(self, name, tuple(getattr(self, name)))

    @staticmethod
    def parse(text: str) -> Attributes:
        """Parse an attributes field. It never fails: what is not understood goes to `unknown`."""
        return _parse(text)

    def but(self, **changes: Any) -> Attributes:
        return replace(self, **changes)

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name)

    @property
    def not_understood(self) -> tuple[str, ...]:
        return self.unknown + tuple(str(p) for p in self.post_ops if isinstance(p, UnknownPostOp))

    def __str__(self) -> str:
        fpmath = self.fpmath + (":true" if self.fpmath_on_integers else "")
        oscale = self.output_scale
        items = [
            ("scratchpad", "" if self.scratchpad == "library" else self.scratchpad),
            ("fpmath", "" if fpmath == "strict" else fpmath),
            ("oscale", str(oscale).partition(":")[2] if oscale else ""),
            ("scales", "+".join(map(str, self.scales))),
            ("zero-points", "+".join(map(str, self.zero_points))),
            ("post-ops", "+".join(map(str, self.post_ops))),
        ]
        words = [f"attr-{name}:{value}" for name, value in items if value]
        at = sum(bool(value) for _, value in items[:2])
        words[at:at] = [_option(*item) for item in self.options if item[0] in _LEADING_OPTIONS]
        words += [_option(*item) for item in self.options if item[0] not in _LEADING_OPTIONS]
        return " ".join([*words, *self.unknown])


def _option(name: str, value: str) -> str:
    if name in _BARE_OPTIONS:
        return f"{name}:{value}" + (";" if name == "rnn_data_qparams" else "")
    return f"attr-{name}:{value}".rstrip(":")


def _entries(value: str, old_separator: str) -> list[str]:
    if value.startswith("'"):
        return [entry for entry in re.split(old_separator, value.strip("'")) if entry]
    return _LIST_PLUS.split(value)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Attributes:
    fields: dict[str, Any] = {}
    options, unknown = [], []
    for item in _ITEM.findall(text):
        logged, _, value = item.removeprefix("attr-").partition(":")
        name = logged if logged in _BARE_OPTIONS else logged.replace("_", "-")
        name = _RENAMED.get(name, name)
        try:
            if name in ("scales", "zero-points"):
                entries = _entries(value, r"(?<=[\d*])_")
                fields[name.replace("-", "_")] = tuple(map(Quantization.parse, entries))
            elif name == "post-ops" and value:
                fields["post_ops"] = tuple(map(parse_post_op, _entries(value, ";")))
            elif name == "oscale":
                fields["output_scale"] = Quantization.parse(f"dst:{value}")
            elif name == "fpmath" and re.fullmatch(r"\w+(:true)?", value):
                fields["fpmath"] = value.removesuffix(":true")
                fields["fpmath_on_integers"] = value.endswith(":true")
            elif name == "scratchpad" and value:
                fields["scratchpad"] = value
            elif name in _LEADING_OPTIONS + _TRAILING_OPTIONS + _BARE_OPTIONS:
                options.append((name, value))
            else:
                unknown.append(item)
        except ValueError:
            unknown.append(item)
    options.sort(key=lambda option: option[0] not in _LEADING_OPTIONS)
    return Attributes(**fields, options=tuple(options), unknown=tuple(unknown))
