"""Reads the lines that MKL prints under `MKL_VERBOSE=1`. A gemm becomes a matmul problem."""

import re

from dnntool.trace.formats.fields import damaged, message
from dnntool.trace.formats.line_format import CUT, LineFormat, Record

MARKER = "MKL_VERBOSE "

_CALL = re.compile(rf"(\w+)\((.*){CUT}(.*)")
_POINTER = r"(?:0x[0-9a-fA-F]+|\b[0-9A-F]{16}\b)"  # Windows prints no 0x
_HEADER = re.compile(r"(?:oneMKL|Intel\(R\) MKL) \d")
_PRODUCT = re.compile(
    r"(?:(?P<letter>[SDH])GEM(?P<form>[MV])|GEMM_(?P<types>BF16BF16F32|F16F16F32|S8U8S32))"
    r"(?P<variant>_COMPUTE|_BATCH_STRIDED)?(?:_64)?"
)
# Of the source, the weights and the destination. MKL's first matrix is oneDNN's weights.
_TYPES = {
    "S": ("f32", "f32", "f32"),
    "D": ("f64", "f64", "f64"),
    "H": ("f16", "f16", "f16"),
    "BF16BF16F32": ("bf16", "bf16", "f32"),
    "F16F16F32": ("f16", "f16", "f32"),
    "S8U8S32": ("u8", "s8", "s32"),
}


def _parse(_marker: str, key: str, _headers: frozenset[str]) -> Record:
    if _HEADER.match(key):
        return message("info", [key])
    if not (call := _CALL.match(key)):
        return damaged(key) if "(" in key else message("other", [key])
    routine, arguments, settings = call.groups()
    # Calls by the other threads of a parallel region overlap those of its first thread.
    is_beside = re.search(r"\bTID:0*[1-9]", settings)
    threads = re.search(r"\bNThr:(\d+)", settings)
    record = Record(
        "events",
        op="mkl_parallel" if is_beside else "mkl",
        component="mkl",
        engine="cpu",
        kind=routine.lower(),
        impl=f"mkl:{routine.lower()}",
        prop="undef",
        extra=f"nthr:{threads[1]}" if threads else "",
    )
    return _as_matmul(record, routine, arguments.split(",")) or record


def _as_matmul(record: Record, routine: str, arguments: list[str]) -> Record | None:
    """MKL is column-major, so its product A * B is oneDNN's product of B and A."""
    found = _PRODUCT.fullmatch(routine)
    flags = [text.upper() for text in arguments[:2]]
    sizes = [text for text in arguments if text.isdecimal()]
    if not found or len(sizes) < 3:
        return None
    if found["form"] == "V":
        rows, columns = sizes[:2]
        m, n, k = (rows, "1", columns) if flags[0] == "N" else (columns, "1", rows)
    else:
        m, n, k = sizes[:3]
    batch = f"{sizes[-1]}x" if found["variant"] == "_BATCH_STRIDED" else ""
    plain, transposed = ("abc", "acb") if batch else ("ab", "ba")
    weights, source = (transposed if flag in ("T", "C") else plain for flag in flags)
    types = _TYPES[found["letter"] or found["types"]]
    tensors = zip(("src", "wei", "dst"), types, (source, weights, plain), strict=True)
    return record._replace(
        kind="matmul",
        mds=" ".join(f"{name}:{dtype}::blocked:{tag}::f0" for name, dtype, tag in tensors),
        problem=f"{batch}{n}x{k}:{batch}{k}x{m}",
    )


FORMAT = LineFormat(
    (MARKER,),
    _parse,
    numbers=r"\) (?P<ms>[0-9]+(?:\.[0-9]+)?)(?P<unit>ns|us|ms|s)\b",
    units={"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3},
    # Only leading dimensions and strides lie between pointers, and one match is faster than five.
    ignored=f"{_POINTER}(?:,(?:[0-9a-fA-Fx,]*,)?{_POINTER})?",
)
