"""Put on PYTHONPATH by `dnntool run --modules`: adds module scopes once PyTorch is imported.

It runs in the program's Python, which may be older than ours and need not have dnntool.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))
_entered: list[Any] = []  # open for as long as the program runs


def _load(spec: Any) -> None:
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


def _add_scopes() -> None:
    if not importlib.util.find_spec("dnntool"):
        _load(importlib.machinery.PathFinder.find_spec("dnntool", [os.path.dirname(_PACKAGE)]))
    from dnntool.capture.pytorch.modules import module_scopes

    _entered.append(module_scopes())
    _entered[-1].__enter__()


class _AfterTorch:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (f for f in sys.meta_path if f is not self and hasattr(f, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_hook(module: ModuleType) -> None:
                execute(module)
                try:
                    _add_scopes()
                except Exception as error:  # such as an old PyTorch: the program must still run
                    print(f"dnntool: --modules is off: {error!r}", file=sys.stderr)

            loader.exec_module = execute_and_hook
        return spec


sys.meta_path.insert(0, _AfterTorch())
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
if _shadowed := importlib.machinery.PathFinder.find_spec("sitecustomize"):
    _load(_shadowed)
