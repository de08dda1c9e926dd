"""Copies a model and the inputs that the caller of `dnntool.optimize` gives."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from dnntool.capture.models import THROUGH_PYTHON, copies
from dnntool.errors import DnntoolError


def arguments(inputs: object) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Returns the positional and keyword arguments of each call that `inputs` stands for."""
    if isinstance(inputs, list):
        return [each for one in inputs for each in arguments((one,) if type(one) is list else one)]
    if isinstance(inputs, Mapping):
        return [((), dict(inputs))]
    if inputs is None:
        return [((), {})]
    return [(inputs if isinstance(inputs, tuple) else (inputs,), {})]


def take(
    folder: Path, model: Any, inputs: object, step: Callable[..., Any] | None, optimizer: Any
) -> None:
    """Writes the files that `copies` describes. `model` may be a function that builds one."""
    is_module = isinstance(model, torch.nn.Module)
    if not callable(model):
        raise DnntoolError(
            f"optimize() takes a torch.nn.Module or a function that builds one, not "
            f"{type(model).__name__}"
        )
    if step is not None and not callable(step):
        raise DnntoolError("step must be a function, such as lambda model: model.generate(...)")
    if (inputs is None and step is None) or not arguments(inputs):
        raise DnntoolError("optimize() needs the model's inputs, or step=lambda model: ...")
    if optimizer is not None and not (is_module and isinstance(optimizer, torch.optim.Optimizer)):
        raise DnntoolError("optimizer must be the torch.optim.Optimizer of the model given")
    title = type(model).__name__ if is_module else getattr(model, "__name__", "model")
    if is_module and (obstacle := copies.obstacle(model)):
        raise DnntoolError(f"cannot take {title}: {obstacle}")
    samples = [
        {"args": args, "kwargs": kwargs, "modes": copies.modes()}
        for args, kwargs in copies.compact(arguments(inputs))
    ]
    # In one file, so that a step which names the model or the optimizer gets their copies.
    whole = {"model": model, "optimizer": optimizer, "step": step, "samples": samples}
    try:
        copies.save(whole, folder / "model.pt")
    except Exception as error:
        cause = f"it cannot be copied with its inputs ({type(error).__name__}: {error})"
        raise DnntoolError(f"cannot take {title}: {cause}. {THROUGH_PYTHON}") from error
    copies.describe(folder, copies.surroundings(model) | {"title": title})


class Builder:
    """Runs the text of a trial on a copy of the model in this process.

    `folder` has the example inputs, if the model takes only tensors and constants.
    """

    def __init__(self, model: Any, optimizer: Any, folder: Path | None) -> None:
        is_module = isinstance(model, torch.nn.Module)
        self._failure = ""
        try:  # now, since the caller may go on to change the model
            self._original = _duplicate(model, optimizer) if is_module else (model, None)
        except Exception as error:  # the trials are still worth having
            self._failure = f"the model cannot be copied in this process ({error}); use best.code"
        self._example: Any = (
            torch.load(folder / "example.pt", weights_only=False) if folder else ((), {})
        )

    def __call__(self, code: str) -> tuple[Any, Any]:
        if self._failure:
            raise DnntoolError(self._failure)
        with torch.random.fork_rng(devices=[]):
            model, optimizer = _duplicate(*self._original)
            if not code:
                return model, optimizer
            args, kwargs = ((optimizer,), {}) if optimizer else copy.deepcopy(self._example)
            names: dict[str, Any] = {"__name__": "optimized"}
            exec(compile(code, "<dnntool optimize>", "exec"), names)
            return names["optimize"](model, *args, **kwargs), optimizer


def _duplicate(model: Any, optimizer: Any) -> tuple[Any, Any]:
    """Returns a model and an optimizer in this process that share nothing with those given."""
    if not isinstance(model, torch.nn.Module):
        built = model()
        built = built if isinstance(built, tuple) else (built, None)
        with suppress(Exception):  # the function may return a model that its caller has too
            return _duplicate(*built)
        return built
    attributes = [value for layer in model.modules() for value in vars(layer).values()]
    parts = set(map(id, (*model.modules(), *model.parameters())))
    for function in filter(inspect.isfunction, attributes):  # deepcopy shares functions
        held = inspect.getclosurevars(function).nonlocals.values()
        if any(id(getattr(each, "__self__", each)) in parts for each in held):
            raise DnntoolError(f"{function.__qualname__} would go on using the original's layers")
    # deepcopy refuses tensors that were computed, such as the weight under `weight_norm`.
    computed = (each for each in attributes if torch.is_tensor(each) and not each.is_leaf)
    return copy.deepcopy((model, optimizer), {id(each): each.detach().clone() for each in computed})
