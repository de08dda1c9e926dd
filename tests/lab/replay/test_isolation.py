import ctypes
import os
import time
from threading import Event

import pytest

from dnntool.errors import DnntoolError
from dnntool.lab.replay import replay
from dnntool.runtime import Implementation, Recorder, get_engine
from dnntool.trace import read_text
from tests.lab.replay.test_replay import relu

ONCE = {"warmup": 0, "repeats": 1}


def engine_with(kernel):
    """`kernel(rows)` stands for every eltwise."""
    engine = get_engine("numpy")

    @engine.register
    class Mine(Implementation):
        name, kind = "mine", "eltwise"

        def execute(self, call):
            kernel(call["src"].desc.dims[0])

    return engine


def log(*rows):
    return read_text("".join(relu(f"{count}x2", 100 - at) for at, count in enumerate(rows)))


def test_crashes_and_hangs_end_one_problem_each():
    def kernel(rows):
        if rows == 2:
            ctypes.string_at(8)
        if rows == 3:
            os._exit(7)
        if rows == 4:
            time.sleep(600)

    result = replay(log(2, 3, 4, 5), engine_with(kernel), timeout=5, **ONCE)
    assert [each.logged.shape for each in result.replayed] == ["5x2"]
    assert [each.reason.partition(";")[0] for each in result.failed] == [
        "crashed: mine got SIGSEGV at address 0x8",
        "crashed: mine ended the process with status 7",
        "mine did not finish in 5 s",
    ]


def test_the_victim_of_an_earlier_kernel_is_not_blamed():
    def kernel(rows):
        if os.environ.get("SPOILT"):
            os.abort()
        os.environ["SPOILT"] = "1"

    result = replay(log(1, 2), engine_with(kernel), **ONCE)
    assert (len(result.replayed), result.failed) == (2, ())


def test_the_worker_keeps_the_users_environment_and_thread_count(capsys, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    parent = os.getpid()

    def kernel(rows):
        print(os.getpid() != parent, os.environ.get("OMP_WAIT_POLICY"), get_engine().threads)

    replay(log(1), engine_with(kernel), threads=1, **ONCE)
    assert capsys.readouterr().out == "True None 1\n"


def test_cancel_stops_a_running_kernel(tmp_path):
    cancel, began = Event(), tmp_path / "began"
    cancel.is_set = began.exists

    def kernel(rows):
        if rows == 2:
            began.touch()
            time.sleep(600)

    result = replay(log(1, 2, 3), engine_with(kernel), cancel=cancel, **ONCE)
    assert (len(result.replayed), result.left_out, result.cancelled) == (1, 2, True)


def test_a_recorder_sees_the_replay():
    with Recorder() as recorder:
        replay(log(1), "numpy", warmup=1, repeats=2)
    assert recorder.trace().execs.height == 3


def test_a_kernel_that_cannot_travel_says_what_to_do():
    lock = Event()
    engine = engine_with(lambda rows: lock.set())
    with pytest.raises(DnntoolError, match="in_process=True"):
        replay(log(1), engine, **ONCE)
    assert replay(log(1), engine, in_process=True, **ONCE).replayed and lock.is_set()


def test_verbose_lines_come_back_and_keep_out_of_json(cli):
    run = ("replay", "-", "-e", "numpy", "--warmup", 1, "--repeats", 2)
    options = {"input": relu(), "env": {**os.environ, "ONEDNN_VERBOSE": "1"}}
    assert read_text(cli(*run, **options).stdout).execs.height == 3
    done = cli(*run, "--json", **options)
    assert (len(done.json["replayed"]), read_text(done.stderr).execs.height) == (1, 3)


def test_libdnnls_own_log_is_complete(cli, tmp_path):
    library = os.environ.get("DNNTOOL_TEST_LIBDNNL") or pytest.skip("DNNTOOL_TEST_LIBDNNL is unset")
    own = tmp_path / "own.log"
    run = ("replay", "-", "--lib", library, "--warmup", 1, "--repeats", 2, "--threads", 1)
    cli(*run, input=relu(), env={**os.environ, "DNNTOOL_LIBDNNL_LOG": str(own)})
    assert read_text(own.read_text()).execs.height == 3


KERNEL = """
import os
from dnntool.runtime import Implementation

class Mine(Implementation):
    name, kind = "mine", "eltwise"

    def execute(self, call):
        if call["src"].desc.dims[0] == 2:
            os.abort()
"""


def test_kernels_from_a_file(cli, tmp_path):
    (file := tmp_path / "mine.py").write_text(KERNEL)
    done = cli(
        "replay", "-", "-e", "numpy", "--kernels", file, "--json", input=relu("2x2", 5) + relu()
    )
    assert (done.returncode, done.json["replayed"][0]["impl"]) == (1, "mine")
    assert "mine was killed by SIGABRT" in done.json["failed"][0]["reason"]
    [tuned] = cli("tune", "-", "-e", "numpy", "--kernels", file, "--json", input=relu()).json[
        "problems"
    ]
    assert "the pick disagrees with the reference" in " ".join(tuned["notes"])
