"""Finds a slow kernel's problem on a fast kernel in the same log, and says how the two differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from dnntool.analysis.dispatch.advice import Advice
from dnntool.analysis.summary.breakdown import totals_by_signature
from dnntool.analysis.twins import is_0x, loose_keys
from dnntool.errors import NotationError
from dnntool.model import Attributes, MemoryDesc, Problem, dtypes
from dnntool.trace import Trace
from dnntool.trace.fields import with_derived

_FASTER = 1.5
_MOST_DIFFERENCES = 3  # with more, the twin does not single out a cause
_COMPARED = 20


@dataclass(frozen=True)
class Twin:
    impl: str
    ms: float  # of a call
    differences: tuple[str, ...]  # what it has, as in `weights as ab, not any`

    @property
    def advice(self) -> Advice:
        cause = f"the same shape runs on {self.impl}"
        if not self.differences:
            change = "Run this problem with the library build and CPU that gave the fast kernel."
            return Advice(change, f"{cause}, and the two lines show no difference", "twin")
        listed = "; ".join(self.differences)
        if all(" in layout any," in each for each in self.differences):
            return Advice("Let oneDNN choose the layouts.", f"{cause} with {listed}", "twin")
        change = f"Ask for it as its fast twin does: {listed}."
        return Advice(change, f"{cause}, and its line differs in nothing else", "twin")


class FastTwins:
    """Looks up twins for the signatures in `slow`."""

    def __init__(self, trace: Trace, slow: pl.Series) -> None:
        self._trace, self._slow = trace, slow

    @cached_property
    def _candidates(self) -> dict[int, list[tuple[int, str, float]]]:
        """Returns for each slow signature the id, kernel and time of faster ones of its shape."""
        rows = self._trace.signatures.filter(component="primitive")
        is_slow = pl.col("sig").is_in(self._slow.implode())
        if not rows.select(is_0x().any()).item():  # 0.x may spell a problem in another way
            rows = rows.filter(pl.col("problem").is_in(pl.col("problem").filter(is_slow).implode()))
        if rows.select(is_slow.all()).item():
            return {}
        executed = totals_by_signature(self._trace).filter(pl.col("ms") > 0, op="exec")
        rows = rows.join(executed.select("sig", ms=pl.col("ms") / pl.col("calls")), on="sig")
        rows = with_derived(rows.with_columns(loose_keys(rows)), ["family"])
        fast = rows.filter(pl.col("family") != "reference").sort("ms", "sig")
        fast = fast.group_by("engine", "key").head(_COMPARED)
        pairs = rows.filter(is_slow).join(fast, on=["engine", "key"], suffix="_fast")
        pairs = pairs.filter(
            pl.col("ms") > _FASTER * pl.col("ms_fast"), pl.col("family") != pl.col("family_fast")
        )
        found: dict[int, list[tuple[int, str, float]]] = {}
        for sig, *twin in pairs.select("sig", "sig_fast", "impl_fast", "ms_fast").rows():
            found.setdefault(sig, []).append(tuple(twin))
        return found

    def of(self, sig: int) -> Twin | None:
        """Returns the faster signature of the same shape that differs least, if one is close."""
        twins = []
        for other, impl, ms in self._candidates.get(sig, ()):
            try:
                found = tuple(differences(self._trace.problem(sig), self._trace.problem(other)))
            except NotationError:
                continue
            if len(found) <= _MOST_DIFFERENCES:
                twins.append(Twin(impl, ms, found))
        return min(twins, key=lambda twin: (len(twin.differences), twin.ms), default=None)


def differences(slow: Problem, fast: Problem) -> Iterator[str]:
    """Yields what `fast` has in place of what `slow` has."""
    ours, theirs = tensors(slow), tensors(fast)
    if ("bias" in ours) != ("bias" in theirs):
        yield "a bias" if "bias" in theirs else "no bias"
    changes: dict[str, list[str]] = {}
    for name in (name for name in ours if name in theirs):
        for change in _changes(ours[name], theirs[name]):
            changes.setdefault(change, []).append(name)
    yield from (f"{', '.join(names)} {change}" for change, names in changes.items())
    if any(desc.dtype == dtypes.UNLOGGED for desc in (*ours.values(), *theirs.values())):
        return  # 0.x prints no attributes
    old, new = _attributes(slow.attrs), _attributes(fast.attrs)
    for name in old | new:
        if name not in new:
            yield f"no {name}"
        elif old.get(name) != new[name]:
            yield f"{name} {new[name]}" + (f", not {old[name]}" if name in old else "")


def tensors(problem: Problem) -> dict[str, MemoryDesc]:
    """Returns the tensors that a line describes, by the names of their arguments."""
    logged = ((name, arg.desc) for name, arg in problem.arguments.items() if arg.slot is not None)
    return {name: desc for name, desc in logged if not desc.is_absent}


def _changes(old: MemoryDesc, new: MemoryDesc) -> Iterator[str]:
    if old.dtype != new.dtype and dtypes.UNLOGGED not in (old.dtype, new.dtype):
        yield f"in {new.dtype}, not {old.dtype}"
    if old.mask != new.mask and None not in (old.mask, new.mask):
        yield f"with mask {new.mask}, not {old.mask}"
    if len(old.dims) > 1 and _asked(old) != _asked(new):
        yield f"in layout {_asked(new)}, not {_asked(old)}"


def _asked(desc: MemoryDesc) -> str:
    if desc.was_any:
        return "any"
    return f"strided {desc.tag}" if desc.strides else desc.tag


def _attributes(attrs: Attributes) -> dict[str, str]:
    words = (word.removeprefix("attr-").partition(":") for word in str(attrs).split())
    return {name: value for name, _, value in words if name != "scratchpad"}
