import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from dnntool.runtime import Engine, InvalidArguments, Recorder, primitive_cache, verbose
from dnntool.trace import read_text
from tests.plugins.onednn.builds import both_builds, path_of
from tests.runtime.kernels import Failing, Picky, Staged, Wrapper, engine_of, relu, tensors

HERE = Path(__file__).parent


class Gpu(Engine):
    name, kind = "fake", "gpu"


def everything():
    """Each kind of line."""
    primitive_cache.clear()
    primitive = engine_of(Picky, Wrapper, Staged).create(relu())
    primitive.execute(**tensors())
    with suppress(InvalidArguments):
        primitive.execute()
    with suppress(ZeroDivisionError):
        Engine().create(relu(), impl=Failing).execute(**tensors())
    return primitive


def in_child(code, **variables):
    env = {key: value for key, value in os.environ.items() if "DNN_" not in key} | variables
    code = f"from tests.runtime.kernels import *\n{code}"
    return subprocess.check_output(
        [sys.executable, "-c", code], env=env, cwd=HERE.parents[2], text=True
    )


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("0", ""),
        ("3", "error"),
        ("1", "error exec"),
        ("2", "create error exec"),
        (2, "create create_nested error exec"),
        ("ALL", "check create create_nested dispatch error exec"),
        ("all,none,Dispatch,nonsense", "dispatch"),
        ("profile_create,debuginfo=1,check", "check create create_nested error"),
        ("profile,filter=conv|elt", "create error exec"),
        ("profile_exec,dispatch,filter=conv", "dispatch error"),
        ("1,filter=primitive", "error exec"),
        ("1,filter=(", "error exec"),
    ],
)
def test_settings_select_lines_as_in_onednn(setting, expected):
    lines = []
    with verbose(setting, timestamps=False, sink=lines.append):
        everything()
    count = len(lines)
    everything()
    assert len(lines) == count
    names = {line.split(",")[3] for line in lines if ",info," not in line}
    found = {n.split(":")[-1 if n.endswith(("check", "dispatch")) else 0] for n in names}
    assert " ".join(sorted(found)) == expected


def test_the_environment_is_read_when_the_first_engine_is_made():
    before = time.time() * 1e3
    output = in_child(
        "import os, sys; os.environ['ONEDNN_VERBOSE'] = '2'\n"
        "for _ in 1, 2: engine_of(Relu).create(relu()).execute(**tensors())\n"
        "assert 'polars' not in sys.modules",
        ONEDNN_VERBOSE_TIMESTAMP="1",
    )
    events = read_text(output).events
    assert events["cache"].to_list() == ["cache_miss", None, "cache_hit", None]
    assert before < events["start"].min() <= events["start"].max() < time.time() * 1e3
    assert output.count("template:timestamp,") == 1
    assert in_child("engine_of(Relu).create(relu()).execute(**tensors())") == ""


def test_the_recorded_trace_equals_the_log_read_back():
    with Recorder() as recorder:
        for _ in range(3):
            call = everything().bind(**tensors())
            other = Gpu().create(relu(5), impl=Staged).bind(**tensors(5))
            for _ in range(50):
                call(), other()
    recorded, read = recorder.trace(), read_text(recorder.text())
    for table in "signatures", "events", "reasons", "rejections", "messages":
        assert getattr(recorded, table).height
        assert_frame_equal(getattr(recorded, table), getattr(read, table), check_exact=True)
    assert recorded.sources == read.sources
    assert recorded.execs.height == 303
    assert "damaged" not in recorded.messages["level"].to_list()
    assert "bad dimension: wants 7, and no other" in recorded.reasons["text"]
    assert recorded.problem(recorded.execs["sig"][0]) == relu()


def test_an_empty_recording_is_an_empty_trace():
    assert Recorder().trace().is_empty


ITT_PROGRAM = """
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

class Threaded(Relu):
    def execute(self, call):
        call.parallel(lambda call, item: 1 / item, [0])

engine = engine_of(Threaded)
with suppress(Exception):
    engine.create(build.softmax(relu()["src"]))
with suppress(ZeroDivisionError), ThreadPoolExecutor(1) as pool:
    engine.create(relu()).execute(engine.stream(pool), **tensors())
"""
CREATES = ["begin create softmax", "end create", "begin create eltwise", "end create"]
BEGIN, END = "begin execute eltwise", "end execute"


@pytest.fixture(scope="module")
def collector(tmp_path_factory):
    if not (shutil.which("cc") and find_spec("ittapi") and sys.platform == "linux"):
        pytest.skip("needs Linux, a C compiler and ittapi")
    library = tmp_path_factory.mktemp("itt") / "collector.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / "collector.c"], check=True)
    return library


@pytest.mark.parametrize(
    ("level", "expected"),
    [("0", []), ("1", [*CREATES, BEGIN, END]), ("", [*CREATES, BEGIN, BEGIN, END, END])],
)
def test_a_real_collector_receives_tasks_that_end_on_errors_too(collector, level, expected):
    output = in_child(
        ITT_PROGRAM,
        INTEL_LIBITTNOTIFY64=str(collector),
        INTEL_ITTNOTIFY_GROUPS="all",
        ONEDNN_ITT_TASK_LEVEL=level,
    )
    assert output.replace("dnnl::primitive::", "").splitlines() == expected


@both_builds
def test_the_onednn_engine_sends_each_task_once(collector, build):
    program = f"""
import numpy as np
from dnntool.model import MemoryDesc, build
from dnntool.runtime import get_engine
engine = get_engine("onednn", lib={path_of(build)!r}, threads=1)
desc, values = MemoryDesc.plain((8, 8)), np.ones((8, 8), "f")
primitive = engine.create(build.matmul(desc, desc, desc))
engine.library.take_output()
primitive.execute(src=values, weights=values, dst=values.copy())
print(engine.library.take_output())  # where a collector in the library's namespace would print
"""
    output = in_child(program, INTEL_LIBITTNOTIFY64=str(collector), INTEL_ITTNOTIFY_GROUPS="all")
    assert output.count("begin dnnl::primitive::execute") == 1
