"""Loads a shared library into a link namespace of its own, with its own libc.

An ordinary dlopen hands libdnnl whichever libstdc++ and libgomp the process loaded first, and
conda's build needs newer ones than the system's. A private libc also has its own `stdout` and
`environ`, so verbose mode can be on, and be read, while the process's output stays untouched.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cffi import FFI

from dnntool.errors import DnntoolError
from dnntool_onednn.aliases import shared_object

ffi = FFI()
ffi.cdef("""
    void *dlmopen(long namespace, const char *path, int flags);
    int dlinfo(void *handle, int request, void *answer);
    void *dlsym(void *handle, const char *name);
    char *dlerror(void);
    int pthread_key_create(unsigned *key, void *destructor);
    int pthread_key_delete(unsigned key);
    int pthread_setspecific(unsigned key, void *value);
    void *uselocale(void *locale);
    void *fdopen(int descriptor, const char *mode);
    int memfd_create(const char *name, unsigned flags);
    int fflush(void *file);
    extern void *stdout;
    extern char **environ;
""")

_NEW_NAMESPACE = -1  # LM_ID_NEWLM
_QUERY_NAMESPACE = 1  # RTLD_DI_LMID
_QUERY_LINK_MAP = 2  # RTLD_DI_LINKMAP; a link map starts with the load address
_GLOBAL_LOCALE = -1  # LC_GLOBAL_LOCALE
_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC
_THREAD_KEYS = 6  # libgomp takes one, LLVM's OpenMP and TBB a few
_ALLOCATOR = (
    *("malloc", "calloc", "realloc", "free", "malloc_usable_size"),
    *("aligned_alloc", "memalign", "posix_memalign", "valloc", "pvalloc"),
)


class Namespace:
    """A link namespace. It is never unloaded, because OpenMP threads keep running its code."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._host = ffi.dlopen(None)
        self._id = ffi.new("long *")
        self._host.dlinfo(self._open_with_our_allocator(), _QUERY_NAMESPACE, self._id)
        self._libc = ffi.dlopen(self._open(self._id[0], "libc.so.6"))
        self._keys = self._share_thread_keys()

        self._variables = [
            ffi.new("char[]", os.fsencode(f"{name}={value}")) for name, value in environment.items()
        ]
        self._libc.environ = self._environ = ffi.new("char *[]", [*self._variables, ffi.NULL])
        self._printed = self._memory_file(b"libdnnl-stdout")
        self._libc.stdout = self._libc.fdopen(self._printed, b"a")

    def load(self, path: Path) -> tuple[Any, int]:
        """Return the library, and the address that the values of its symbols are relative to."""
        handle, link_map = self._open(self._id[0], path), ffi.new("uintptr_t **")
        self._host.dlinfo(handle, _QUERY_LINK_MAP, link_map)
        return ffi.dlopen(handle), link_map[0][0]

    def adopt_thread(self) -> None:
        """Initialise the calling thread as the private libc does the threads that it starts."""
        self._libc.uselocale(ffi.cast("void *", _GLOBAL_LOCALE))  # sets up tolower's tables
        for key in self._keys:  # the libc that will free a key's storage has to allocate it
            self._host.pthread_setspecific(key, self._id)
            self._host.pthread_setspecific(key, ffi.NULL)

    def take_output(self) -> str:
        """Return what was printed inside the namespace since the last call."""
        self._libc.fflush(self._libc.stdout)
        size = os.fstat(self._printed).st_size
        text = os.pread(self._printed, size, 0)
        os.ftruncate(self._printed, 0)
        return text.decode(errors="replace")

    def _memory_file(self, name: bytes) -> int:
        # Not `os.memfd_create`: a Python built for an old glibc, such as conda-forge's, lacks it.
        if (descriptor := self._host.memfd_create(name, _CLOSE_ON_EXEC)) < 0:
            raise DnntoolError(os.strerror(ffi.errno))
        return int(descriptor)

    def _open_with_our_allocator(self) -> Any:
        """Start a namespace in which `malloc` and its kin are those of the process.

        When the private libc reuses the stack of an ended thread, it frees thread-local storage
        that the host allocated. With an allocator of its own, that corrupts the heap.
        """
        (thread := threading.Thread()).start()  # until there is one, malloc takes no locks
        thread.join()
        found = (self._host.dlsym(ffi.NULL, name.encode()) for name in _ALLOCATOR)
        addresses = {
            n: int(ffi.cast("uintptr_t", at)) for n, at in zip(_ALLOCATOR, found, strict=True)
        }
        descriptor = self._memory_file(b"libdnnl-allocator")
        os.write(descriptor, shared_object(addresses, needed="libc.so.6"))
        return self._open(_NEW_NAMESPACE, f"/proc/self/fd/{descriptor}")

    def _open(self, namespace: int, path: Path | str) -> Any:
        dlerror = self._host.dlerror  # looking it up later would clear the error
        handle = self._host.dlmopen(namespace, os.fsencode(path), os.RTLD_NOW)
        if not handle:
            raise DnntoolError(ffi.string(dlerror()).decode(errors="replace"))
        return handle

    def _share_thread_keys(self) -> list[int]:
        """Restrict the private libc to pthread keys that the host has reserved for it.

        Both would number their pthread keys from 0 and store the values in the same slots of a
        thread, so libgomp would overwrite Python's thread state (glibc bug 24776).
        """
        key, reserved = ffi.new("unsigned *"), []
        for _ in range(_THREAD_KEYS):
            if self._host.pthread_key_create(key, ffi.NULL) == 0:
                reserved.append(key[0])
        while self._libc.pthread_key_create(key, ffi.NULL) == 0:
            pass
        for number in reserved:
            self._libc.pthread_key_delete(number)
        return reserved
