import ctypes
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from dnntool.checks.conformance import case_names, conformance, run_case
from dnntool.errors import DnntoolError
from dnntool.runtime import Engine, Implementation, get_engine


def test_numpy_engine_passes_every_case():
    engine = get_engine("numpy", isa="avx512_core")
    with engine.using_threads(1):
        result = conformance(engine)
    assert not result.having("failed") + result.having("skipped")
    assert result.ok
    tested = {name for each in result.outcomes for name in each.detail.split(", ")}
    untested = {impl.name for impl in engine.implementations} - {n.split("+")[0] for n in tested}
    assert untested == {"simple:compensation"}  # it is compared with libdnnl's bytes


class Linear(Implementation):
    name, kind, dtypes = "mine:linear", "eltwise", ("f32",)

    def setup(self):
        self.require(self.problem.alg == "eltwise_linear", "bad algorithm")

    def result(self, call):
        return self.problem.number("alpha", 0) * call.read("src") + self.problem.number("beta", 0)

    def execute(self, call):
        call.write("dst", self.result(call))


class InHalfPrecision(Linear):
    def result(self, call):
        return super().result(call).astype(np.float16)


class Accumulates(Linear):
    def result(self, call):
        return super().result(call) + call.read("dst")


class ChangesSource(Linear):
    def execute(self, call):
        super().execute(call)
        call["src"].raw[-1] ^= 1


class DirtiesPadding(Linear):
    def execute(self, call):
        super().execute(call)
        call["dst"].raw[-1] = 64


class OverridesLayout(Linear):
    def setup(self):
        self.problem = self.problem.with_descs(src="abcd")


class Raises(Linear):
    def execute(self, call):
        return 1 / 0


class Small(Engine):
    implementations = (Linear,)


def test_a_third_party_engine_with_one_kernel_conforms():
    result = conformance(Small())
    assert result.ok
    assert "runtime/stream_order" in [each.name for each in result.having("passed")]
    assert all(each.detail for each in result.having("skipped"))


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (InHalfPrecision, "points differ"),
        (Accumulates, "points differ"),
        (ChangesSource, "changed src"),
        (DirtiesPadding, "padding of dst"),
        (OverridesLayout, "changed src from"),
        (Raises, "ZeroDivisionError"),
    ],
)
def test_finds_a_fault_behind_a_good_implementation(broken, message):
    engine = Small()
    engine.register(broken)
    engine.register(Linear)
    outcome = run_case(engine, "eltwise/forward_inference/f32-blocked")
    assert outcome.status == "failed"
    assert message in outcome.detail


def test_finds_a_stream_that_loses_work():
    class Idle(Linear):
        def execute(self, call):
            pass

    engine = Small()
    engine.register(Idle)
    assert run_case(engine, "runtime/stream_order").status == "failed"


linux = pytest.mark.skipif(sys.platform != "linux", reason="the worker needs Linux")
LINEAR = ["eltwise/forward_inference/f32-blocked", "eltwise/forward_training/linear"]


def engine_that(misdeed):
    """Its kernel calls `misdeed(is_blocked)` before it computes the right result."""

    class Planted(Linear):
        name = "planted"

        def execute(self, call):
            misdeed(bool(call["src"].desc.blocking.blocks))
            super().execute(call)

    engine = Engine()
    engine.register(Planted)
    return engine


@linux
@pytest.mark.parametrize(
    ("misdeed", "words"),
    [
        (lambda: ctypes.string_at(8), "crashed: planted got SIGSEGV at address 0x8"),
        (lambda: time.sleep(600), "planted did not finish in 5 s"),
        (lambda: bytes(1 << 60), "MemoryError"),
        (lambda: None, None),
    ],
    ids=["crash", "hang", "out of memory", "clean twin"],
)
def test_a_kernel_that_dies_fails_its_case_and_no_other(misdeed, words):
    result = conformance(engine_that(lambda blocked: blocked and misdeed()), LINEAR, timeout=5)
    found = {each.name: each for each in result.outcomes}
    assert [found[name].status for name in LINEAR] == ["failed" if words else "passed", "passed"]
    assert (words or "planted") in found[LINEAR[0]].detail
    assert result.ok == (not words)


@linux
def test_a_crash_that_does_not_repeat_is_no_pass():
    def spoil(blocked):
        if os.environ.setdefault("FIRST", str(blocked)) != str(blocked):
            os.abort()

    (failed,) = conformance(engine_that(spoil), LINEAR).having("failed")
    assert "SIGABRT, but not in a fresh process" in failed.detail


@linux
def test_the_command_survives_a_crash(cli, tmp_path):
    (file := tmp_path / "mine.py").write_text(
        "import ctypes\n"
        "from dnntool.runtime import Implementation\n"
        "class Mine(Implementation):\n"
        "    name, kind = 'mine', 'eltwise'\n"
        "    def execute(self, call): ctypes.string_at(8)\n"
    )
    done = cli("conformance", "--kernels", file, LINEAR[0], "sum", "--json")
    assert (done.returncode, len(done.json["passed"])) == (1, 2)
    assert ["mine got SIGSEGV" in each["detail"] for each in done.json["failed"]] == [True]


def test_a_cancelled_suite_does_not_conform():
    cancel = threading.Event()
    result = conformance("numpy", "sum", lambda done, *_: done and cancel.set(), cancel=cancel)
    assert ([each.status for each in result.outcomes], result.ok) == (["passed", "skipped"], False)


def test_an_engine_that_takes_nothing_does_not_conform():
    result = conformance(Engine())
    assert not result.ok
    assert not result.having("failed")


def test_unknown_case():
    with pytest.raises(DnntoolError, match="the groups are batch_normalization, binary"):
        case_names(["sdpa"])


def test_command_needs_no_polars():
    code = (
        "import sys; sys.modules['polars'] = None\n"
        "sys.argv[1:] = ['conformance', 'sum', 'runtime']\n"
        "from dnntool.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "12 passed, 0 skipped, 0 failed: the engine conforms" in done.stdout
