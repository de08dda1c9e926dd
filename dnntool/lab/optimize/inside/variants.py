"""Makes up further inputs from a real one: other values, padding, and other shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from dnntool.lab.optimize.inside.workload import Sample


def tensors_of(sample: Sample) -> list[Any]:
    found: list[Any] = []
    _map((sample.args, sample.kwargs), found.append)
    return found


def shapes_of(sample: Sample) -> str:
    return ", ".join("x".join(map(str, each.shape)) or "scalar" for each in tensors_of(sample))


def distinct(samples: list[Sample]) -> list[Sample]:
    """Leaves out each sample whose tensors repeat those of an earlier one."""
    kept: list[Sample] = []
    for sample in samples:
        if sample.loss or not any(_has_same_tensors(sample, each) for each in kept):
            kept.append(sample)
    return kept


def _has_same_tensors(one: Sample, other: Sample) -> bool:
    ours, theirs = tensors_of(one), tensors_of(other)
    is_dense = all(each.layout == torch.strided for each in ours + theirs)
    return is_dense and len(ours) == len(theirs) > 0 and all(map(torch.equal, ours, theirs))


def other_values(sample: Sample) -> Iterator[Sample]:
    """Yields inputs of the same shape. Each tensor stays within its own range."""
    if tensors_of(sample):
        random = torch.Generator().manual_seed(1)
        yield _changed(sample, lambda each: _shuffled(each, random))
        yield _changed(sample, lambda each: _padded(_shuffled(each, random)))


def other_shapes(sample: Sample) -> Iterator[Sample]:
    """Yields inputs of other shapes, which the model may refuse: a larger batch, then shorter."""
    first = next((each for each in tensors_of(sample) if each.dim()), None)
    if first is None:
        return

    def larger(each: Any) -> Any:
        return torch.cat([each, each[:1]]) if each.shape[:1] == first.shape[:1] else each

    def shorter(each: Any) -> Any:
        is_like = each.shape[1:2] == first.shape[1:2]
        return each[:, : each.shape[1] * 3 // 4].contiguous() if is_like else each

    yield _changed(sample, larger)
    if first.dim() > 1 and first.shape[1] > 3:
        yield _changed(sample, shorter)


def _changed(sample: Sample, change: Callable[[Any], Any]) -> Sample:
    args, kwargs = _map((sample.args, sample.kwargs), lambda each: change(each.detach()))
    return replace(sample, args=args, kwargs=kwargs, is_derived=True)


def _map(value: Any, change: Callable[[Any], Any]) -> Any:
    if torch.is_tensor(value):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(_map(each, change) for each in value)
    if type(value) is dict:
        return {key: _map(each, change) for key, each in value.items()}
    return value


def _is_mask(tensor: Any) -> bool:
    return bool(((tensor == 0) | (tensor == 1)).all())


def _shuffled(tensor: Any, random: Any) -> Any:
    if tensor.numel() < 2 or tensor.layout != torch.strided or _is_mask(tensor):
        return tensor
    order = torch.randperm(tensor.numel(), generator=random)
    shuffled = torch.empty_like(tensor).copy_(tensor.flatten()[order].view(tensor.shape))
    # A blend keeps an image or a sound like one, and changes its sums, which a shuffle does not.
    return torch.lerp(tensor.flip(-1), shuffled, 0.25) if tensor.is_floating_point() else shuffled


def _padded(tensor: Any) -> Any:
    """Masks out the end of a mask that has no padding."""
    if tensor.dim() != 2 or tensor.is_floating_point() or not (tensor == 1).all():
        return tensor
    padded = tensor.clone()
    padded[:, tensor.shape[1] - tensor.shape[1] // 4 :] = 0
    return padded
