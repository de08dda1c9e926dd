import ctypes

import pytest

from dnntool.checks.sanitizers.stack import DEFAULT_SOFT_LIMIT, StackLimits
from dnntool.errors import DnntoolError
from tests.checks.kernels import RELU, compiled, only_finding, relu

KIB = 1024


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    source = "void deep(long n) { volatile char array[n]; array[0] = 0; }"
    function = ctypes.CDLL(compiled(tmp_path_factory.mktemp("deep"), source)).deep
    function.argtypes = [ctypes.c_long]
    return function


def test_the_high_water_mark_follows_the_kernel(check, deep):
    def peak(size):
        return check(RELU, impl=relu(lambda call: deep(size))).cases[0].stack["execute"]

    large, small = peak(1024 * KIB), peak(64 * KIB)
    assert large - small == pytest.approx(960 * KIB, abs=64)
    assert 64 * KIB <= small < 72 * KIB


def test_create_is_measured_too(check, deep):
    class Greedy(relu()):
        def build(self):
            deep(1024 * KIB)

    details = only_finding(check(RELU, impl=Greedy)).details
    assert (details["phase"], details["limit"]) == ("create", "soft")


def test_limits_come_from_the_environment(check, deep, monkeypatch):
    monkeypatch.setenv("ONEDNN_SC_SOFT_STACK_LIMIT", "16")
    monkeypatch.setenv("ONEDNN_SC_HARD_STACK_LIMIT", "32")
    results = [check(RELU, impl=relu(lambda _, n=n: deep(n * KIB))) for n in (40, 80, 160)]
    assert [[f.details["limit"] for f in r.findings] for r in results] == [[], ["soft"], ["hard"]]
    assert "ONEDNN_SC_SOFT_STACK_LIMIT=16" in results[1].findings[0].details["reproduce"]


def test_an_overflow_is_a_finding(check, deep):
    finding = only_finding(check(RELU, impl=relu(lambda call: deep(100 * KIB * KIB))))
    assert (finding.rule, finding.details["used"]) == ("stack-limit", None)


def test_winograd_is_exempt_and_still_runs(check, deep):
    assert check(RELU, impl=relu(lambda call: deep(1024 * KIB), name="jit_Winograd:avx512")).ok
    wrong = relu(lambda call: deep(1024 * KIB), lambda call: call.write("dst", 9), name="wino")
    assert only_finding(check(RELU, impl=wrong)).rule == "mismatch"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("ONEDNN_SC_STACK_SIZE", "65536", StackLimits(65536, 65536)),
        ("DNNL_SC_STACK_SIZE", "16777216", StackLimits(DEFAULT_SOFT_LIMIT, 16 << 20)),
        ("ONEDNN_SC_TRACE", "0", StackLimits(8 << 20, 8 << 20)),
    ],
)
def test_settings(monkeypatch, name, value, expected):
    monkeypatch.setenv(name, value)
    assert StackLimits.from_environment() == expected


@pytest.mark.parametrize("value", ["1000", "-4096", "lots", "0"])
def test_a_bad_size_is_named(monkeypatch, value):
    monkeypatch.setenv("ONEDNN_SC_STACK_SIZE", value)
    with pytest.raises(DnntoolError, match="ONEDNN_SC_STACK_SIZE"):
        StackLimits.from_environment()
