"""Names PyTorch's modules as `named_modules()` does, and knows the model that each is part of."""

from __future__ import annotations

import weakref
from collections import Counter
from itertools import count
from typing import Any


class Names:
    """Modules are told apart by identity, since they may define equality."""

    def __init__(self) -> None:
        self._names: dict[int, tuple[str, str]] = {}  # the name, and that of its model
        self._parents: dict[int, weakref.ref[Any]] = {}
        self._roots: Counter[str] = Counter()
        self._optimizers: dict[int, str] = {}
        self._has_main_model = False

    def note_parent(self, parent: Any, name: str, child: Any) -> None:
        if child is not None:
            if id(child) not in self._parents:  # a program may assign it again in every step
                weakref.finalize(child, self._parents.pop, id(child), None)
            self._parents[id(child)] = weakref.ref(parent)

    def add(self, root: Any) -> None:
        """Names a model's layers. From the second model on, the names start with its class."""
        title = type(root).__name__
        self._roots[title] += 1
        title += f"#{self._roots[title]}" if 1 < self._roots[title] <= 100 else ""
        members = [pair for pair in root.named_modules() if id(pair[1]) not in self._names]
        is_main = not self._has_main_model and len(members) > 1
        self._has_main_model |= is_main
        for name, module in members:
            full_name = name if is_main and name else f"{title}.{name}".rstrip(".")
            self._names[id(module)] = full_name, title
            weakref.finalize(module, self._names.pop, id(module), None)

    def of(self, module: Any) -> tuple[str, str]:
        """Returns the names of a module and of the model that it is part of."""
        if names := self._names.get(id(module)):
            return names
        self.add(self._root_of(module))
        if id(module) not in self._names:  # it has left the parent that it once had
            self.add(module)
        return self._names[id(module)]

    def of_optimizer(self, optimizer: Any) -> str:
        """Returns `Adam`, or `Adam#2` if another of that class is alive, as in a GAN."""
        if id(optimizer) not in self._optimizers:
            title = type(optimizer).__name__
            names = (f"{title}#{number}" if number > 1 else title for number in count(1))
            taken = set(self._optimizers.values())
            self._optimizers[id(optimizer)] = next(name for name in names if name not in taken)
            weakref.finalize(optimizer, self._optimizers.pop, id(optimizer), None)
        return self._optimizers[id(optimizer)]

    def _root_of(self, module: Any) -> Any:
        seen = {id(module)}
        while (link := self._parents.get(id(module))) and (parent := link()) is not None:
            if id(parent) in seen or id(parent) in self._names:
                break
            seen.add(id(parent))
            module = parent
        return module
