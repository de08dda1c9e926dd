"""A scope around each call of a PyTorch module, named as in `named_modules()`.

The hooks are global ones: hooks on a module would turn off the fast path of transformer layers.
"""

from __future__ import annotations

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from dnntool.capture import scopes
from dnntool.errors import DnntoolError


class _Names:
    """Modules are told apart by identity, since they may define equality."""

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
        """The layers of the first model go by their own names; others follow their model's."""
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
        if id(module) not in self._names:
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


@contextmanager
def module_scopes(model: Any = None) -> Iterator[None]:
    """Covers every module that runs. `model` is the one whose layers get the short names."""
    torch = sys.modules.get("torch")
    if torch is None or not (model is None or isinstance(model, torch.nn.Module)):
        raise DnntoolError(
            f"profile() takes a torch.nn.Module, not {type(model).__name__}; "
            'name other regions with dnntool.scope("name")'
        )
    names, is_compiling, opened = _Names(), torch.compiler.is_compiling, scopes.opened
    if model is not None:
        names.add(model)

    def before(module: Any, inputs: object) -> None:
        if not is_compiling():
            prefix = opened.scopes[-1][2] if opened.scopes else ""
            scopes.begin(module, prefix + names.of(module), prefix)

    def after(module: Any, inputs: object, output: object) -> None:
        if not is_compiling():
            scopes.end(module)

    hooks = torch.nn.modules.module
    with ExitStack() as undo:
        undo.enter_context(hooks.register_module_module_registration_hook(names.note_parent))
        undo.enter_context(hooks.register_module_forward_pre_hook(before))
        undo.enter_context(hooks.register_module_forward_hook(after, always_call=True))
        yield
