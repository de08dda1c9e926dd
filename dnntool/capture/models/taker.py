"""Watches the models of a running script, and copies the costliest with a few of its inputs."""

from __future__ import annotations

import atexit
import gc
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.utils.parametrize import ParametrizationList
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dnntool.capture.models import copies
from dnntool.capture.models.candidate import Candidate, Shapes, shapes_of
from dnntool.capture.models.loss_tape import LossTape
from dnntool.capture.models.methods import Methods
from dnntool.capture.pytorch import calls, private
from dnntool.capture.usage import Usage, usage

_OPTIMIZER_SEARCHES = 3
_WORTH_A_COPY = 0.1  # of the costliest model's time


@dataclass
class _Pass:
    """A call of a model. In training it lasts until the optimizer's step."""

    candidate: Candidate
    model: Any
    shapes: Shapes
    sample: str  # the file with its inputs, if they were saved
    start: Usage
    end: Usage
    optimizer: Any = None
    tape: LossTape | None = None


class _Model:
    def __init__(self, model: Any) -> None:
        self.has_weights = next(model.parameters(), None) is not None
        self.has_weights |= isinstance(model, torch.jit.ScriptModule)  # frozen ones hide theirs
        self.has_weights &= not isinstance(model, ParametrizationList)  # it runs in `__init__`
        self.candidates: dict[object, Candidate] = {}
        self.optimizer: Callable[[], Any] = lambda: None
        self.searches = 0


