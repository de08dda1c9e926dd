"""Families of inputs, each of which brings out one sort of numerical fault.

A family changes the tame inputs of `make_inputs`. It knows no kind of primitive: it goes by the
names and types of the arguments, and by the kind's `reach`, `terms` and `infinities`.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from dnntool.execute.verify.compare import limits, steps_at
from dnntool.execute.verify.tolerance import arithmetic_for
from dnntool.model import MemoryDesc, Problem, dtypes, kinds, post_ops
from dnntool.runtime.arrays import Array, convert, float_info
from dnntool.runtime.inputs import follow_forward, input_descs, make_inputs, needs_positive

_REACH_WITH_POST_OPS = 12
_EXACT_IN_F32 = 2**24  # oneDNN computes on s32 values in f32
_SAFE_TERMS = 2**14  # products of two 9-bit values whose sum fits s32
_OFFSET = 4096.0


@dataclass(frozen=True)
class Input:
    """One argument of a problem, for a family to draw values for."""

    problem: Problem
    name: str
    desc: MemoryDesc
    tame: Array
    rng: np.random.Generator

    @cached_property
    def kind(self) -> kinds.Kind:
        return kinds.of(self.problem.kind)

    @cached_property
    def is_integer(self) -> bool:
        return dtypes.is_integer(self.desc.dtype)

    @cached_property
    def is_positive(self) -> bool:
        return needs_positive(self.problem) and not self.name.startswith("diff_")

    @cached_property
    def is_source(self) -> bool:
        """Whether it is the data that flows through, and no weight or parameter."""
        has_src = "src" in self.problem.arguments and not self.kind.multiplies_weights
        return self.name.startswith("src") or (self.name == "diff_dst" and not has_src)

    @cached_property
    def target(self) -> str:
        """The type of the main output."""
        return next(a.desc.dtype for a in self.problem.arguments.values() if a.is_written)

    @cached_property
    def reach(self) -> int:
        reach, attrs = self.kind.reach(self.problem), self.problem.attrs
        if attrs.post_ops:
            return min(reach, _REACH_WITH_POST_OPS)
        return min(reach, 100) if attrs.scales else reach

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and highest values to draw."""
        low, high = limits(self.desc.dtype)
        most = 2.0**self.reach
        if self.is_integer and not self.kind.only_moves_data:
            terms = max(self.kind.terms(self.problem), 1)
            most = max(min(most, _EXACT_IN_F32 // terms), 256)
            if self.kind.multiplies_weights and terms > _SAFE_TERMS:
                most = max(128 * _SAFE_TERMS // terms, 2)
        elif self.is_integer:
            most = math.inf
        return max(low, -most), min(high, most)

    @cached_property
    def full(self) -> Array:
        """Values of the tame size with every bit in use. Integers take their whole range."""
        if self.is_integer:
            return np.floor(self.uniform(self.limits[0], self.limits[1] + 1))
        return self.tame * self.uniform(0.75, 1.5)

    def uniform(self, low: float, high: float) -> Array:
        return np.asarray(self.rng.uniform(low, high, self.desc.dims))

    def chance(self, share: float) -> Array:
        return np.asarray(self.rng.random(self.desc.dims, np.float32) < share)

    def among(self, *values: float) -> Array:
        return np.array(values, np.float64)[self.rng.integers(0, len(values), self.desc.dims)]


def _large(x: Input) -> Array | None:
    return x.full * np.exp2(x.uniform(0, 7)) if x.is_source and not x.is_integer else None


def _small(x: Input) -> Array | None:
    if _is_parameter(x):  # a destination's scale is calibrated on the data
        return (
            _parameter(x) * 2.0**-11 if x.name == "scales_dst" and x.desc.dtype == "f32" else None
        )
    if x.is_integer or dtypes.bits(x.desc.dtype) <= 8 or not (x.is_source or x.name == "bias"):
        return None
    return x.full * 2.0**-11


def _range(x: Input) -> Array | None:
    if x.is_integer:
        is_wide = dtypes.bits(x.desc.dtype) > 8 and x.is_source
        return np.rint(x.full * np.exp2(-x.uniform(0, 30))) if is_wide else None
    if not (x.is_source or x.name in ("weights", "diff_dst")):
        return None
    least = max(-x.reach, math.log2(float_info(x.desc.dtype).smallest_subnormal))
    exponents = x.uniform(least, math.log2(x.limits[1]))
    if not dtypes.is_integer(x.target):  # half of them where the destination's range ends
        lowest = math.log2(float_info(x.target).smallest_subnormal) - 2
        near = x.uniform(max(least, lowest), math.log2(min(x.limits[1], 4 * limits(x.target)[1])))
        exponents = np.where(x.chance(0.5), near, exponents)
    return x.among(-1, 1) * np.exp2(exponents)


def _spikes(x: Input) -> Array | None:
    if not x.is_source:
        return None
    at, at_border = x.chance(0.01), x.chance(0.25)
    for axis, size in enumerate(at.shape):
        if size > 1:
            at.swapaxes(axis, 0)[-1:] |= at_border.swapaxes(axis, 0)[-1:]
    spikes = x.among(*x.limits) if x.is_integer else x.among(-1, 1, 1) * x.uniform(200, 400)
    greatest = x.limits if x.is_integer else (-500, 500)
    at.flat[-1], spikes.flat[-1] = True, greatest[x.problem.short_alg != "min"]
    return np.where(at, spikes, x.tame if x.is_integer else x.full)


def _offset(x: Input) -> Array | None:
    if not x.is_source:
        return None
    if x.is_integer:
        return x.limits[1] - np.floor(x.uniform(0, 6))
    mean = min(_OFFSET, x.limits[1] / 2)
    # The spread must survive in the type, and in a running sum.
    terms = max(x.kind.terms(x.problem), 1)
    ratio = min(_OFFSET, 0.25 / float(float_info(x.desc.dtype).eps), max(2**22 / terms, 4))
    return mean * (1 + x.uniform(-1, 1) / max(ratio, 2))


def _one_sided(x: Input) -> Array | None:
    if not (x.is_source or (x.is_integer and x.name == "weights")):
        return None
    end = x.limits[1 if x.problem.short_alg == "min" or x.is_positive else 0]
    if not x.is_integer:
        return end * x.uniform(0.5, 1)
    if x.kind.multiplies_weights:  # the largest sums
        end = end or x.limits[1]
    return end - math.copysign(1, end - 1) * x.among(0, 0, 0, 0, 1, 5)


def _constant(x: Input) -> Array | None:
    value = x.rng.uniform(0.6, 1) * min(x.limits[1], 1000)
    return np.full(x.desc.dims, value) if x.is_source else None


def _zeros(x: Input) -> Array | None:
    return np.zeros(x.desc.dims) if x.is_source and not needs_positive(x.problem) else None


def _sparse(x: Input) -> Array | None:
    """Draw values that invite a shortcut: zeros, and ones among the factors."""
    problem = x.problem
    if needs_positive(problem) or x.name == "scales_dst":
        return None
    at = x.chance(0.3)
    for axis, size in enumerate(at.shape):
        if size > 2:  # whole rows and channels, as after pruning
            at.swapaxes(axis, 0)[0 if x.is_source or x.name.startswith("scales_") else -1] = True
    if x.name.startswith("zero_points_"):  # those of the other arguments stay
        at.flat[0] = x.name == next(n for n in problem.arguments if n.startswith("zero_points_"))
    if x.name == "variance" and not problem.number("eps", 1):
        return None
    usual = _parameter(x) if _is_parameter(x) else x.full
    if x.name.startswith(("weights", "scale", "post_op")) and at.size > 2:
        at.flat[1], usual = False, np.where(x.chance(0.2), 1, usual)
        usual.flat[1] = 1
    return np.where(at, x.name.startswith("scales_"), usual)


def _uneven(x: Input) -> Array | None:
    """Draw weights and parameters whose channels differ widely in size."""
    if x.name.startswith("scales_") and x.desc.dtype == "f32":
        return _parameter(x) * np.exp2(x.uniform(-14, 2))
    if x.is_source or x.is_integer or _is_parameter(x) or x.name in ("diff_dst", "mean"):
        return None
    exponents = x.uniform(-x.reach, min(x.reach, math.log2(x.limits[1]) - 2))
    if x.name == "weights" and x.kind.multiplies_weights:  # or the largest would hide the rest
        axis = 0 if x.kind.has_channels else exponents.ndim - 1
        exponents = exponents[tuple(slice(None if a == axis else 1) for a in range(exponents.ndim))]
    return x.full * np.exp2(exponents)


def _ties(x: Input) -> Array | None:
    if not x.is_source:
        return x.tame
    if x.is_integer:
        return np.floor(x.uniform(-12, 13))
    values = np.floor(x.uniform(-16, 17)) / 2
    if not dtypes.is_integer(x.target) and dtypes.bits(x.target) < 32:
        stored = convert(x.full, x.target).astype(np.float64)
        if x.kind.terms(x.problem) <= 4:  # longer sums of these would not be exact
            values = np.where(x.chance(0.6), stored + steps_at(stored, x.target) / 2, values)
    kinks = [x.problem.number(key, 0.0) for key in ("alpha", "beta")]
    values = np.where(x.chance(0.15), x.among(-0.0, *kinks), values)
    if x.kind.only_moves_data or x.problem.kind == "eltwise":  # the values just beside a tie
        beside = values + x.among(-1, -0.5, 1) * steps_at(values, x.desc.dtype)
        values = np.where(x.chance(0.25) & (values != 0), beside, values)
    return values


def _saturation(x: Input) -> Array | None:
    low, high = limits(x.target)
    if not (x.is_source or (x.is_integer and x.name == "weights")):
        return None
    if x.is_integer and dtypes.bits(x.desc.dtype) <= 8:
        return x.among(*x.limits, x.limits[1], x.limits[0] + 1)
    if high > 2.0**32:
        return None
    edges = [end + by for end in (low, high) for by in (-1, -0.5, 0, 0.5, 1)]
    wraps = [sign * 2.0**bits for sign in (-1, 1) for bits in (8, 15, 16, 31, 32, 40)]
    return x.among(*edges, *wraps, 1.5 * high, -1.5 * high, 1.001 * high)


def _infinities(x: Input) -> Array | None:
    problem = x.problem
    signs = x.kind.infinities(problem) if problem.is_forward and not problem.attrs.post_ops else ()
    if not signs or x.name not in ("src", "src0") or x.desc.dtype not in ("f32", "bf16", "f16"):
        return None
    at = x.chance(0.2)
    if signs == (-1,):  # as in a mask, which hides whole blocks at either end of a row
        for axis, size in enumerate(at.shape):
            if problem.number("axis", axis) != axis:
                continue
            hidden = x.chance(0.3).swapaxes(axis, 0)[:1]
            hidden.flat[0] = True
            at.swapaxes(axis, 0)[: size * 2 // 3] |= hidden
            at.swapaxes(axis, 0)[size // 3 + 1 :] |= ~hidden & x.chance(0.2).swapaxes(axis, 0)[:1]
    return np.where(at, x.among(*signs) * np.inf, x.full)


@dataclass(frozen=True)
class Family:
    draw: Callable[[Input], Array | None]  # None leaves an argument as in the family `full`
    errors_align: bool = True  # as in `Arithmetic`
    has_few_bits: bool = False  # scales and other parameters stay tame, so that ties are exact
    draws_parameters: bool = False  # scales, zero points and variances too


FAMILIES = {
    "full": Family(lambda x: None, errors_align=False),
    "large": Family(_large, errors_align=False),
    "spikes": Family(_spikes),
    "offset": Family(_offset, errors_align=False),
    "ties": Family(_ties, has_few_bits=True),
    "saturation": Family(_saturation),
    "range": Family(_range),
    "one-sided": Family(_one_sided),
    "small": Family(_small, errors_align=False, draws_parameters=True),
    "constant": Family(_constant),
    "zeros": Family(_zeros),
    "sparse": Family(_sparse, errors_align=False, draws_parameters=True),
    "uneven": Family(_uneven, draws_parameters=True),
    "infinities": Family(_infinities),
}


class Drawer:
    """Makes the inputs of each family for one problem, from its tame ones."""

    def __init__(self, problem: Problem, tame: Mapping[str, Array], seed: int) -> None:
        self.problem, self.tame, self.seed = problem, tame, seed
        self._rng = np.random.default_rng([seed % 2**64, 1])
        self._descs = input_descs(problem)
        self._keeps_dst = not problem.is_forward and "dst" in tame

    @cached_property
    def _arguments(self) -> dict[str, Input]:
        descs, tame = dict(self._descs), dict(self.tame)
        if self._keeps_dst:  # families change the source that it is computed from
            descs["src"] = descs.pop("dst")
            tame["src"] = self._rng.uniform(-4, 4, descs["src"].dims)
        return {
            name: Input(self.problem, name, desc, np.asarray(tame[name], np.float32), self._rng)
            for name, desc in descs.items()
        }

    @cached_property
    def _full(self) -> dict[str, Array]:
        return {
            name: _stored(x, _parameter(x) if _is_parameter(x) else x.full)
            for name, x in self._arguments.items()
        }

    @np.errstate(all="ignore")
    def inputs(self, name: str) -> dict[str, Array] | None:
        """Return the inputs of a family, or None if it has nothing to add for this problem."""
        family, problem = FAMILIES[name], self.problem
        sizes = [desc.elements for desc in self._descs.values()]
        if not all(sizes):
            return None
        if not kinds.of(problem.kind).reach(problem):
            return make_inputs(problem, self.seed + 1) if name == "full" else None
        full = self._full
        # A family gets the same values whichever others ran before it.
        self._rng.bit_generator.state = _start(self.seed, name)
        drawn = {
            argument: _stored(x, values)
            for argument, x in self._arguments.items()
            if name != "full"
            and (family.draws_parameters or not _is_parameter(x))
            and (values := family.draw(x)) is not None
        }
        if not drawn and name != "full":
            return None
        inputs = {**self.tame, **({} if family.has_few_bits else full), **drawn}
        source = inputs.pop("src") if self._keeps_dst else None
        if problem.is_forward:
            return inputs
        arithmetic = replace(arithmetic_for(problem), errors_align=family.errors_align)
        follow_forward(problem, inputs, self.seed, source=source, arithmetic=arithmetic)
        return inputs


@lru_cache(maxsize=64)
def _start(seed: int, family: str) -> Any:
    return np.random.PCG64([seed % 2**64, zlib.crc32(family.encode())]).state


def _is_parameter(x: Input) -> bool:
    is_condition = x.name == "src2" and x.problem.alg == "binary_select"
    return is_condition or x.name.startswith(("scales_", "zero_points_", "variance"))


def _parameter(x: Input) -> Array:
    """Return scales, zero points or variances for data that use their whole range."""
    problem, of = x.problem, x.name.removeprefix("scales_").removeprefix("zero_points_")
    if x.name == "src2":
        return x.tame * x.among(1, 2, 127)
    if x.name == "variance":
        return x.full * x.among(1, 1, 1e-2, 1e-5)
    if x.name.startswith("zero_points_"):
        low, high = limits(problem[of].dtype)
        is_narrow = high < 256 and not needs_positive(problem)
        return np.floor(x.uniform(low, high) / (2 if of == "dst" else 1)) if is_narrow else x.tame
    if not (x.kind.multiplies_weights and dtypes.is_integer(problem["weights"].dtype)):
        return x.full
    # Bring sums of whole-range products back to where a narrow destination can show them.
    scaled = [name for name in ("src", "weights") if f"scales_{name}" in problem.arguments]
    factors = (problem[name].dtype for name in ("src", "weights"))
    size = math.prod(limits(each)[1] / 2 for each in factors if dtypes.is_integer(each))
    excess = max(size * math.sqrt(x.kind.terms(problem)) / 128, 1)
    if of == "dst":
        return x.full if scaled else x.full * excess
    return x.full / excess ** (1 / max(len(scaled), 1))


def _stored(x: Input, values: Array) -> Array:
    """Return values in the argument's type, and inside the domain of the problem's functions."""
    problem = x.problem
    if _is_parameter(x):
        return convert(values, x.desc.dtype)
    if x.is_positive:
        values = np.abs(values)
    bounded = np.minimum(np.maximum(values, x.limits[0]), x.limits[1])
    stored = convert(np.where(np.isinf(values), values, bounded), x.desc.dtype)
    if (x.is_positive and x.is_source) or _is_divisor(problem, x.name):
        stored[stored == 0] = 1
    return stored


def _is_divisor(problem: Problem, name: str) -> bool:
    if not name.startswith("post_op"):
        return name == "src1" and problem.alg == "binary_div"
    op = problem.attrs.post_ops[int(name.removeprefix("post_op"))]
    return isinstance(op, post_ops.Binary) and op.alg == "binary_div"
