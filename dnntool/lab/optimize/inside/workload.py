"""A copy of the user's model, and the step that is run on it."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from dnntool.errors import DnntoolError
from dnntool.lab.optimize.inside.memory import misalign


@dataclass(frozen=True)
class Sample:
    """The inputs of one step."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    modes: dict[str, Any]
    method: str = ""  # of the model, such as `generate`. Without one, the model itself is called
    loss: Callable[[Any, Any], Any] | None = None  # of the model and its output
    uses_step: bool = False  # the arguments are for the caller's own `step`
    is_derived: bool = field(default=False, compare=False)  # made up from a real one

    def fresh(self) -> Sample:
        """Returns a copy, since a step may change its inputs."""
        args, kwargs = copy.deepcopy((self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)


def load(path: Path, *, mapped: bool = False) -> Any:
    return torch.load(path, weights_only=False, mmap=mapped)


def seed() -> None:
    torch.manual_seed(0)
    random.seed(0)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(0)


@contextmanager
def in_modes(modes: dict[str, Any]) -> Iterator[None]:
    with ExitStack() as stack:
        if modes["inference_mode"]:
            stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.set_grad_enabled(modes["grad"]))
        if modes["autocast"]:
            stack.enter_context(torch.autocast("cpu", getattr(torch, modes["autocast"])))
        yield


class Workload:
    def __init__(self, folder: Path, about: dict[str, Any]) -> None:
        # Misaligned weights come from a mapped file. Freeing a read copy would change the heap.
        whole = load(folder / "model.pt", mapped=bool(about["offsets"]))
        self.model, self.optimizer = whole["model"], whole["optimizer"]
        self._step = whole.get("step")
        if not isinstance(self.model, torch.nn.Module):
            seed()
            built = self.model()
            self.model, self.optimizer = built if isinstance(built, tuple) else (built, None)
        if not isinstance(self.model, torch.nn.Module):
            raise DnntoolError(f"the function built {type(self.model).__name__}, not a Module")
        misalign(self.model, about["offsets"])
        if "samples" in whole:
            self.samples = [self._given(**each) for each in whole["samples"]]
        else:
            losses = {name: load(folder / file) for name, file in about["losses"].items()}
            self.samples = [
                Sample(**load(folder / name), loss=losses.get(name)) for name in about["samples"]
            ]
            self.optimizer = self.optimizer if losses else None
        self._start: list[tuple[Any, Any]] = []
        self._optimizer_start: Any = None
        if self.optimizer:
            self.optimizer.zero_grad()
            for group in self.optimizer.param_groups:
                if "initial_lr" in group:  # a schedule may start at 0, which would hide any error
                    group["lr"] = group["initial_lr"]
            self._optimizer_start = copy.deepcopy(self.optimizer.state_dict()["state"])
            self._start = [(name, each.clone()) for name, each in self.model.state_dict().items()]

    def _given(self, args: tuple[Any, ...], kwargs: dict[str, Any], modes: Any) -> Sample:
        if self._step:
            return Sample(args, kwargs, modes, uses_step=True)
        if self.optimizer:
            return Sample(args, kwargs, modes | {"grad": True}, loss=_own_loss)
        return Sample(args, kwargs, modes | {"grad": False})

    def run(self, sample: Sample) -> Any:
        """Runs one step. Returns its output, which in training is the loss."""
        if sample.uses_step:
            with in_modes(sample.modes):
                return self._step(self.model, *sample.args, **sample.kwargs)
        with in_modes(sample.modes):
            call = getattr(self.model, sample.method) if sample.method else self.model
            output = call(*sample.args, **sample.kwargs)
            if not sample.loss:
                return output
            loss = sample.loss(self.model, output)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()

    def rewind(self) -> None:
        """Undoes training. Many steps on one batch would end in gradients that no real run has."""
        if self.optimizer:
            self.model.load_state_dict(dict(self._start))
            groups = self.optimizer.state_dict()["param_groups"]
            state = copy.deepcopy(self._optimizer_start)
            self.optimizer.load_state_dict({"state": state, "param_groups": groups})

    def weights(self) -> dict[str, tuple[Any, Any]]:
        """Returns each parameter as it was at the start, and as it is now."""
        start = dict(self._start)
        named = self.model.named_parameters()
        return {name: (start[name], now.detach()) for name, now in named if name in start}


def _own_loss(model: Any, output: Any) -> Any:
    loss: Any = output.get("loss") if isinstance(output, dict) else output
    if not (torch.is_tensor(loss) and loss.numel() == 1):
        raise DnntoolError("the model returns no loss; give the whole training step as step=")
    return loss
