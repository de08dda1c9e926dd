"""Deliberately broken ReLU kernels: one for each rule, in Python and in C, each with a clean twin.

No engine lists them. `kernel("c", "mismatch")` gives one, and `PROBLEM` is something to run it on.
"""

from __future__ import annotations

import ctypes
import hashlib
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np

from dnntool.checks.gallery import broken
from dnntool.execute.store import stored_file
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Call, Implementation

RULES = (
    "scratchpad-overrun",
    "buffer-overrun",
    "input-modified",
    "stack-limit",
    "unwritten-output",
    "uninitialised-read",
    "mismatch",
    "nonzero-padding",
    "nondeterministic",
    "float-state",
    "memory-growth",
    "crash",
    "hang",
)
PROBLEM = build.eltwise(MemoryDesc((1, 19, 3, 5), "f32", "nChw8c"), "relu")

_SOURCE = Path(__file__).with_name("broken.c")


class _InPython(Implementation):
    kind, dtypes = "eltwise", ("f32",)
    function: str
    bug: int

    def setup(self) -> None:
        problem, src = self.problem, self.problem["src"]
        self.require(problem.alg == "eltwise_relu", "bad algorithm")
        self.require(not problem.number("alpha", 0), "unsupported alpha")
        self.require(src.has_layout and not src.strides, "unsupported format tag")
        self.require(src.elements, "no elements")
        self.require_layout(dst=src)
        self.book("tmp", src.nbytes)

    def execute(self, call: Call) -> None:
        buffers = call["src"], call["dst"], call.scratch("tmp")
        getattr(broken, self.function)(*(each.raw.view(np.float32) for each in buffers), self.bug)


class _InC(_InPython):
    def setup(self) -> None:
        super().setup()
        self.require(shutil.which("cc"), "the gallery's C kernels need a C compiler, cc")

    def build(self) -> None:
        self.kernel = _library()[self.function]
        self.kernel.argtypes = [*[ctypes.c_void_p] * 3, ctypes.c_long, ctypes.c_int]

    def execute(self, call: Call) -> None:
        addresses = call["src"].address, call["dst"].address, call.scratch("tmp").address
        self.kernel(*addresses, call["src"].nbytes // 4, self.bug)


@cache
def _library() -> ctypes.CDLL:
    def compile_to(path: Path) -> None:
        subprocess.run(
            ["cc", "-g", "-O0", "-shared", "-fPIC", _SOURCE, "-lm", "-o", path], check=True
        )

    digest = hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]
    return ctypes.CDLL(str(stored_file(f"gallery-{digest}.so", compile_to)))


def _class_name(language: str, rule: str, fixed: bool) -> str:
    return f"{language}-{rule}{'-fixed' if fixed else ''}".title().replace("-", "")


def kernel(language: str, rule: str, *, fixed: bool = False) -> type[Implementation]:
    """Return the kernel for a rule, in python or c. `fixed` switches its bug off."""
    return globals()[_class_name(language, rule, fixed)]


def _define(language: str, base: type[Implementation]) -> None:
    for rule in RULES:
        for fixed in False, True:
            name = _class_name(language, rule, fixed)
            members = {
                "name": f"{language}:{rule}{':fixed' if fixed else ''}",
                "function": rule.replace("-", "_"),
                "bug": int(not fixed),
            }
            globals()[name] = type(name, (base,), members)


_define("python", _InPython)
_define("c", _InC)
