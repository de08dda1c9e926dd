import os
import signal
import subprocess
import sys
import threading
import time

import cffi
import psutil
import pytest

from dnntool import checks
from dnntool.errors import DnntoolError
from dnntool.model import MemoryDesc, build
from dnntool.runtime import get_engine
from tests.checks.kernels import RELU, only_finding, relu

OTHER = build.eltwise(MemoryDesc.plain((4, 4)), "relu")


@pytest.mark.parametrize(
    ("misdeed", "rule", "words"),
    [
        (os.abort, "crash", "SIGABRT"),
        (lambda: os._exit(3), "crash", "status 3"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crash", "SIGKILL"),
        (lambda: 1 / 0, "exception", "ZeroDivisionError"),
        (sys.exit, "exception", "SystemExit"),
    ],
)
def test_the_run_goes_on_after_a_kernel_dies(check, misdeed, rule, words):
    def only_on_the_first(call):
        if call.problem == OTHER:
            print("last words")
            misdeed()

    result = check([OTHER, RELU], impl=relu(only_on_the_first))
    finding = only_finding(result)
    assert (finding.rule, words in finding.message) == (rule, True)
    assert [case.status for case in result.cases] == ["failed", "passed"]
    assert result.failed[0].output == "last words\n"
    assert set(result.failed[0].not_run) == set(checks.CHECKS)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_cancel_ends_a_hung_kernel_and_what_it_started(tmp_path):
    pids, cancel, seen = tmp_path / "pids", threading.Event(), []

    def hang(call):
        child = subprocess.Popen(["sleep", "600"])
        pids.with_suffix(".new").write_text(f"{os.getpid()} {child.pid}")
        pids.with_suffix(".new").rename(pids)
        child.wait()

    threading.Thread(target=lambda: (wait_for(pids.exists), cancel.set())).start()
    result = checks.check(
        [RELU, OTHER],
        impl=relu(hang),
        timeout=600,
        cancel=cancel,
        progress=lambda *a: seen.append(a),
    )
    assert (result.cancelled, result.ok, len(result.skipped)) == (True, False, 2)
    assert seen == [(0, 2, str(RELU))]
    wait_for(lambda: all(is_gone(int(pid)) for pid in pids.read_text().split()))


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_the_worker_does_not_outlive_the_command(tmp_path, number, status):
    pid = tmp_path / "pid"
    (tmp_path / "hang.py").write_text(
        "import os, pathlib, time\n"
        "def hang(engine):\n"
        "    pathlib.Path('new').write_text(str(os.getpid()))\n"
        "    os.rename('new', 'pid')\n"
        "    time.sleep(600)\n"
    )
    with subprocess.Popen(
        [sys.executable, "-m", "dnntool", "check", "--function", "hang.py:hang"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as command:
        wait_for(pid.exists)
        command.send_signal(number)
        assert (command.wait(), command.stderr.read()) == (status, b"")
    wait_for(lambda: is_gone(int(pid.read_text())))


def test_a_kernel_that_cannot_travel_is_explained(check):
    lock = threading.Lock()
    with pytest.raises(DnntoolError, match=r"cannot send the kernel.*lock"):
        check(RELU, impl=relu(lambda call: lock.locked()))


def test_a_problem_too_big_for_memory_is_skipped(check):
    (case,) = check(build.eltwise(MemoryDesc.plain((1 << 20, 1 << 20)), "relu")).skipped
    assert "too big for memory" in case.reason


def test_only_the_chosen_checks_run(check):
    wrong = relu(after=lambda call: call.write("dst", 7))
    assert check(RELU, impl=wrong, checks="guard,poison").passed[0].ran == ("guard", "poison")
    assert only_finding(check(RELU, impl=wrong, checks=["reference"])).rule == "mismatch"


def test_all_means_every_implementation_that_takes_the_problem(check):
    names = [case.impl for case in check(RELU, impl="all").passed]
    assert len(names) > 1
    assert "ref:any" in names


def test_a_cffi_library_is_opened_again_in_the_worker(check):
    ffi = cffi.FFI()
    ffi.cdef("void *memset(void *, int, size_t);")
    library = ffi.dlopen("libc.so.6")
    kernel = relu(lambda call: library.memset(ffi.cast("char *", call["dst"].address), 0, 141))
    assert only_finding(check(RELU, impl=kernel)).details["offset"] == 140


def test_a_registered_kernel_that_never_ran_is_pointed_out(check):
    engine, kernel = get_engine("numpy"), relu()
    engine.register(kernel)
    assert not check(RELU, engine).notes
    kernel.dtypes = ["bf16"]
    assert "never picked: test:relu" in check(RELU, engine).notes[0]


@pytest.mark.parametrize("problem", [RELU, OTHER], ids=["with slack", "without"])
def test_a_kernel_that_is_wrong_only_on_its_first_call_fails(check, problem):
    calls = []

    def spoil_the_first(call):
        calls.append(None)
        call["dst"].array[0, 0] += len(calls) == 1

    assert only_finding(check(problem, impl=relu(after=spoil_the_first))).rule == "mismatch"


def test_a_kernel_that_is_wrong_only_without_alignment_fails_in_that_way(check):
    def spoil_if_misaligned(call):
        call["dst"].array[0, 0] += call["dst"].address % 64

    kernel = relu(after=spoil_if_misaligned)
    assert only_finding(check(RELU, impl=kernel)).way == "unaligned buffers"
    assert check(RELU, impl=kernel, checks="guard,stack,poison,reference").ok
