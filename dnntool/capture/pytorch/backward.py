"""Puts a scope around each step of the backward pass, named after the module that made the step."""

from __future__ import annotations

import sys
from typing import Any

from dnntool.capture import scopes

_CLAIMED = "dnntool"  # a key in the metadata of an autograd node


def claim_nodes(module: Any, name: str, output: object, numbers: range) -> None:
    """Gives a scope to each autograd node that the module's call made, as listed in `numbers`.

    Its children's nodes have theirs already. A parent's own nodes are named after their operation.
    """
    torch = sys.modules["torch"]
    is_leaf = next(module.children(), None) is None
    leaves = torch.utils._pytree.tree_leaves(output)
    waiting, seen = [leaf.grad_fn for leaf in leaves if isinstance(leaf, torch.Tensor)], set()
    while waiting:
        node = waiting.pop()
        if node is None or node in seen or node._sequence_nr() not in numbers:
            continue
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if _CLAIMED not in node.metadata:
            hooks = node.metadata[_CLAIMED] = _Hooks(name if is_leaf else f"{name}.{node.name()}")
            node.register_prehook(hooks.begin)
            node.register_hook(hooks.end)


class _Hooks:
    """The hooks of one node. They hold no reference to it, which would keep the graph alive."""

    def __init__(self, name: str) -> None:
        self._name = name

    def begin(self, *gradients: object) -> None:
        if not sys.modules["torch"].compiler.is_compiling() and scopes.is_recording():
            is_named = f".{scopes.prefix()}".endswith(".backward.")  # by a scope of the user's
            scopes.begin(self, self._name if is_named else f"backward.{self._name}")

    def end(self, *gradients: object) -> None:
        if not sys.modules["torch"].compiler.is_compiling():
            scopes.end(self)
