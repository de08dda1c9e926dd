"""Finds where a model's Python code reads the values of its inputs, which a trace would fix."""

from __future__ import annotations

import os
import traceback
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from dnntool.lab.optimize.inside.variants import tensors_of
from dnntool.lab.optimize.inside.workload import Sample, in_modes

_READS = {
    *("__bool__", "__int__", "__float__", "__index__", "__complex__", "__contains__", "__array__"),
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    # These give a shape that depends on values, and the code after them may branch on it.
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive"),
}
_ONLY_SHAPE = ("zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones")


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [each for part in value for each in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


class _Watch(TorchFunctionMode):
    def __init__(self, inputs: list[Any]) -> None:
        super().__init__()
        self.place = ""
        self._dependent = {id(each): each for each in inputs}

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name, given = getattr(function, "__name__", ""), _tensors([args, *(kwargs or {}).values()])
        if name in _ONLY_SHAPE or not any(id(each) in self._dependent for each in given):
            return result
        selects = name == "__getitem__" and any(each.dtype == torch.bool for each in given[1:])
        if (name in _READS or selects or (name == "where" and len(args) == 1)) and not self.place:
            inner = (os.path.dirname(torch.__file__) + os.sep, __file__)
            frames = [f for f in traceback.extract_stack() if not f.filename.startswith(inner)]
            self.place = f"{os.path.basename(frames[-1].filename)}:{frames[-1].lineno}"
        changed = given[:1] if name == "__setitem__" else _tensors(result)
        self._dependent.update({id(each): each for each in changed})
        return result


def first_branch(model: Any, call: Sample) -> str:
    """Returns the file and line at which a trace would stop following the inputs, if any."""
    watch = _Watch(tensors_of(call))
    # Libraries leave out their shortcuts that depend on values when they are being traced.
    with in_modes(call.modes), torch.no_grad(), mock.patch.object(torch.jit, "is_tracing") as flag:
        flag.return_value = True
        with watch:
            model(*call.args, **call.kwargs)
    return watch.place
