"""Finds the steps of a PyTorch program: calls of its outermost models, and optimizer steps."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from dnntool.capture import own_lines, scopes
from dnntool.capture.pytorch import calls, private
from dnntool.capture.pytorch.names import Names
from dnntool.capture.pytorch.sampler import Sampler, is_main_thread
from dnntool.capture.usage import Usage, usage, write_step

_TRAINING = "training"
_MAX_HELPER_CALLS = 2  # of a teacher or an encoder, before the trained model runs
_TOKENS = ("decoder_input_ids", "input_ids")
_CACHES = ("past_key_values", "cache_params", "cache")


@dataclass
class _Parts:
    """Calls of a model's layers from outside it, as when a program calls `forward` directly."""

    root: str
    first: str
    start: Usage
    end: Usage
    count: int = 0


class _Thread(threading.local):
    def __init__(self) -> None:
        self.depth = 0  # of the module calls being observed
        self.parts: _Parts | None = None
        self.training_start: Usage | None = None
        self.has_forward = False  # since the last optimizer step
        self.last_update: tuple[Usage, str, set[int]] | None = None  # start, name and optimizers
        self.training_kind: Hashable = _TRAINING  # for the sampler: the optimizer that it follows
        self.updating: int | None = None  # the optimizer whose `step` has begun
        self.calls_without_grad: Counter[str] = Counter()  # since the last optimizer step


