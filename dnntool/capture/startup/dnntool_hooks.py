"""Hooks that act when the recorded program imports a framework.

This runs at the start of the program's Python, which may be as old as 3.7 and need not have
dnntool. So it imports nothing that Python has not loaded by then.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

WANTED = "DNNTOOL_HOOKS"  # a variable that lists the hooks to install
OUTPUT = "DNNTOOL_OUTPUT"  # a variable with the `identity` of the output that is recorded
ENTRY = "DNNTOOL_ENTRY"  # a variable with a path that opens that output, and dnntool's Python
MODELS = "DNNTOOL_MODELS"  # a variable with the folder that `optimize` wants models copied into
PICKLER = "DNNTOOL_PICKLER"  # a variable with the folder that holds cloudpickle
EVERYTHING = "2,all"  # before 3.2 only the number is read
# These link oneDNN in and export no switch for its log.
WITHOUT_SWITCH = ("tensorflow", "openvino", "jaxlib", "onnxruntime")
_NO_EXECUTIONS = "profile_create,dispatch,check,error,warn"
_FIRST_BROKEN_OPENVINO = [2026, 4]  # no release has the fix yet
_NOTE = (
    "dnntool_verbose,v1,warning,executions not recorded: OpenVINO {} fails or returns wrong "
    "results when oneDNN logs them. After its import only creations and dispatch were logged "
    "(and PyTorch's executions). Its own PERF_COUNT option gives the time of each node.\n"
)

_PACKAGE_PARENT = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
_detour = ""  # the `identity` of this output, once its verbose lines are sent to the recording
_RANKS = ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_STEP_ID")


class AfterImport:
    """Calls `action` with a module when it has been imported, or at once if it already is."""

    def __init__(self, name: str, action: Callable[[Any], object]) -> None:
        self._name, self._action = name, action
        self._is_searching = False
        if name in sys.modules:
            self._act(sys.modules[name])
        else:
            sys.meta_path.insert(0, self)

    def cancel(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name or self._is_searching:
            return None
        self._is_searching = True
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
        finally:
            self._is_searching = False
        loader: Any = spec and spec.loader
        if hasattr(loader, "exec_module"):
            execute = loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                if module.__name__ == name:  # an archive has one loader for all its modules
                    self._act(module)

            loader.exec_module = execute_and_act
        return spec

    def _act(self, module: Any) -> None:
        try:
            self._action(module)
        except Exception as error:  # such as in an old PyTorch: the program must still run
            print(f"dnntool: its hook for {self._name} failed: {error!r}", file=sys.stderr)


class OpenVinoGuard:
    """Stops the logging of executions before an OpenVINO that it breaks reads its settings."""

    def __init__(self) -> None:
        self._hooks: list[AfterImport] = []
        self._hooks.append(AfterImport("openvino", self._protect))

    def cancel(self) -> None:
        for hook in self._hooks:
            hook.cancel()

    def _protect(self, openvino: Any) -> None:
        version = getattr(openvino, "__version__", "").partition("-")[0]
        numbers = [int(part) for part in version.split(".") if part.isdigit()]
        flags = os.environ.get("ONEDNN_VERBOSE", "")
        if numbers < _FIRST_BROKEN_OPENVINO or not flags.startswith(EVERYTHING):
            return
        os.environ["ONEDNN_VERBOSE"] = _NO_EXECUTIONS + flags[len(EVERYTHING) :]
        if _is_recorded():  # otherwise the program may be reading this output itself
            os.write(1, _NOTE.format(version).encode())
        self._hooks.append(AfterImport("torch", _log_torch_executions))


def identity(file: int | str) -> str:
    """Returns a text that is the same for all descriptors and paths of one pipe or terminal."""
    try:
        status = os.stat(file)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def _log_torch_executions(torch: Any) -> None:
    if torch.backends.mkldnn.is_available():
        torch.backends.mkldnn.verbose(2).__enter__()


def load_package(name: str, folder: str) -> None:
    """Imports a package from a folder, without making the rest of that folder importable."""
    import importlib.machinery
    import importlib.util

    if name not in sys.modules:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, [folder])
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _load_dnntool() -> None:
    load_package("dnntool", _PACKAGE_PARENT)  # ours, not another version that this Python may have


def _is_recorded() -> bool:
    """Returns whether our lines would reach the recording, and not a program that reads them."""
    is_rank = any(name in os.environ for name in _RANKS)  # a launcher passes its output on
    return is_rank or identity(1) in (os.environ.get(OUTPUT), _detour or None)


def _await_framework(first_output: str) -> None:
    """Keeps oneDNN's lines out of a file or pipe that this process was started with."""

    def make_detour(framework: Any) -> None:
        global _detour
        is_our_log = os.environ.get("ONEDNN_VERBOSE", "").startswith(EVERYTHING)
        if is_our_log and identity(1) == first_output and not _is_recorded():
            _load_dnntool()
            from dnntool.capture.stdout_redirect import send_lines_to

            entry, python = os.environ[ENTRY].split(os.pathsep, 1)
            is_open = identity(entry) == os.environ[OUTPUT]  # or the recording has ended
            send_lines_to(entry if is_open else os.devnull, python)
            _detour = identity(1)

    for name in ("torch._C", *WITHOUT_SWITCH):
        AfterImport(name, make_detour)


def _record_pytorch(torch: Any) -> None:
    if _is_recorded():
        import atexit

        _load_dnntool()
        from dnntool.capture.pytorch.recorder import recording

        recorder = recording(AfterImport, ends_at_exit=True)
        recorder.__enter__()
        atexit.register(recorder.__exit__, None, None, None)


def _load_pickler() -> None:
    import importlib.util

    if not importlib.util.find_spec("cloudpickle"):
        load_package("cloudpickle", os.environ[PICKLER])


def _take_models(folder: str) -> None:
    from pathlib import Path

    _load_dnntool()
    _load_pickler()
    from dnntool.capture.models.taker import Taker

    Taker(Path(folder)).install()


def install() -> None:
    folder = os.environ.get(MODELS)
    if folder:
        AfterImport("torch", lambda torch: _take_models(folder))
    wanted = os.environ.get(WANTED, "").split()
    # Of hooks on one module, the one that is made first acts first.
    if os.environ.get(ENTRY) and identity(1) and not _is_recorded():
        _await_framework(identity(1))
    if "modules" in wanted:
        AfterImport("torch", _record_pytorch)
    if "openvino" in wanted:
        OpenVinoGuard()
    if "worker" in wanted:  # of `optimize`, in the Python of the user's script
        _load_dnntool()
        _load_pickler()
