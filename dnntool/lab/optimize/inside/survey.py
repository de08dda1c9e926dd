"""Looks at one step of the original: how it calls the model, and what the model is made of."""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from typing import Any
from unittest import mock

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from dnntool.errors import DnntoolError
from dnntool.lab.optimize.inside.branches import watch_call
from dnntool.lab.optimize.inside.memory import count_misaligned
from dnntool.lab.optimize.inside.variants import shapes_of
from dnntool.lab.optimize.inside.workload import Sample, Workload


def survey(workload: Workload) -> tuple[dict[str, Any], Sample | None]:
    """Returns the fields of `Facts`, and the one call of the model that the step makes, if so."""
    model, sample = workload.model, workload.samples[0]
    calls: dict[str, list[Sample]] = {"forward": [], "generate": []}
    outputs: list[Any] = []
    rows: list[int] = []
    optimizers: list[Any] = []
    gradients: list[Any] = []

    def spy(name: str, method: Callable[..., Any]) -> Any:
        def record(*args: Any, **kwargs: Any) -> Any:
            modes = sample.modes | {"grad": torch.is_grad_enabled()}
            call = Sample(args, kwargs, modes, "" if name == "forward" else name)
            with suppress(Exception):  # inputs that cannot be copied get no variants
                call = call.fresh() if not calls[name] else call
            calls[name].append(call)
            outputs[:] = [method(*args, **kwargs)]
            return outputs[0]

        return mock.patch.dict(vars(model), {name: wraps(method)(record)})

    def count_rows(layer: Any, args: tuple[Any, ...]) -> None:
        if args and not args[0].is_nested:
            rows.append(args[0].numel() // max(args[0].shape[-1], 1))

    is_scripted = isinstance(model, torch.jit.ScriptModule)
    linear = [each for each in model.modules() if _is_linear(each)]
    with ExitStack() as undo:
        for name in calls:
            if callable(getattr(model, name, None)) and not is_scripted:
                undo.enter_context(spy(name, getattr(model, name)))
        for layer in linear:
            undo.enter_context(layer.register_forward_pre_hook(count_rows))
        for weight in (each for each in model.parameters() if each.requires_grad):
            undo.enter_context(weight.register_hook(lambda gradient: gradients.append(True)))
        undo.enter_context(register_optimizer_step_pre_hook(lambda *got: optimizers.append(got[0])))
        workload.run(sample.fresh())
    if (optimizers or gradients) and not workload.optimizer:
        raise DnntoolError("the step computes gradients, so optimize() needs optimizer= too")
    found = calls["generate"] or calls["forward"]
    call = sample if not sample.uses_step else found[0] if len(found) == 1 else None
    is_inference = not (workload.optimizer or calls["generate"] or sample.method)
    is_single = bool(call) and is_inference and len(found) == 1
    weights = Counter[str]()
    for each in model.parameters():
        weights[str(each.dtype).removeprefix("torch.")] += each.numel()
    facts = {
        "kind": "training" if workload.optimizer else "inference" if is_inference else "generate",
        "shapes": shapes_of(call or sample),
        "dtype": max(weights, key=weights.__getitem__, default="float32"),
        "is_scripted": is_scripted,
        "autocast": bool(sample.modes["autocast"]),
        "keeps_gradients": not workload.optimizer and any(each.modes["grad"] for each in found)
        if is_inference
        else False,
        "linear_layers": len(linear) if rows else 0,
        "linear_rows": max([*rows, 1]),
        "misaligned_weights": count_misaligned(model),
        "is_in_eval_mode": not any(getattr(each, "training", False) for each in model.modules()),
        "returns_images": not calls["generate"] and _has_images(outputs),
        "convolutions": sum(isinstance(each, torch.nn.Conv2d) for each in model.modules()),
        "is_single_call": is_single and _is_plain((found[0].args, found[0].kwargs, outputs)),
        "optimizer": type(workload.optimizer).__name__ if workload.optimizer else "",
        "can_fuse_optimizer": _can_fuse(workload.optimizer),
        "threads": torch.get_num_threads(),
        "torch_version": torch.__version__,
    }
    outputs.clear()
    if facts["is_single_call"] and call:
        facts["call"] = _signature(call)
        try:
            facts["branch"], facts["keeps_values"] = watch_call(model, call.fresh())
        except Exception as error:
            facts["branch"] = f"a place that could not be found ({type(error).__name__})"
    return facts, call


def _signature(call: Sample) -> str:
    def shown(value: Any) -> str:
        if torch.is_tensor(value):
            return f"<{'x'.join(map(str, value.shape)) or 'scalar'}>"
        return "..." if isinstance(value, (dict, list, tuple)) else reprlib.repr(value)

    named = (f"{name}={shown(value)}" for name, value in call.kwargs.items())
    return ", ".join([*map(shown, call.args), *named])


def _has_images(value: Any) -> bool:
    if isinstance(value, (dict, list, tuple)):
        return any(map(_has_images, value.values() if isinstance(value, dict) else value))
    is_dense = torch.is_tensor(value) and value.layout == torch.strided
    return is_dense and value.dim() == 4 and value.is_contiguous()


def _is_linear(layer: Any) -> bool:
    return type(layer) is torch.nn.Linear or type(layer).__name__ == "Conv1D"


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(_is_plain, value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, (torch.Tensor, int, float, str))


def _can_fuse(optimizer: Any) -> bool:
    groups = optimizer.param_groups if optimizer else []
    return any("fused" in group and not group["fused"] for group in groups)
