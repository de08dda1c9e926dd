"""Finds what a trace would lose: code that reads or keeps values computed from the inputs."""

from __future__ import annotations

import gc
import os
import traceback
import weakref
from itertools import takewhile
from typing import Any
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from dnntool.lab.optimize.inside.variants import tensors_of
from dnntool.lab.optimize.inside.workload import Sample, in_modes

_READS = {
    *("__bool__", "__int__", "__float__", "__index__", "__complex__", "__contains__", "__array__"),
    *("item", "tolist", "numpy", "equal", "allclose", "is_nonzero"),
    "_nested_tensor_from_mask_left_aligned",  # by which nn.TransformerEncoder chooses its path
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
        self.dependent = {id(each): each for each in inputs}

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        name, given = getattr(function, "__name__", ""), _tensors([args, *(kwargs or {}).values()])
        if name in _ONLY_SHAPE or not any(id(each) in self.dependent for each in given):
            return result
        selects = name == "__getitem__" and any(each.dtype == torch.bool for each in given[1:])
        if (name in _READS or selects or (name == "where" and len(args) == 1)) and not self.place:
            self.place = _place()
        changed = given[:1] if name == "__setitem__" else _tensors(result)
        self.dependent.update({id(each): each for each in changed})
        return result


def _place() -> str:
    """Returns the model's innermost line that is running, outside PyTorch if there is one."""
    outwards = traceback.extract_stack()[-3::-1]
    frames = list(takewhile(lambda frame: frame.filename != __file__, outwards)) or outwards
    pytorch = os.path.dirname(torch.__file__) + os.sep
    frame = next((each for each in frames if not each.filename.startswith(pytorch)), frames[0])
    return f"{os.path.basename(frame.filename)}:{frame.lineno}"


def watch_call(model: Any, call: Sample) -> tuple[str, bool]:
    """Returns the first line that reads a value computed from the inputs, and if one is kept."""
    inputs = tensors_of(call)
    watch = _Watch(inputs)
    # Libraries leave out their shortcuts that depend on values when they are being traced.
    with in_modes(call.modes), torch.no_grad(), mock.patch.object(torch.jit, "is_tracing") as flag:
        flag.return_value = True
        with watch:
            model(*call.args, **call.kwargs)
    given = set(map(id, inputs))
    computed = [weakref.ref(each) for key, each in watch.dependent.items() if key not in given]
    watch.dependent.clear()
    gc.collect()
    return watch.place, any(each() is not None for each in computed)
