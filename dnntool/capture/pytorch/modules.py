"""Puts a scope around each call of a PyTorch module, named as in `named_modules()`.

The hooks are global ones: hooks on a module would turn off the fast path of transformer layers.
"""

from __future__ import annotations

import sys
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dnntool.capture import scopes
from dnntool.capture.pytorch.backward import claim_nodes
from dnntool.errors import DnntoolError

# PyTorch warns at each call of a compiled model that hooks run once more. Ours allow for that.
_HOOKS_WARNING = r"Using `torch.compile\(module\)` when there are global hooks"


class _Names:
    """Names the modules. They are told apart by identity, since they may define equality."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._parents: dict[int, weakref.ref[Any]] = {}
        self._roots: Counter[str] = Counter()
        self._has_main_model = False

    def note_parent(self, parent: Any, name: str, child: Any) -> None:
        if child is not None:
            self._parents[id(child)] = weakref.ref(parent)
            weakref.finalize(child, self._parents.pop, id(child), None)

    def add(self, root: Any) -> None:
        """Names a model's layers. From the second model on, the names start with its class."""
        title = type(root).__name__
        self._roots[title] += 1
        title += f"#{self._roots[title]}" if 1 < self._roots[title] <= 100 else ""
        members = [pair for pair in root.named_modules() if id(pair[1]) not in self._names]
        is_main = not self._has_main_model and len(members) > 1
        self._has_main_model |= is_main
        for name, module in members:
            self._names[id(module)] = name if is_main and name else f"{title}.{name}".rstrip(".")
            weakref.finalize(module, self._names.pop, id(module), None)

    def of(self, module: Any) -> str:
        if name := self._names.get(id(module)):
            return name
        self.add(self._root_of(module))
        if id(module) not in self._names:  # it has left the parent that it once had
            self.add(module)
        return self._names[id(module)]

    def _root_of(self, module: Any) -> Any:
        seen = {id(module)}
        while (link := self._parents.get(id(module))) and (parent := link()) is not None:
            if id(parent) in seen or id(parent) in self._names:
                break
            seen.add(id(parent))
            module = parent
        return module


_namings: list[_Names] = []  # of nested recordings, which share the hooks; the last one counts


@contextmanager
def module_scopes(model: Any = None) -> Iterator[None]:
    """Gives a scope to every module that runs. The layers of `model` get the short names."""
    torch = sys.modules.get("torch")
    if torch is None or not (model is None or isinstance(model, torch.nn.Module)):
        raise DnntoolError(
            f"profile() takes a torch.nn.Module, not {type(model).__name__}; "
            'name other regions with dnntool.scope("name")'
        )
    names = _Names()
    if model is not None:
        names.add(model)
    with ExitStack() as undo:
        _namings.append(names)
        undo.callback(_namings.remove, names)
        hooks = torch.nn.modules.module
        undo.enter_context(hooks.register_module_module_registration_hook(names.note_parent))
        if len(_namings) == 1:
            undo.enter_context(_hooks(torch))
        yield


def _remove_filter(ours: object) -> None:
    """Removes our warning filter. `catch_warnings` would also remove the program's own."""
    warnings.filters = [each for each in warnings.filters if each is not ours]


@contextmanager
def _hooks(torch: Any) -> Iterator[None]:
    is_compiling, next_node = torch.compiler.is_dynamo_compiling, torch.autograd._get_sequence_nr
    is_training = torch.is_grad_enabled
    running: dict[tuple[int, int], tuple[str, int]] = {}

    def before(module: Any, inputs: object) -> None:
        if not is_compiling():
            name = _namings[-1].of(module)
            if is_training():
                running[threading.get_ident(), id(module)] = name, next_node()
            scopes.begin(module, name)

    def after(module: Any, inputs: object, output: object) -> None:
        if not is_compiling():
            scopes.end(module)
            began = running.pop((threading.get_ident(), id(module)), None) if running else None
            if began and (numbers := range(began[1], next_node())):
                claim_nodes(module, began[0], output, numbers)

    hooks = torch.nn.modules.module
    with ExitStack() as undo:
        warnings.filterwarnings("ignore", _HOOKS_WARNING)
        undo.callback(_remove_filter, warnings.filters[0])
        undo.enter_context(hooks.register_module_forward_pre_hook(before))
        undo.enter_context(hooks.register_module_forward_hook(after, always_call=True))
        yield
