"""Writes a model and its inputs to files that another process of the same Python can load.

A folder has `model.pt`, a file for each sample of the inputs, and `about.json`. This runs in the
user's Python, so it needs only PyTorch and cloudpickle.
"""

from __future__ import annotations

import contextvars
import copyreg
import io
import json
import marshal
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import torch

from dnntool.capture.models.private import tree_map_only

_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_CACHE_LINE = 64
_INSTALLED = {"site-packages", "dist-packages"}


def _load_scripted(data: bytes) -> Any:
    return torch.jit.load(io.BytesIO(data))


def _global(module: str, name: str) -> Any:
    __import__(module)
    return getattr(sys.modules[module], name)


class _Pickler(cloudpickle.Pickler):
    """Also pickles the parts of a model that PyTorch and Hugging Face do not."""

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:  # with its file name, which reports show
            return marshal.loads, (marshal.dumps(obj),)
        if issubclass(kind, torch.jit.ScriptModule):
            torch.jit.save(obj, data := io.BytesIO())
            return _load_scripted, (data.getvalue(),)
        if issubclass(kind, torch.nn.Module) and torch.nn.utils.parametrize.is_parametrized(obj):
            return copyreg.__newobj__, (kind,), vars(obj)  # type: ignore[attr-defined]
        if kind is contextvars.ContextVar or kind.__name__ == "CompileableContextVar":
            for module_name, module in sys.modules.copy().items():
                for name, value in getattr(module, "__dict__", {}).copy().items():
                    if value is obj and not _is_beside_script(module):
                        return _global, (module_name, name)
        return super().reducer_override(obj)


def save(value: object, path: Path) -> None:
    """Writes `value`. The user's own code goes with it, so that loading it imports none."""
    pickling = SimpleNamespace(Pickler=_Pickler, __name__=cloudpickle.__name__)
    modules = list(sys.modules.values())
    try:
        with _by_value([each for each in modules if _is_beside_script(each)]):
            torch.save(value, path, pickle_module=pickling)
    except Exception:  # such a module may hold what cannot be pickled, and can still be imported
        running = running_files()
        with _by_value([each for each in modules if _file_of(each) in running]):
            torch.save(value, path, pickle_module=pickling)


@contextmanager
def _by_value(modules: list[ModuleType]) -> Iterator[None]:
    with ExitStack() as undo:
        for module in modules:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                with suppress(ValueError):  # it is loaded under another name than its own
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")
    return os.path.abspath(file) if isinstance(file, str) and file.endswith(".py") else ""


def _is_beside_script(module: Any) -> bool:
    file, script = _file_of(module), _file_of(sys.modules.get("__main__"))
    if not file or _INSTALLED & set(file.split(os.sep)) or file.startswith(_STANDARD_LIBRARY):
        return False
    package = module.__name__.partition(".")[0]
    folders = (os.path.dirname(script) or os.getcwd(), os.getcwd())
    if hasattr(sys.modules.get(package), "__path__"):  # one deeper down is an installed checkout
        folders = (os.path.join(folders[0], package), os.path.join(folders[1], package))
    is_inside = file.startswith(tuple(os.path.join(each, "") for each in folders))
    return is_inside and package not in ("dnntool", "torch")


def compact(inputs: Any) -> Any:
    """Replaces each slice of a large tensor by a copy. Saving it would save the whole data set."""

    def own(tensor: Any) -> Any:
        is_dense = tensor.layout == torch.strided and not tensor.is_nested
        is_slice = is_dense and tensor.untyped_storage().nbytes() > 2 * tensor.nbytes
        return tensor.detach().clone() if is_slice else tensor

    return tree_map_only(torch.Tensor, own, inputs)


def running_files() -> set[str]:
    """Returns the script, and the modules whose import has not ended. None may run again."""
    files = {_file_of(sys.modules.get("__main__"))}
    frame: Any = sys._getframe()
    while frame:
        code = frame.f_code
        # A name such as <string> is no file. Libraries give it to the code that they generate.
        if code.co_name == "<module>" and not code.co_filename.startswith("<"):
            files.add(os.path.abspath(code.co_filename))
        frame = frame.f_back
    return files - {""}


def modes() -> dict[str, Any]:
    """Returns the settings of this thread that decide how a model runs."""
    is_autocast = torch.is_autocast_enabled("cpu")
    return {
        "grad": torch.is_grad_enabled(),
        "inference_mode": torch.is_inference_mode_enabled(),
        "autocast": str(torch.get_autocast_dtype("cpu")).split(".")[1] if is_autocast else "",
    }


def _offsets(model: Any) -> dict[str, int]:
    """Returns how far into a cache line each misaligned weight starts, which saving it forgets."""
    if not isinstance(model, torch.nn.Module):
        return {}
    offsets = {
        name: tensor.untyped_storage().data_ptr() % _CACHE_LINE
        for name, tensor in (*model.named_parameters(), *model.named_buffers())
        if type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and tensor.numel()
    }
    return {name: offset for name, offset in offsets.items() if offset}


def surroundings(model: Any) -> dict[str, Any]:
    """Returns what a worker needs in order to run a model as this process does."""
    try:
        precision = torch.get_float32_matmul_precision()
    except RuntimeError:  # it was set for one back end only
        precision = "highest"
    return {
        "python": sys.executable,
        "path": [os.path.abspath(each) for each in sys.path],
        "directory": os.getcwd(),
        "environment": dict(os.environ),
        "never_run": sorted(running_files()),
        "offsets": _offsets(model),
        "threads": torch.get_num_threads(),
        "matmul_precision": precision,
        "onednn": torch.backends.mkldnn.enabled,
        "default_dtype": str(torch.get_default_dtype()).split(".")[1],
    }


def describe(folder: Path, about: dict[str, Any]) -> None:
    """Writes `about.json`, whole or not at all."""
    draft = folder / "about.draft"
    draft.write_text(json.dumps(about))
    draft.replace(folder / "about.json")


def obstacle(model: Any) -> str:
    """Returns why a model cannot be optimized here, or nothing."""
    devices = {each.device.type for each in model.parameters()} - {"cpu"}
    return f"it is on {min(devices)}, and the recipes are for the CPU" if devices else ""
