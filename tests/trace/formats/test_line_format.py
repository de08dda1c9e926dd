import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.trace.support import exec_line


def read_with_toy_formats(log, bulk_bytes):
    command = [sys.executable, Path(__file__).with_name("toy_format.py"), str(bulk_bytes)]
    return json.loads(subprocess.check_output(command, input=log, text=True))


@pytest.mark.parametrize("bulk_bytes", [100, 10**9], ids=["in bulk", "by line"])
def test_a_new_format_needs_only_its_declaration(bulk_bytes):
    def gemm(n, time):
        return f"TOY_BLAS gemm(2,3,4,0x{n:x},0x7f{n:x}) {time} threads:2\n"

    log = "".join(
        exec_line()
        + gemm(n, f"{n}.5us")
        + f"[rank1]:{gemm(n, '2s')}"
        + f"toy_verbose,v1,{n}.250000,step,decode,faults:{n},{n}.5\n"
        for n in range(300)
    )
    log += "dnntool_verbose,v1,9.000000,scope,main,fc,1.5\n" + gemm(1, "3ms")[:20] + "\n"
    got = read_with_toy_formats(log + gemm(1, "3ms").rstrip() + exec_line(), bulk_bytes)
    assert got["events"][3:6] == [
        [5, 0, "exec", "7x9", 0.25],
        [6, 0, "external", "2x4:4x3", pytest.approx(0.0015)],
        [7, 1, "external", "2x4:4x3", 2000],
    ]
    assert len(got["events"]) == 902
    assert got["scopes"][-2:] == [["decode", 299.25, 299.5, 299], ["fc", 9, 1.5, None]]
    assert got["messages"] == [[1202, "damaged"]]
    assert got["parses"] < 10  # times, pointers and counters stay out of the keys
