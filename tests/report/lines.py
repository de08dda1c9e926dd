"""Small logs, written in place."""

from dnntool.api import Trace
from dnntool.trace import read_text

ORIGIN = 1_790_000_000_000
REORDER = "cpu,reorder,jit:uni,undef,src:f32::blocked:ab::f0 dst:f32::blocked:ba::f0,,,"
MATMUL = (
    "cpu,matmul,brg:avx2,undef,"
    "src:{0}::blocked:ab::f0 wei:{0}::blocked:ab::f0 dst:{0}::blocked:ab::f0,,,"
)


def call(info, ms=1, at=None, op="exec"):
    stamp = "" if at is None else f"{ORIGIN + at:.6f},"
    return f"onednn_verbose,v1,{stamp}primitive,{op},{info},{ms}"


def scope(name, at, ms, thread="1/1"):
    return f"dnntool_verbose,v1,{ORIGIN + at:.6f},scope,{thread},{name},{ms}"


def trace_of(*lines):
    return Trace(**vars(read_text("\n".join(lines) + "\n")))
