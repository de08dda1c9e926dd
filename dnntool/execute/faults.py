"""Learn the address of a memory fault, in any thread, with no ptrace and no GIL.

The worker's handler writes the signal frame to a pipe and waits. The parent reads it, looks at
the stopped worker's mappings, and ends it.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import platform
import re
import shutil
import signal
import struct
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from dnntool.execute import libc

_CONTEXT, _INFO = 304, 128  # on x86-64 the kernel puts siginfo right after ucontext
FRAME_SIZE = _CONTEXT + _INFO
_RIP, _ERROR_CODE, _TRAP = 168, 192, 200  # offsets in ucontext
_PAGE_FAULT, _WAS_WRITE = 14, 2
_SA_SIGINFO, _SA_ONSTACK = 0x4, 0x08000000
_SIGNAL_STACK = 256 << 10
_FRAMES_SHOWN = 6

_Handler = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)
_installed: list[object] = []


@dataclass(frozen=True)
class Fault:
    signal: int
    address: int
    access: str  # read or write; "access" if the processor does not say
    instruction: int

    @classmethod
    def parse(cls, frame: bytes) -> Fault:
        def word(offset: int) -> int:
            return int(struct.unpack_from("Q", frame, offset)[0])

        access = "write" if word(_ERROR_CODE) & _WAS_WRITE else "read"
        number = struct.unpack_from("i", frame, _CONTEXT)[0]
        known = word(_TRAP) == _PAGE_FAULT
        return cls(number, word(_CONTEXT + 16), access if known else "access", word(_RIP))


def _machine_handler(pipe: int) -> int:
    """Return a handler in machine code, since the GIL's holder may wait for this thread."""
    code = b"".join([
        b"\x48\x89\xd6",                          # mov rsi, rdx      the ucontext
        b"\xba" + struct.pack("I", FRAME_SIZE),   # mov edx, FRAME_SIZE
        b"\xbf" + struct.pack("I", pipe),         # mov edi, pipe
        b"\xb8\x01\x00\x00\x00\x0f\x05",          # syscall write
        b"\xb8\x22\x00\x00\x00\x0f\x05",          # syscall pause
        b"\xeb\xf7",                              # jmp to the pause
    ])  # fmt: skip
    address = libc.reserve(libc.PAGE, libc.READ_WRITE)
    ctypes.memmove(address, code, len(code))
    libc.call("mprotect", address, libc.PAGE, mmap.PROT_READ | mmap.PROT_EXEC)
    return address


def _python_handler(pipe: int) -> int | None:
    """Return a handler for processors other than x86-64. It cannot tell a read from a write."""

    def handle(_signal: int, info: int, _context: int) -> None:
        os.write(pipe, bytes(_CONTEXT) + ctypes.string_at(info, _INFO))
        while True:
            signal.pause()

    _installed.append(handler := _Handler(handle))
    return ctypes.cast(handler, ctypes.c_void_p).value


def handler_for(pipe: int) -> int | None:
    return (_machine_handler if platform.machine() == "x86_64" else _python_handler)(pipe)


def install(handler: int | None) -> None:
    """Install the handler. Repeat this after loading a library: LLVM replaces it."""
    action = struct.pack("P128xiP", handler, _SA_SIGINFO | _SA_ONSTACK, 0)
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE):
        libc.call("sigaction", number, action, None)


def new_signal_stack() -> bytes:
    """Return a stack for `sigaltstack`, on which the handler can run after a stack overflow."""
    return struct.pack("PiN", libc.reserve(_SIGNAL_STACK, libc.READ_WRITE), 0, _SIGNAL_STACK)


def locate(pid: int, instruction: int) -> str:
    """Names the code at an address of a live process, with its source line if that is on record."""
    bases: dict[str, int] = {}
    for line in Path(f"/proc/{pid}/maps").read_text(errors="replace").splitlines():
        span, _, _, _, _, *rest = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        path = "".join(rest)
        base = bases.setdefault(path, start)
        if start <= instruction < end:
            if not path.startswith("/"):
                return f"generated code at {instruction:#x}"
            offset = f"{instruction - base:#x}"
            return f"{_source_line(path, offset)}({Path(path).name}+{offset})"
    return f"unmapped code at {instruction:#x}"


def _source_line(library: str, offset: str) -> str:
    if not shutil.which("addr2line"):
        return ""
    command = ["addr2line", "--functions", "--demangle", "--exe", library, offset]
    found = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    function, _, place = found.stdout.strip().partition("\n")
    # Without debug information, the function is only the nearest exported name.
    return f"{function} {place.partition(' (d')[0]} " if place and "?" not in place else ""


def users_frames(frames: Iterable[tuple[str, int | None, str]]) -> tuple[str, ...]:
    """Format the first few frames that are neither dnntool's nor the standard library's."""
    ours = (os.path.dirname(os.path.dirname(__file__)) + os.sep, "<frozen")
    standard = re.compile(re.escape(os.path.dirname(os.__file__)) + "/(?!site-packages)")
    kept = [
        f"{name} {file}:{line}"
        for file, line, name in frames
        if "/checks/gallery/" in file or not (file.startswith(ours) or standard.match(file))
    ]
    return tuple(kept[:_FRAMES_SHOWN])
