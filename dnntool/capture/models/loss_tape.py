"""Records how a script computes its loss from a model's output, so that a worker can repeat it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from dnntool.capture.models.private import current_function_mode, tree_leaves, tree_map

_BACKWARD = (torch.Tensor.backward, torch.autograd.backward)
_MAX_OPERATIONS = 5000


@dataclass(frozen=True)
class _Slot:
    """Stands for a parameter, a tensor of the model's output, or a tensor computed from those."""

    number: int


def _tensors(value: object) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


@dataclass
class Loss:
    """The operations from a model's output to its loss. Labels are constants in them."""

    operations: list[tuple[Any, Any]] = field(default_factory=list)
    result: int = 0

    def __call__(self, model: Any, output: object) -> Any:
        slots = [*_tensors(output), *model.parameters()]

        def filled(leaf: object) -> object:
            return slots[leaf.number] if isinstance(leaf, _Slot) else leaf

        for function, arguments in self.operations:
            args, kwargs = tree_map(filled, arguments)
            slots += _tensors(function(*args, **kwargs))
        return slots[self.result]


class LossTape(TorchFunctionMode):
    """Watches PyTorch's functions from the end of a model's call until `backward`."""

    def __init__(self, model: Any, output: object) -> None:
        super().__init__()
        self.loss: Loss | None = None  # set at `backward`, if the loss can be repeated
        self.is_over = False
        self._draft = Loss()
        self._kept: list[Any] = []  # so that no id is used twice
        self._numbers: dict[int, int] = {}
        self._number([*_tensors(output), *model.parameters()])

    def __torch_function__(
        self, function: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.is_over:
            return function(*args, **kwargs)
        if function in _BACKWARD:
            self._finish(_tensors(args))
            return function(*args, **kwargs)
        result = function(*args, **kwargs)
        changed = _tensors(args[0] if function is torch.Tensor.__setitem__ else result)
        if any(each.requires_grad for each in changed):
            self._add(function, (args, kwargs), result)
        return result

    def stop(self) -> bool:
        """Stops watching. Returns False if the script's own modes keep it from leaving yet."""
        self._finish([])
        if current_function_mode() is not self:
            return False
        self.__exit__(None, None, None)
        return True

    def _add(self, function: Any, arguments: object, result: object) -> None:
        needed = [each for each in _tensors(arguments) if each.requires_grad]
        if len(self._draft.operations) > _MAX_OPERATIONS:
            self._finish([])
        elif all(id(each) in self._numbers for each in needed):
            self._draft.operations.append((function, tree_map(self._stand_in, arguments)))
            self._number(_tensors(result))
        else:  # it comes from another model, and so does whatever it changed in place
            for each in _tensors(result):
                self._numbers.pop(id(each), None)

    def _stand_in(self, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        return _Slot(self._numbers[id(leaf)]) if id(leaf) in self._numbers else leaf.clone()

    def _number(self, tensors: list[Any]) -> None:
        for each in tensors:
            self._numbers[id(each)] = len(self._kept)
            self._kept.append(each)

    def _finish(self, losses: list[Any]) -> None:
        if len(losses) == 1 and id(losses[0]) in self._numbers:
            self._draft.result = self._numbers[id(losses[0])]
            self.loss = self._draft
        self.is_over, self._kept, self._numbers = True, [], {}