class StepFinder:
    def __init__(self, names: Names, sampler: Sampler) -> None:
        self._names, self._sampler = names, sampler
        self._thread = _Thread()
        self._trained: set[str] = set()
        self._given_prompts: set[str] = set()

    def observe(self, call: calls.Call) -> Any:
        """Returns the context in which to run the call of a module."""
        if self._thread.depth or private.is_in_backward():
            return self._layer(call, self._names.of(call.module)[0])
        return self._outermost(call, *self._names.of(call.module))

    def observe_compiled(self, call: calls.Call) -> Any:
        """Returns the context in which to run a compiled function, which `call.module` is."""
        if (
            self._thread.depth
            or private.is_in_backward()
            or calls.current_observer() != self.observe
        ):
            return nullcontext()
        name = f"compiled {getattr(call.module, '__name__', type(call.module).__name__)}"
        return self._outermost(call, name, name)

    @contextmanager
    def _layer(self, call: calls.Call, name: str) -> Iterator[None]:
        sample, module = self._sampler.current, call.module
        first_node = private.next_node_number()
        ignored_calls = calls.this_thread.ignores_calls
        calls.this_thread.ignores_calls = not (sample or scopes.has_named_layers())
        self._thread.depth += 1
        scopes.begin(module, name)
        try:
            yield
        finally:
            scopes.end(module)
            self._thread.depth -= 1
            calls.this_thread.ignores_calls = ignored_calls
            if sample:
                sample.calls_left -= 1
                if numbers := range(first_node, private.next_node_number()):
                    is_parent = (
                        isinstance(module, torch.nn.Module)
                        and next(module.children(), None) is not None
                    )
                    sample.note_nodes(numbers, name, not is_parent)

    @contextmanager
    def _outermost(self, call: calls.Call, name: str, root: str) -> Iterator[None]:
        if torch.utils.data.get_worker_info():  # its transforms are no steps of the program
            calls.this_thread.ignores_calls = True
            yield
            return
        thread, is_training = self._thread, getattr(call.module, "training", False)
        if thread.parts and (root != thread.parts.root or name in (root, thread.parts.first)):
            self.end_parts()
        kind = "decode" if self._is_decoding(name, call) else "model"
        if not thread.parts:
            self._begin(root, (kind, scopes.prefix() + name), is_training)
            self._sampler.note_input((name, *_modes(), *_shapes(call)))
        start, earlier_update = usage(), thread.last_update
        if name != root and not thread.parts:
            thread.parts = _Parts(root, name, start, start)
        own_seconds = calls.this_thread.own_seconds
        with self._layer(call, name):
            yield
        end = usage()
        if sample := self._sampler.current:
            sample.note_own_time(own_seconds)
        if thread.parts:
            thread.parts.end, thread.parts.count = end, thread.parts.count + 1
        elif not call.has_failed and thread.last_update is earlier_update:  # else it is training
            write_step(kind, name, start, end)
        if node := _last_node(call.output):
            self._await_backward(node, root, thread.parts.start if thread.parts else start)
        # A thread of a pool may idle for ever, and no other could end its sample.
        if not (thread.parts or (node and (is_training or is_main_thread()))):
            self._sampler.end((kind, scopes.prefix() + name))
        if (sample := self._sampler.current) and sample.calls_left <= 0:
            self._sampler.finish()
        own_lines.secure()

    def _begin(self, root: str, kind: Hashable, is_training: bool) -> None:
        thread, sampler = self._thread, self._sampler
        if thread.training_start and not (torch.is_grad_enabled() or thread.has_forward):
            thread.calls_without_grad[root] += 1
            if root in self._trained or thread.calls_without_grad[root] > _MAX_HELPER_CALLS:
                thread.training_start = None  # evaluation is no part of the next training step
                sampler.end(thread.training_kind)
        if (sample := sampler.current) and sample.owner == kind:
            sample.passes_left -= 1  # a model may run several times before one backward pass
            if sample.passes_left <= 0 or not is_training:
                sampler.finish()
        if not (thread.last_update and thread.training_start):
            sampler.begin(kind)

    def _is_decoding(self, name: str, call: calls.Call) -> bool:
        """Returns whether a language model is given one token, after a prompt."""
        given = (*map(call.kwargs.get, _TOKENS), *call.args[:1])
        tokens = next((each for each in given if isinstance(each, torch.Tensor)), None)
        if tokens is None or tokens.dim() != 2 or tokens.is_floating_point() or tokens.is_nested:
            return False
        had_prompt = name in self._given_prompts
        if tokens.shape[1] > 1:
            self._given_prompts.add(name)
            return False
        return had_prompt or any(call.kwargs.get(cache) is not None for cache in _CACHES)

    def _await_backward(self, node: Any, root: str, start: Usage) -> None:
        """A pass that can be differentiated may be the start of a longer step."""
        thread = self._thread
        self._trained.add(root)
        thread.training_start, thread.has_forward = thread.training_start or start, True

        def ended() -> None:
            if not thread.last_update:
                write_step("backward", root, start, usage())

        def began(gradients: object) -> None:
            if not torch.compiler.is_compiling() and scopes.is_recording():
                if sample := self._sampler.current:
                    sample.note_backward(scopes.prefix())
                private.after_backward(ended)

        if self._sampler.current or not thread.last_update:
            private.never_compile(began)
            node.register_prehook(began)

    def end_parts(self) -> None:
        """Ends the step that calls of a model's layers from outside it have made."""
        parts, self._thread.parts = self._thread.parts, None
        if parts:
            name = parts.first if parts.count == 1 else f"{parts.root}.forward"
            write_step("model", name, parts.start, parts.end)
            self._sampler.end(("model", scopes.prefix() + parts.first))

    def _is_in_charge(self) -> bool:
        return not torch.compiler.is_compiling() and calls.current_observer() == self.observe

    def before_update(self, optimizer: Any, args: object, kwargs: object) -> None:
        if self._is_in_charge():
            self._thread.training_start = self._thread.training_start or usage()
            self._thread.updating = id(optimizer)
            if sample := self._sampler.current:
                sample.note_update(begins=True)

    def after_update(self, optimizer: Any, args: object, kwargs: object) -> None:
        """Ends a training step. The next begins at once, so it includes loading data."""
        if not self._is_in_charge() or private.is_in_backward():
            return
        with calls.harmless():
            if sample := self._sampler.current:
                sample.note_update(begins=False)
            self._end_training_step(optimizer)

    def _end_training_step(self, optimizer: Any) -> None:
        thread, end = self._thread, usage()
        start, name = thread.training_start or end, self._names.of_optimizer(optimizer)
        optimizers: set[int] = set()
        is_outer, thread.updating = thread.updating is None, None  # it has called another `step`
        if thread.last_update and not thread.has_forward:
            earlier_start, earlier_name, earlier = thread.last_update
            if (
                id(optimizer) in earlier and is_outer
            ):  # that of its base class, which ended the step
                return
            if id(optimizer) not in earlier:  # several optimizers share one backward pass
                start, name, optimizers = earlier_start, f"{earlier_name}+{name}", earlier
        self.end_parts()
        write_step(_TRAINING, name, start, end)
        thread.training_kind = _TRAINING, name
        if not thread.last_update:
            self._sampler.count(
                thread.training_kind
            )  # the first was sampled from its forward pass on
        thread.last_update = start, name, optimizers | {id(optimizer)}
        if (sample := self._sampler.current) and not isinstance(sample.owner, scopes.ScopeKind):
            self._sampler.finish()
        own_lines.secure()
        thread.calls_without_grad.clear()
        self._sampler.begin(thread.training_kind)
        thread.training_start, thread.has_forward = usage(), False


def _modes() -> tuple[Hashable, ...]:
    """Returns the settings that make the same input run other kernels."""
    return torch.is_autocast_enabled("cpu"), torch.is_grad_enabled(), torch.get_num_threads()


def _shapes(call: calls.Call) -> list[Hashable]:
    """Describes the tensors given. A mask is left out, since it grows with each token."""
    given = (*call.args, *(value for key, value in call.kwargs.items() if "mask" not in key))
    tensors = (each for each in given if type(each) is torch.Tensor and not each.is_nested)
    return [(each.shape, each.dtype) for each in tensors]


def _last_node(output: object) -> Any:
    """Returns the autograd node behind a module's output, if there is one."""
    if not torch.is_grad_enabled():
        return None
    tensors = (leaf for leaf in private.tree_leaves(output) if isinstance(leaf, torch.Tensor))
    return next((tensor.grad_fn for tensor in tensors if tensor.grad_fn), None)


private.never_compile(StepFinder.before_update)
private.never_compile(StepFinder.after_update)
