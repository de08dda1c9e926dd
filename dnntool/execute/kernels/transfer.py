"""Carry a user's kernels into the worker, wherever they were defined.

What a script or notebook defines travels by value. A module travels by name, with its file in
case the worker cannot import it, as happens with test modules. C libraries are opened again.
"""

from __future__ import annotations

import ctypes
import importlib.util
import inspect
import io
import marshal
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, TypeVar, cast

import cloudpickle
import numpy as np

from dnntool.errors import DnntoolError
from dnntool.execute import libc
from dnntool.execute.kernels import class_settings

T = TypeVar("T")


class _Symbol(ctypes.Structure):
    _fields_ = (
        ("library", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def _from_anywhere(library: Any) -> Any:
    return os.path.abspath(library) if os.sep in str(library) else library


def _declare(sources: list[str]) -> Any:
    import cffi

    ffi = cffi.FFI()
    for source in sources:
        ffi.cdef(source, override=True)
    return ffi


def _reduce_cffi(obj: Any) -> Any:
    """Pickle an FFI or a library that it opened; cffi keeps their origin only in closures."""
    if type(obj).__name__ == "FFI":
        return _declare, (obj._cdefsources,)
    ffi = inspect.getclosurevars(type(obj).__dir__).nonlocals["ffi"]
    handle = inspect.getclosurevars(type(obj).__cffi_close__).nonlocals["backendlib"]
    name = repr(handle).removeprefix("<clibrary '").removesuffix("'>")
    return type(ffi).dlopen, (ffi, None if name == "<None>" else _from_anywhere(name))


def _open_function(library: str, name: str, holds_gil: bool, argtypes: Any, restype: Any) -> Any:
    function = (ctypes.PyDLL if holds_gil else ctypes.CDLL)(library)[name]
    function.restype = restype
    if argtypes is not None:
        function.argtypes = argtypes
    return function


def _reduce_function(function: Any) -> Any:
    symbol, address = _Symbol(), ctypes.cast(function, ctypes.c_void_p).value
    if not (libc.call("dladdr", address, ctypes.byref(symbol)) and hasattr(function, "__name__")):
        raise TypeError(f"{function} is not exported by a shared library")
    holds_gil = bool(function._flags_ & ctypes._FUNCFLAG_PYTHONAPI)  # type: ignore[attr-defined]
    where = _from_anywhere(os.fsdecode(symbol.library)), function.__name__
    return _open_function, (*where, holds_gil, function.argtypes, function.restype)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):  # with its file name, which reports show
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ctypes.CDLL):
            functions = {name: f for name, f in vars(obj).items() if not name.startswith("_")}
            return type(obj), (_from_anywhere(obj._name),), functions
        if type(obj).__module__ == "cffi.api":
            return _reduce_cffi(obj)
        if isinstance(obj, ctypes._CFuncPtr):  # type: ignore[attr-defined]
            return _reduce_function(obj)
        if isinstance(obj, type) and issubclass(obj, ctypes._Pointer):
            return ctypes.POINTER, (obj._type_,)
        if isinstance(obj, type) and obj.__name__.startswith("ndpointer_"):
            fields = (getattr(obj, f"_{name}_") for name in ("dtype", "ndim", "shape", "flags"))
            return np.ctypeslib.ndpointer, tuple(fields)
        reduced = super().reducer_override(obj)
        if reduced is NotImplemented and class_settings.is_users_kernel(obj):  # it goes by name
            return class_settings.apply, (obj.__module__, obj.__qualname__, class_settings.of(obj))
        return reduced


def pack(value: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except (TypeError, ValueError, AttributeError, KeyError, pickle.PicklingError) as error:
        raise DnntoolError(
            f"cannot send the kernel to the worker process: {error}. Make that object inside the "
            "kernel, or define the kernel at the top level of a module"
        ) from error
    return file.getvalue()


def made_in_worker(make: Callable[[], T]) -> T:
    """Return a placeholder for a job's argument, which arrives in the worker as `make()`.

    `make` is pickled once, and the worker keeps the latest value for the jobs that follow.
    """
    return cast(T, _Placeholder(pack(make)))


@dataclass(frozen=True)
class _Placeholder:
    packed: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return _make, (self.packed,)


@lru_cache(maxsize=1)
def _make(packed: bytes) -> object:
    return pickle.loads(packed)()


def module_files() -> dict[str, str]:
    """Return the source file of each loaded module, and "" for a package without one."""
    found = {}
    for name, module in sys.modules.copy().items():
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and name != "__main__":
            found[name] = file
            while name := name.rpartition(".")[0]:
                found.setdefault(name, "")
    return found


class ParentsModules:
    """Finds the modules that the parent has loaded and the worker cannot import by itself."""

    def __init__(self) -> None:
        self.files: dict[str, str] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.files:
            return None
        if not self.files[name]:
            return ModuleSpec(name, None, is_package=True)
        return importlib.util.spec_from_file_location(name, self.files[name])
