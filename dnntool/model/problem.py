"""A problem: everything in a verbose line but the engine, the implementation and the time."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

from dnntool.errors import NotationError
from dnntool.model.arguments import Argument
from dnntool.model.attributes import Attributes
from dnntool.model.memory import MemoryDesc, parse_desc, split_descs
from dnntool.model.shape import Axis, Shape

_NUMERIC_FLAGS = {1: "G", 2: "CH", 4: "R"}  # up to 1.1


class KindRules(Protocol):
    """The part of `kinds.Kind` that a Problem needs. The kinds import this module."""

    def arguments(self, problem: Problem) -> dict[str, Argument]: ...
    def flops(self, problem: Problem) -> int | None: ...
    def nbytes(self, problem: Problem) -> int: ...


KIND_RULES: dict[str, KindRules] = {}  # each kind registers itself here


@dataclass(frozen=True)
class Problem:
    kind: str
    prop: str
    descs: tuple[tuple[str, MemoryDesc], ...]  # under their logged names, which may repeat
    shape: Shape
    attrs: Attributes = field(default_factory=Attributes)
    aux: tuple[tuple[str, str], ...] = ()
    unknown_descs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # The shape is the one source of dimensions; descriptors take theirs from it.
        descs = list(self.descs)
        with suppress(NotationError):
            for arg in self.arguments.values():
                if arg.slot is not None:
                    descs[arg.slot] = (descs[arg.slot][0], arg.desc)
        object.__setattr__(self, "descs", tuple(descs))

    @classmethod
    def from_fields(
        cls, kind: str, prop: str, mds: str, attrs: str, aux: str, shape: str
    ) -> Problem:
        """Parse the fields of a line of any generation. It never fails; see `not_understood`."""
        descs, unknown = [], []
        for text in split_descs(mds):
            try:
                descs.append(parse_desc(text))
            except NotationError:
                unknown.append(text)
        pairs = tuple((key, value) for key, _, value in (w.partition(":") for w in aux.split()))
        return cls(
            kind.removesuffix("_v2"),
            prop,
            tuple(descs),
            Shape(shape),
            Attributes.parse(attrs),
            pairs,
            tuple(unknown),
        )

    @classmethod
    def parse(cls, text: str) -> Problem:
        """Parse what `str` gives: `kind,prop,descriptors,attributes,auxiliary,shape`."""
        fields = text.strip().split(",")
        if len(fields) != 6:
            raise NotationError(
                f"a problem has 6 fields (kind,prop,descriptors,attributes,auxiliary,shape), "
                f"but {text[:200]!r} has {len(fields)}"
            )
        return cls.from_fields(*fields)

    @cached_property
    def fields(self) -> tuple[str, str, str, str, str, str]:
        """The arguments of `from_fields`, in today's notation."""
        mds = " ".join([*(desc.notation(name) for name, desc in self.descs), *self.unknown_descs])
        aux = " ".join(f"{key}:{value}" for key, value in self.aux)
        return self.kind, self.prop, mds, str(self.attrs), aux, self.shape.text

    def __str__(self) -> str:
        return ",".join(self.fields)

    def info(self, engine: str, impl: str) -> str:
        """Return the fields of a verbose line from the engine to the shape."""
        return ",".join([engine, self.kind, impl, *self.fields[1:]])

    def but(self, **changes: Any) -> Problem:
        return replace(self, **changes)

    @property
    def _rules(self) -> KindRules:
        if self.kind not in KIND_RULES:
            raise NotationError(f"the tensors of {self.kind[:40]!r} primitives are not modelled")
        return KIND_RULES[self.kind]

    @cached_property
    def arguments(self) -> dict[str, Argument]:
        """The arguments by name. Raises NotationError if the kind or shape is not understood."""
        return self._rules.arguments(self)

    def __getitem__(self, argument: str) -> MemoryDesc:
        if argument not in self.arguments:
            names = ", ".join(self.arguments)
            raise NotationError(f"this {self.kind} has no argument {argument!r}, only {names}")
        return self.arguments[argument].desc

    def tensor(self, name: str) -> MemoryDesc:
        """Return an argument's descriptor, or its gradient's if the pass has only that."""
        return self[name if name in self.arguments else f"diff_{name}"]

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The spatial axes, without the height of 1 that old versions print for 1-D data."""
        return self.shape.axes[2 - len(self.tensor("dst").dims) :]

    def with_descs(self, **by_argument: MemoryDesc | str) -> Problem:
        """Give arguments another descriptor or tag. Those printed as one change together."""
        descs = list(self.descs)
        for name, new in by_argument.items():
            old, slot = self[name], self.arguments[name].slot
            if slot is None:
                raise NotationError(f"the layout of {name!r} is fixed in a {self.kind}")
            desc = old.with_tag(new) if isinstance(new, str) else new.but(mask=old.mask)
            descs[slot] = (descs[slot][0], desc)
        return self.but(descs=tuple(descs))

    def as_requested(self) -> Problem:
        """Return the problem with `any` restored wherever the library chose the layout."""
        descs = tuple((name, d.with_tag("any") if d.was_any else d) for name, d in self.descs)
        return self.but(descs=descs)

    @property
    def is_forward(self) -> bool:
        return not self.prop.startswith("backward")

    @property
    def alg(self) -> str:
        return dict(self.aux).get("alg", "")

    @property
    def short_alg(self) -> str:
        """The algorithm without the kind as a prefix, such as `max` for `pooling_max`."""
        return self.alg.removeprefix(f"{self.kind}_")

    @property
    def flags(self) -> str:
        """Normalization flags in today's letters."""
        flags = dict(self.aux).get("flags", "")
        if flags.isdecimal():
            return "".join(new for bit, new in _NUMERIC_FLAGS.items() if int(flags[-9:]) & bit)
        return flags.replace("S", "CH")

    def number(self, key: str, default: float) -> float:
        """Return a numeric auxiliary value, such as `alpha` or `axis`."""
        text = dict(self.aux).get(key)
        with suppress(ValueError):
            value = default if text is None else float(text)
            if math.isfinite(value) or key in ("alpha", "beta"):
                return value
        raise NotationError(f"{key}:{text} is not a number")

    @property
    def not_understood(self) -> tuple[str, ...]:
        return self.unknown_descs + self.attrs.not_understood

    @cached_property
    def flops(self) -> int | None:
        """The operation count as benchdnn gives it, or None for kinds that it does not count."""
        with suppress(NotationError):
            return self._rules.flops(self)
        return None

    @cached_property
    def nbytes(self) -> int | None:
        """The bytes moved if each argument is touched once, or None if the log lacks a size."""
        with suppress(NotationError):
            return self._rules.nbytes(self)
        return None
