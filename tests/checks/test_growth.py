"""A leak is found whatever else the machine starts meanwhile."""

import ctypes
import itertools
import os
import subprocess
import sys

import pytest

from dnntool.checks.sanitizers import growth

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("leaks", [True, False])
def test_other_processes_do_not_hide_a_leak_on_several_threads(leaks):
    libc, calls = ctypes.CDLL(None), itertools.count()
    libc.malloc.restype = ctypes.c_void_p
    script = "while read line; do /bin/true; echo; done"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script], **pipes) as other:

        def call():
            block = libc.malloc(64)
            if not leaks:
                libc.free(ctypes.c_void_p(block))
            if next(calls) % 8 == 0:
                os.write(other.stdin.fileno(), b"\n")
                os.read(other.stdout.fileno(), 1)

        kept, _ = growth.bytes_per_call(call, has_openmp_team=True)
    assert kept >= 64 if leaks else kept == 0
