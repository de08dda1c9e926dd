"""Loads a user's kernels and functions by their command-line names, and makes such names."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import pickle
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute.kernels import transfer
from dnntool.execute.kernels.class_settings import is_kernel
from dnntool.execute.store import stored_file
from dnntool.runtime import Implementation

_SNAPSHOT = ".snapshot"


def load(spec: str) -> Any:
    """Load `file.py` or `package.module`, either with an optional `:Name`, or a snapshot."""
    source, colon, name = spec.rpartition(":")
    if not (colon and name.isidentifier()):
        source, name = spec, ""
    is_file = source.endswith((".py", _SNAPSHOT))
    if is_file and not Path(source).is_file():
        raise DnntoolError(f"{source}: no such file")
    try:
        with redirect_stdout(sys.stderr):  # what it prints must stay out of our JSON
            if source.endswith(_SNAPSHOT):
                return _restore(Path(source))
            module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise DnntoolError(f"loading {source} raised {type(error).__name__}: {error}") from error
    if name and not hasattr(module, name):
        raise DnntoolError(f"{source} defines no {name}")
    return getattr(module, name) if name else module


def load_kernels(spec: str) -> list[type[Implementation]]:
    """Return the class that is named, or all the named implementations that a module defines."""
    found = load(spec)
    candidates = [found]
    if isinstance(found, ModuleType):
        classes = [value for value in vars(found).values() if isinstance(value, type)]
        candidates = [cls for cls in classes if cls.__module__ == found.__name__]
    kernels = [c for c in candidates if is_kernel(c) and c.kind and c.name]
    if not kernels:
        raise DnntoolError(f"{spec} has no subclass of Implementation with a `name` and a `kind`")
    return kernels


def spec_of(value: Any) -> str:
    """Return a name for `load`. A value with no importable name is saved as a snapshot."""
    module = sys.modules.get(getattr(value, "__module__", ""))
    name, file = getattr(value, "__qualname__", ""), getattr(module, "__file__", None) or ""
    if module and module.__name__ != "__main__" and getattr(module, name, None) is value:
        if module.__name__.startswith("dnntool.") or "site-packages" in Path(file).parts:
            return f"{module.__name__}:{name}"
        if "." not in module.__name__ and file.endswith(".py"):
            return f"{Path(file).resolve()}:{name}"
    return snapshot_of(value)


def snapshot_of(value: Any) -> str:
    data = pickle.dumps((sys.path, transfer.module_files(), transfer.pack(value)))
    stem = f"kernel-{hashlib.sha256(data).hexdigest()[:12]}"
    return str(stored_file(stem + _SNAPSHOT, lambda path: path.write_bytes(data)))


def _import_file(path: Path) -> ModuleType:
    path = path.resolve()
    sys.path.append(str(path.parent))  # for its neighbours
    name = f"kernels_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _restore(path: Path) -> Any:
    folders, files, packed = pickle.loads(path.read_bytes())
    sys.path += [folder for folder in folders if folder not in sys.path]
    sys.meta_path.append(modules := transfer.ParentsModules())
    modules.files = files
    return pickle.loads(packed)
