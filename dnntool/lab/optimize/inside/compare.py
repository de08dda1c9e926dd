"""Measures how far a recipe's results are from the original's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

_MAX_DEPTH = 8
_PLAIN = (str, bytes, bool, type(None))


class Mismatch(Exception):
    """The results differ in a way that no number describes."""


@dataclass(frozen=True)
class Pass:
    """One call of the model inside `generate` or the caller's step."""

    tokens: list[Any]  # the integer tensors that it was given
    output: dict[str, Any]

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Pass:
        given = (each for each in (*args, *kwargs.values()) if torch.is_tensor(each))
        tokens = [each.tolist() for each in given if each.dtype == torch.long]
        logits = output.get("logits") if isinstance(output, dict) else None
        if logits is None:
            return cls(tokens, dict(leaves(output, "the model's output")))
        found = dict(leaves(logits, "logits"))
        if logits.dim() == 3:  # what all logits share decides nothing, and would hide an error
            found["logits less their mean"] = (logits - logits.mean(-1, keepdim=True)).detach()
        return cls(tokens, found)


@dataclass(frozen=True)
class Answer:
    """What one step computed."""

    output: dict[str, Any]
    passes: list[Pass]


def leaves(value: Any, path: str = "output", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Yields each tensor, number and text in a value, with its path. Numbers become tensors."""
    if torch.is_tensor(value):
        dense = value.to_padded_tensor(0.0) if value.is_nested else value.to_dense()
        yield path, dense.detach().clone()
    elif isinstance(value, _PLAIN):
        yield path, value
    elif isinstance(value, (int, float)) or type(value).__module__ == "numpy":
        is_numeric = getattr(getattr(value, "dtype", None), "kind", "f") in "biufc"
        yield path, torch.tensor(value) if is_numeric else repr(value)
    elif depth < _MAX_DEPTH and not isinstance(value, (torch.nn.Module, type)):
        if isinstance(value, (list, tuple)):
            value = dict(enumerate(value))
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for key, part in parts.items():
            yield from leaves(part, f"{path}.{key}", depth + 1)


def error_of(ours: Answer, theirs: Answer) -> tuple[float, str]:
    """Returns the largest relative error, and where it is."""
    return max([*_errors(ours.output, theirs.output), logits_error(ours, theirs)])


def logits_error(ours: Answer, theirs: Answer) -> tuple[float, str]:
    """Returns the largest error of the model's own outputs, while it is given the same tokens."""
    errors = [(0.0, "")]
    for got, expected in zip(ours.passes, theirs.passes, strict=False):
        if got.tokens != expected.tokens:
            break
        errors += _errors(got.output, expected.output)
    return max(errors)


def has_other_tokens(ours: Answer, theirs: Answer) -> bool:
    """Returns whether generation chose other tokens, from logits that can be compared."""
    got, expected = (
        [x.tolist() for x in each.output.values() if torch.is_tensor(x) and x.dtype == torch.long]
        for each in (ours, theirs)
    )
    return bool(ours.passes and theirs.passes) and got != expected


def _errors(ours: dict[str, Any], theirs: dict[str, Any]) -> list[tuple[float, str]]:
    if odd := ours.keys() ^ theirs.keys():
        raise Mismatch(f"{min(odd)} is in only one of the two results")
    errors = []
    for path, expected in theirs.items():
        got = ours[path]
        if not (torch.is_tensor(expected) and torch.is_tensor(got)):
            if type(got) is not type(expected) or got != expected:
                raise Mismatch(f"{path} has another value")
        elif got.shape != expected.shape:
            raise Mismatch(f"{path} has shape {list(got.shape)}, not {list(expected.shape)}")
        elif expected.is_floating_point() or expected.is_complex():
            errors.append((_relative_error(got, expected), path))
        elif expected.numel():
            errors.append(
                ((got != expected).double().mean().item(), f"{path} (share of values changed)")
            )
    return errors


def _relative_error(got: Any, expected: Any) -> float:
    """Returns the relative L2 error. Infinities and NaNs must be in the same places."""
    wide = torch.complex128 if expected.is_complex() else torch.float64
    # Masks are filled with the lowest number, which would hide every other difference.
    is_ordinary = expected.abs() < torch.finfo(expected.dtype).max / 4
    got, expected = got.to(wide), expected.to(wide)
    if not is_ordinary.all():
        if not torch.allclose(got[~is_ordinary], expected[~is_ordinary], 0.01, equal_nan=True):
            return math.inf
        got, expected = got[is_ordinary], expected[is_ordinary]
    return _ratio((got - expected).norm().item(), expected.norm().item())


def update_error(weights: dict[str, tuple[Any, Any]], expected: dict[str, Any]) -> float:
    """Returns the error of the weights, relative to how far training has moved them.

    Relative to the weights themselves, even leaving out the update would pass.
    """
    if weights.keys() != expected.keys():
        raise Mismatch("the model has other parameters")
    wrong = moved = 0.0
    for name, (start, now) in weights.items():
        rounding = 2 * torch.finfo(start.dtype).eps * expected[name].abs()
        wrong += ((now - expected[name]).abs() - rounding).clamp(min=0).norm().item() ** 2
        moved += (expected[name] - start).norm().item() ** 2
    return _ratio(math.sqrt(wrong), math.sqrt(moved))


def _ratio(difference: float, size: float) -> float:
    if not difference:
        return 0.0
    return difference / size if size and math.isfinite(difference) else math.inf
