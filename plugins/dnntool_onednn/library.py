"""Loads libdnnl once, and calls it with errors turned into exceptions."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from itertools import chain
from typing import Any

from dnntool.errors import DnntoolError
from dnntool.execute.builds import Build, Lib, UnusableBuild, Writer, find_builds, rank
from dnntool.model.isa import X86_NAMES, canonical
from dnntool.runtime import Engine
from dnntool_onednn.capi import LocalFunctions, ffi
from dnntool_onednn.namespace import Namespace

LOG_VARIABLE = "DNNTOOL_LIBDNNL_LOG"

_CPU, _IN_ORDER, _PAUSE_SOFT = 1, 1, 1
_ENUMERATIONS: dict[str, Iterable[int]] = {
    "dt": range(64),
    "prop_kind": range(64, 194),
    "fmt_tag": range(2048),
    "rnn_direction": range(8),
    "fpmath_mode": range(16),
    "accumulation_mode": range(16),
    "alg_kind": [
        *chain(range(0x120), range(0x1FF, 0xC00, 0x100)),
        *chain(range(0x1FFF0, 0x20010), range(0x2FFF0, 0x30010)),
    ],
}
_loading = threading.Lock()
_loaded: dict[tuple[Build, str | None], Library] = {}


class LibraryError(DnntoolError):
    """libdnnl refused a call, or this version has no such feature."""


class StatusError(LibraryError):
    """A call into the library failed. What it printed meanwhile says more."""


class LibraryEngine(Engine):
    """An engine that runs on a loaded libdnnl."""

    library: Library


def load(lib: Lib | None = None, isa: str | None = None) -> Library:
    """Load a build once for this process, limited to `isa` if given. The default is the newest."""
    if isa is not None and isa not in (*X86_NAMES, "default"):
        raise LibraryError(f"libdnnl has no instruction set {isa!r}; choose {', '.join(X86_NAMES)}")
    try:
        build = rank(find_builds(lib), Writer())[0].build
    except UnusableBuild as error:
        raise LibraryError(str(error)) from None
    with _loading:
        same = (each for (b, _), each in _loaded.items() if b == build and each.isa == isa)
        library = _loaded.get((build, isa)) or next(same, None) or _load(build, isa)
        _loaded[build, isa] = library
    if isa not in (None, library.isa):
        raise LibraryError(f"{library} cannot use {isa} on this CPU, only up to {library.isa}")
    return library


def _load(build: Build, isa: str | None) -> Library:
    try:
        return Library(build, isa)
    except DnntoolError as error:
        full = (
            "; this process has no room for another build or ISA of libdnnl. Start a new one, or "
            "start it with GLIBC_TUNABLES=glibc.rtld.nns=16, which makes room for 15"
        )
        hint = full if "static TLS" in str(error) and _loaded else ""
        raise LibraryError(f"cannot load {build.path}: {error}{hint}") from None


class Library:
    def __init__(self, build: Build, isa: str | None) -> None:
        self.path = build.path
        self._log = os.environ.get(LOG_VARIABLE)
        # The runtime prints the lines that ONEDNN_VERBOSE asks for; the library's own are
        # read for the reasons of its decisions.
        environment = {k: v for k, v in os.environ.items() if "DNN_VERBOSE" not in k}
        environment["ONEDNN_VERBOSE"] = "dispatch,check" + (",profile" if self._log else "")
        environment["ONEDNN_ITT_TASK_LEVEL"] = "0"  # the runtime sends the tasks
        if isa:
            environment["ONEDNN_MAX_CPU_ISA"] = isa.upper()
        self._namespace = Namespace(environment)
        exported, address = self._namespace.load(build.path)
        self.c: Any = (
            LocalFunctions(exported, address, build.offsets) if build.offsets else exported
        )
        self._threads = threading.local()
        self._listening = threading.RLock()

        version = self.c.dnnl_version()
        self.version = (version.major, version.minor, version.patch)
        self.runtime = self.text("dnnl_runtime2str", version.cpu_runtime)
        self.max_threads = len(os.sched_getaffinity(0)) if self.runtime == "TBB" else 1
        if self.runtime == "OpenMP":
            self.max_threads = self.c.omp_get_max_threads()
        self._namespace.adopt_thread()
        # The runtime caches primitives. A hit in the library's cache would skip dispatch, and
        # with it the reasons.
        self.call("dnnl_set_primitive_cache_capacity", 0)
        self.engine = self.new("dnnl_engine_create", _CPU, 0)
        if self._log:
            atexit.register(self._finish_log)

    def __str__(self) -> str:
        return f"oneDNN {'.'.join(map(str, self.version))}"

    @cached_property
    def isa(self) -> str:
        """The instruction set, spelled as in implementation names: `avx2`, `avx512_core_bf16`."""
        name = self.text("dnnl_cpu_isa2str", self.c.dnnl_get_effective_cpu_isa())
        return canonical(name.removeprefix("cpu_isa_"))

    def has(self, function: str) -> bool:
        return hasattr(self.c, function)

    def call(self, function: str, *arguments: Any) -> None:
        if not self.has(function):
            raise LibraryError(f"{self} has no {function}")
        if status := getattr(self.c, function)(*arguments):
            raise StatusError(f"{self} answered {self.status(status)} to {function}")

    def status(self, status: int) -> str:
        return self.text("dnnl_status2str", status)

    def new(self, function: str, *arguments: Any, destroy: str | None = None) -> Any:
        """Return the handle that `function` writes to its first parameter. `destroy` frees it."""
        handle = ffi.new("void **")
        self.call(function, handle, *arguments)
        return ffi.gc(handle[0], getattr(self.c, destroy)) if destroy else handle[0]

    def text(self, function: str, value: int) -> str:
        return str(ffi.string(getattr(self.c, function)(value)).decode())

    def value(self, enumeration: str, name: str) -> int:
        """Look up an enumeration value by name in the library, as in `value("dt", "f32")`."""
        values = _values(self, enumeration)
        if name not in values:
            what = {"dt": "data type", "alg_kind": "algorithm"}.get(enumeration, enumeration)
            raise LibraryError(f"{self} has no {what.replace('_', ' ')} {name!r}")
        return values[name]

    def enter(self, threads: int | None = None) -> Any:
        """Prepare the calling thread to create and execute on `threads`, and return its stream."""
        try:
            state = self._threads.state
        except AttributeError:
            self._namespace.adopt_thread()
            if self.runtime == "threadpool":  # it is given no pool, so it runs on the caller
                self.call("dnnl_threadpool_interop_set_max_concurrency", 1)
            state = self._threads.state = _ThreadState(self)
        threads = threads or self.max_threads
        if state.threads != threads and self.runtime == "OpenMP":
            self.c.omp_set_num_threads(threads)
            state.threads = threads
        return state.stream

    @contextmanager
    def listening(self) -> Iterator[list[str]]:
        """Yield a list that, when the block ends, holds the verbose lines printed in it."""
        lines: list[str] = []
        with self._listening:
            self.take_output()
            try:
                yield lines
            finally:
                lines += self.take_output().splitlines()

    def _finish_log(self) -> None:
        try:
            self.take_output()
        except DnntoolError as error:
            print(f"dnntool: {error}", file=sys.stderr)

    def take_output(self) -> str:
        """Return what the library has printed since the last call."""
        text = self._namespace.take_output()
        if self._log and text:
            try:
                with open(self._log, "a", encoding="utf-8") as log:
                    log.write(text)
            except OSError as error:
                path, self._log = self._log, None
                raise DnntoolError(f"{LOG_VARIABLE}={path}: {error.strerror}") from None
        return text


@cache
def _values(library: Library, enumeration: str) -> dict[str, int]:
    function = f"dnnl_{enumeration}2str"
    numbers = _ENUMERATIONS[enumeration] if library.has(function) else ()
    names = {library.text(function, number): number for number in numbers}
    return {name: number for name, number in names.items() if not name.startswith("unknown")}


class _ThreadState:
    def __init__(self, library: Library) -> None:
        self.threads = 0
        self.stream = library.new(
            "dnnl_stream_create", library.engine, _IN_ORDER, destroy="dnnl_stream_destroy"
        )
        self._library = library
        self._thread = threading.get_native_id()

    def __del__(self) -> None:
        # The host's libc ends this thread, and knows nothing of the OpenMP team that it led.
        if sys.is_finalizing() or self._thread != threading.get_native_id():
            return
        if self._library.has("omp_pause_resource_all"):
            self._library.c.omp_pause_resource_all(_PAUSE_SOFT)