class Taker:
    def __init__(self, folder: Path) -> None:
        self._folder, self._process = folder, os.getpid()
        self._models: dict[int, _Model] = {}
        self._candidates: list[Candidate] = []
        self._methods = Methods(self._around)
        self._lock = threading.RLock()
        self._passes: dict[int, _Pass] = {}  # by thread
        self._tapes: dict[int, LossTape] = {}
        self._undo = ExitStack()

    def install(self) -> None:
        """Watches until the process ends."""
        keep = self._undo.enter_context
        keep(calls.observing(self._observe))
        keep(register_module_module_registration_hook(self._methods.watch_generate))
        keep(register_optimizer_step_pre_hook(self._before_update))
        keep(register_optimizer_step_post_hook(self._after_update))
        atexit.register(self._finish)

    def _finish(self) -> None:
        if os.getpid() == self._process:
            with calls.harmless():
                self._stop_tape()
                for unfinished in self._passes.values():
                    self._count(unfinished)
                for candidate in self._candidates:
                    candidate.describe(now=True)

    def _observe(self, call: calls.Call) -> Any:
        return self._watching(call, "")

    def _around(self, model: Any, name: str, run: Callable[[], Any], args: Any, kwargs: Any) -> Any:
        if calls.this_thread.ignores_calls or not isinstance(model, torch.nn.Module):
            return run()
        call, context = calls.Call(model, args, kwargs), ExitStack()
        with calls.harmless():
            context.enter_context(self._watching(call, "" if name == "forward" else name))
        call.has_failed = True
        try:
            call.output, call.has_failed = run(), False
        finally:
            with calls.harmless():
                context.close()
        return call.output

    @contextmanager
    def _watching(self, call: calls.Call, method: str) -> Iterator[None]:
        is_elsewhere = os.getpid() != self._process or torch.utils.data.get_worker_info()
        if is_elsewhere or private.is_in_backward() or not self._known(call.module).has_weights:
            yield
            return
        self._stop_tape()
        shapes, modes, sample = shapes_of((call.args, call.kwargs)), copies.modes(), ""
        with self._lock:
            candidate = self._candidate(call.module, method, modes)
            if candidate.wants_sample(shapes):
                inputs = {"method": method, "args": call.args, "kwargs": call.kwargs}
                sample = candidate.write(copies.compact(inputs) | {"modes": modes}, "its inputs")
        calls.this_thread.ignores_calls, start = True, usage()
        try:
            yield
        finally:
            calls.this_thread.ignores_calls = False
        if not call.has_failed:
            with self._lock:
                self._returned(call, _Pass(candidate, call.module, shapes, sample, start, usage()))

    def _returned(self, call: calls.Call, done: _Pass) -> None:
        thread = threading.get_ident()
        leaves = private.tree_leaves(call.output) if torch.is_grad_enabled() else []
        nodes = [each.grad_fn for each in leaves if torch.is_tensor(each) and each.grad_fn]
        if earlier := self._passes.pop(thread, None):  # no optimizer step has followed it
            self._count(earlier)
        if nodes and done.sample:
            for node in nodes:
                node.register_prehook(done.candidate.note_backward)
        done.optimizer = self._optimizer_of(done.model) if nodes else None
        if not done.optimizer:
            self._count(done)
            return
        self._passes[thread] = done
        if done.sample:
            done.tape = self._tapes[thread] = LossTape(done.model, call.output).__enter__()

    def _before_update(self, optimizer: Any, args: object, kwargs: object) -> None:
        if not torch.compiler.is_compiling():
            self._stop_tape()

    def _after_update(self, optimizer: Any, args: object, kwargs: object) -> None:
        if torch.compiler.is_compiling() or os.getpid() != self._process:
            return
        with calls.harmless(), self._lock:
            done = self._passes.get(threading.get_ident())
            if done and done.optimizer is optimizer:
                done.end = usage()
                self._count(self._passes.pop(threading.get_ident()))

    def _count(self, done: _Pass) -> None:
        candidate, loss = done.candidate, done.tape and done.tape.loss
        if loss:
            candidate.add_loss(done.sample, loss, type(done.optimizer).__name__)
        page_faults = done.end.page_faults - done.start.page_faults
        candidate.count(done.shapes, done.end.time - done.start.time, page_faults, done.sample)
        # One that comes close may yet lead, when later calls have shown the others' warm-up.
        leader = max(each.seconds for each in self._candidates)
        if not candidate.has_copy and candidate.seconds >= leader * _WORTH_A_COPY:
            candidate.copy(done.model, done.optimizer)
        candidate.describe()

    def _stop_tape(self) -> None:
        tape = self._tapes.get(threading.get_ident())
        if tape and tape.stop():
            del self._tapes[threading.get_ident()]

    def _known(self, model: Any) -> _Model:
        if id(model) not in self._models:
            self._models[id(model)] = _Model(model)
            weakref.finalize(model, self._models.pop, id(model), None).atexit = False
        return self._models[id(model)]

    def _candidate(self, model: Any, method: str, modes: dict[str, Any]) -> Candidate:
        known, first = self._known(model), next(model.parameters(), None)
        key = method, model.training, getattr(first, "dtype", None), *modes.values()
        if key not in known.candidates:
            self._methods.watch_callers()
            folder = self._folder / f"{self._process}-{len(self._candidates)}"
            title = ".".join(filter(None, [type(model).__name__, method]))
            known.candidates[key] = Candidate(folder, title, self._save)
            self._candidates.append(known.candidates[key])
        return known.candidates[key]

    def _save(self, value: object, path: Path) -> None:
        with self._methods.unwrapped():
            copies.save(value, path)

    def _optimizer_of(self, model: Any) -> Any:
        """Finds the optimizer of a model before its first step, which may be the only one."""
        known = self._known(model)
        if known.optimizer() is None and known.searches < _OPTIMIZER_SEARCHES:
            known.searches += 1
            weights = set(map(id, model.parameters()))
            for each in gc.get_objects():
                if issubclass(type(each), torch.optim.Optimizer):
                    groups = vars(each).get("param_groups", [])
                    if any(id(weight) in weights for group in groups for weight in group["params"]):
                        known.optimizer = weakref.ref(each)
        return known.optimizer()


private.never_compile(Taker._before_update)
private.never_compile(Taker._after_update)
