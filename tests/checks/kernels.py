"""Small ReLU kernels with something done to them."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation

RELU = build.eltwise(MemoryDesc.plain((5, 7)), "relu")


def relu(before=None, after=None, *, book=None, name="test:relu"):
    """`before(call)` and `after(call)` run around a correct ReLU."""

    class Relu(Implementation):
        kind = "eltwise"

        def setup(self):
            for region, size in (book or {}).items():
                self.book(region, size)

        def execute(self, call):
            if before:
                before(call)
            call.write("dst", np.maximum(call.read("src"), 0))
            if after:
                after(call)

    Relu.name = name
    return Relu


def touch(memory, offset, access):
    if access == "read":
        ctypes.string_at(memory.address + offset, 1)
    else:
        ctypes.memset(memory.address + offset, 0x11, 1)


def compiled(folder, source, *flags):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    (folder / "kernel.c").write_text(source)
    command = ["cc", "-g", "-shared", "-fPIC", *flags, "kernel.c", "-o", "kernel.so"]
    subprocess.run(command, cwd=folder, check=True)
    return str(folder / "kernel.so")


def only_finding(result):
    assert len(result.findings) == 1, result.cases
    return result.findings[0]
