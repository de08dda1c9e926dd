import ctypes
import json
import os
from pathlib import Path

import numpy as np
import pytest

from dnntool.checks import CheckFailed, GuardPages
from dnntool.execute import faults
from dnntool.execute.journal import Phase
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation, get_engine
from tests.checks.kernels import RELU, compiled, only_finding, relu, touch

REGIONS = {"first": 256, "odd": 101, "empty": 0}


@pytest.mark.parametrize(
    ("buffer", "offset", "access", "side", "distance"),
    [
        ("odd", 101, "read", "after", 0),
        ("odd", -1, "write", "before", 1),
        ("first", -1, "read", "before", 1),
        ("first", 256 + 393_088, "write", "after", 393_088),
        ("empty", 0, "write", "after", 0),
        ("dst", 140, "write", "after", 0),
        ("src", -1, "read", "before", 1),
    ],
)
def test_one_stray_byte_is_located(check, buffer, offset, access, side, distance):
    def stray(call):
        touch(call[buffer] if buffer in call else call.scratch(buffer), offset, access)

    finding = only_finding(check(RELU, impl=relu(stray, book=REGIONS)))
    assert finding.rule == ("scratchpad-overrun" if buffer in REGIONS else "buffer-overrun")
    expected = {"buffer": buffer, "offset": offset, "access": access, "side": side}
    assert finding.details.items() >= (expected | {"distance": distance}).items()
    assert [region["name"] for region in finding.details["regions"]] == [*REGIONS, "src", "dst"]


def test_the_first_and_last_bytes_may_be_used(check):
    def edges(call):
        for offset in 0, 100:
            touch(call.scratch("odd"), offset, "write")

    assert check(RELU, impl=relu(edges, book=REGIONS)).ok


@pytest.mark.parametrize("overrun", [False, True])
def test_a_kernel_may_rely_on_the_alignment_it_booked(check, overrun):
    def aligned(call):
        if call.scratch("odd").address % 64:
            os.abort()
        touch(call.scratch("odd"), 100 + overrun, "write")

    result = check(RELU, impl=relu(aligned, book=REGIONS))
    assert [(f.rule, f.details["offset"]) for f in result.findings] == overrun * [
        ("scratchpad-overrun", 101)
    ]
    assert result.ok != overrun


def test_a_nested_region_is_named_by_its_path(check):
    class Outer(Implementation):
        name, kind = "test:outer", "sum"

        def setup(self):
            self.book("own", 64)
            self.nest("inner", RELU)

        def execute(self, call):
            call.run("inner", src=call["src0"], dst=call["dst"])

    engine = get_engine("numpy")
    engine.register(relu(lambda call: touch(call.scratch("rows"), 64, "write"), book={"rows": 64}))
    finding = only_finding(check(build.sum([RELU["src"]]), engine, impl=Outer))
    assert (finding.rule, finding.details["buffer"]) == ("scratchpad-overrun", "inner/rows")


def test_a_write_between_strided_rows_is_found(check):
    strided = build.eltwise(MemoryDesc.strided((5, 7), "f32", (9, 1)), "relu")
    assert check(strided, impl=relu()).ok
    finding = only_finding(check(strided, impl=relu(lambda call: call["dst"].raw.fill(0))))
    assert (finding.rule, finding.details["offset"]) == ("buffer-overrun", 28)


def test_a_fault_in_another_thread_is_located_while_the_gil_is_held(check, tmp_path):
    source = """
        #include <pthread.h>
        static void *poke(void *at) { *(char *)at = 1; return 0; }
        void kernel(char *at) { pthread_t t; pthread_create(&t, 0, poke, at); pthread_join(t, 0); }
    """
    library = ctypes.PyDLL(compiled(tmp_path, source, "-pthread"))
    library.kernel.argtypes = [ctypes.c_void_p]
    result = check(RELU, impl=relu(lambda call: library.kernel(call["dst"].address + 5000)))
    details = only_finding(result).details
    assert (details["buffer"], details["offset"]) == ("dst", 5000)
    assert "kernel.so+0x" in details["frames"][0]


def test_the_handler_for_other_processors_gives_the_address(worker):
    def job():
        import sys

        from dnntool.execute import journal

        journal.tell(Phase("execute"))
        faults.install(faults._python_handler(int(sys.argv[3])))
        ctypes.memset(4242, 0, 1)

    fault = worker.run(job, timeout=60).death.fault
    assert (fault.address, fault.access) == (4242, "access")


def _protection(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
        if start <= address < end:
            return line.split()[1][:2]
    return None


def test_protection_is_private_and_goes_with_the_primitive():
    engine, kernel = get_engine("numpy"), relu(book={"tmp": 4096})
    with GuardPages():
        one, other = (engine.create(RELU, impl=kernel) for _ in range(2))
    address = one.regions["tmp"].address
    assert address != other.regions["tmp"].address
    assert [_protection(address + at) for at in (-1, 0, 4095, 4096)] == ["--", "rw", "rw", "--"]
    del one
    assert _protection(address + 4096) != "--"
    assert not engine.create(RELU, impl=kernel).regions


def test_inputs_are_read_only_just_while_the_kernel_runs():
    engine, seen = get_engine("numpy"), []
    with GuardPages():
        primitive = engine.create(
            RELU, impl=relu(lambda call: seen.append(_protection(call["src"].address)))
        )
        src, dst = primitive.allocate("src"), primitive.allocate("dst")
        primitive.execute(src=src, dst=dst)
        primitive.execute(src=src, dst=src)
    assert [*seen, _protection(src.address)] == ["r-", "rw", "rw"]


def test_a_users_own_array_is_compared_instead():
    kernel = relu(after=lambda call: call["src"].array[1].fill(0))
    src = np.ones((5, 7), np.float32)
    with GuardPages(), pytest.raises(CheckFailed, match=r"input-modified: write at offset 30 "):
        get_engine("numpy").create(RELU, impl=kernel).execute(src=src, dst=src.copy())


@pytest.mark.parametrize("offset", [-1, 139, 140])
def test_one_byte_is_seen_in_a_function_and_in_a_graph_too(check, tmp_path, offset):
    kernel = relu(lambda call: touch(call["src"], offset, "read"))

    def function(engine):
        primitive = engine.create(RELU, impl=kernel)
        primitive.execute(src=primitive.allocate("src").write(1), dst=primitive.allocate("dst"))

    src, dst = ([{"id": n, "dtype": "f32", "shape": [5, 7]}] for n in range(2))
    graph = tmp_path / "graph.json"
    op = {"id": 0, "kind": "ReLU", "inputs": src, "outputs": dst}
    graph.write_text(json.dumps({"graph": [op]}))
    result = check([function, graph], impl=kernel)
    found = [(finding.rule, finding.details["offset"]) for finding in result.findings]
    assert result.ok if offset == 139 else found == [("buffer-overrun", offset)] * 2
    assert check(graph, checks="calls").skipped
