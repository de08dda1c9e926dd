"""Finding and loading libdnnl, in processes of their own: a load cannot be undone."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dnntool.execute.builds import find
from dnntool.runtime import EngineUnavailable, get_engine
from dnntool_onednn import factory, library
from tests.plugins.onednn.builds import path_of

PRELUDE = """
import sys, numpy as np
from dnntool.model import MemoryDesc, build
from dnntool.runtime import get_engine
def multiply(engine, size=96):
    a, c = np.ones((size, size), "f"), np.empty((size, size), "f")
    desc = MemoryDesc.plain(a.shape)
    primitive = engine.create(build.matmul(desc, desc, desc))
    primitive.execute(src=a, weights=a, dst=c)
    assert (c == size).all()
    return primitive.name
"""


def python(code, *args, first="", **environment):
    command = [sys.executable, "-c", first + PRELUDE + code, *map(str, args)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_all_builds_load_after_other_native_libraries():
    pytest.importorskip("torch")
    versions = python(
        "engines = [get_engine('onednn', lib=lib, threads=1) for lib in sys.argv[1:]]\n"
        "for engine in engines: multiply(engine), print(engine.version)",
        path_of("wheel"),
        path_of("conda"),
        "torch",
        first="import numpy, polars, ittapi, torch; torch.ones(99, 99).matmul(torch.ones(99, 99))",
    ).split()
    assert versions[0] == "3.2.0" and len(set(versions)) == 3


def test_threads_come_and_go_without_harm_or_leftovers():
    code = """
import ctypes, os, threading, time
engine = get_engine("onednn", lib=sys.argv[1], threads=2)
state = ctypes.pythonapi.PyGILState_GetThisThreadState
state.restype = ctypes.c_void_p
kept = []
def work():
    before = state()
    multiply(engine, 256)
    kept.append(state() == before)
tasks = len(os.listdir("/proc/self/task"))
for _ in range(3):
    thread = threading.Thread(target=work)
    thread.start(), thread.join()
for _ in range(3000):
    if len(os.listdir("/proc/self/task")) > tasks:
        time.sleep(0.01)
print(kept, len(os.listdir("/proc/self/task")) - tasks)
"""
    assert python(code, path_of("conda")) == "[True, True, True] 0\n"


def test_verbose_mode_prints_each_call_once_and_the_librarys_own_lines_go_to_a_file(tmp_path):
    own = tmp_path / "own.log"
    printed = python(
        "multiply(get_engine('onednn', lib=sys.argv[1], threads=1))",
        path_of("conda"),
        ONEDNN_VERBOSE="1",
        DNNTOOL_LIBDNNL_LOG=str(own),
    )
    assert printed.count(",exec,cpu,matmul,") == own.read_text().count(",exec,cpu,matmul,") == 1


def test_isa_limits_dispatch():
    code = "engine = get_engine('onednn', lib=sys.argv[1], isa='avx2', threads=1).spec.create()\n"
    isa, impl = python(code + "print(engine.isa, multiply(engine))", path_of("conda")).split()
    assert isa == "avx2" and "avx512" not in impl


def test_the_newest_build_is_the_default_and_lib_overrides_it(monkeypatch):
    conda, wheel = (Path(path_of(build)) for build in ("conda", "wheel"))
    monkeypatch.setenv("CONDA_PREFIX", str(conda.parent.parent))
    assert library.load().path == conda.resolve()
    assert library.load(wheel.parent).path == wheel.resolve()


def test_a_missing_library_is_one_line_on_how_to_get_it(monkeypatch):
    monkeypatch.setattr(find, "_installed", list)
    with pytest.raises(EngineUnavailable, match=r'^[^\n]*pip install "\.\[onednn\]"[^\n]*$'):
        factory.count()
    with pytest.raises(EngineUnavailable, match="PyTorch was not found"):
        factory.count(lib="torch")


def test_wrong_files_are_named(tmp_path):
    (tmp_path / "text").write_text("hello")
    with open(path_of("wheel"), "rb") as whole:
        (tmp_path / "cut").write_bytes(whole.read(5 << 20))
    for path, reason in [
        (tmp_path, "holds no libdnnl.so.3"),
        (tmp_path / "text", "is not libdnnl 3.x"),
        (sys.executable, "is not libdnnl 3.x"),
        (tmp_path / "cut", "cut short"),
    ]:
        with pytest.raises(EngineUnavailable, match=reason):
            get_engine("onednn", lib=path)
    with pytest.raises(EngineUnavailable, match="no instruction set 'sve'"):
        get_engine("onednn", lib=path_of("wheel"), isa="sve")


def test_a_python_without_memfd_create_loads_it():
    code = "print(multiply(get_engine('onednn', lib=sys.argv[1], threads=1)))"
    assert python(code, path_of("wheel"), first="import os; vars(os).pop('memfd_create', 0)")


@pytest.mark.parametrize("build", ["wheel", "conda", "torch"])
def test_threads_may_start_on_the_stacks_of_ended_ones(build):
    code = """
import threading
engine = get_engine("onednn", lib=sys.argv[1])
def on(threads):
    with engine.using_threads(threads):
        multiply(engine, 256)
for number in range(40):
    (thread := threading.Thread(target=on, args=(3,))).start()
    thread.join()
    on(2 + number % 5)
"""
    # With one arena, each block that is freed by the wrong allocator is fatal.
    python(code, path_of(build), MALLOC_ARENA_MAX="1", OMP_WAIT_POLICY="passive")
