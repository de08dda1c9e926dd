"""What an implementation's name says about it."""

import re

from dnntool.model import kinds

ASKED = "benchdnn"  # stands for the implementation of a problem that was written down, not logged

_ISA = re.compile(r"sse41|avx[0-9a-z_]*|asimd|sve[0-9_]*|\bsme\b|rvv[a-z_]*")
_FAMILIES = (
    ("vendor", r"acl|^(cuda|cudnn|hip|zen):"),
    ("gpu", r"^(ocl|sycl|dpcpp|opencl|gpu|xe|gen\d+|cross_engine):|^jit:(ir|gemm:any|xe)"),
    ("gpu", r"^(conv:ir|(multi|lnorm_simple|reorder-based):any|post_?ops)$"),
    ("brgemm", r"^br[a-z]*g"),
    ("gemm", r"gemm|blas"),
    ("jit", r"jit|^wino:rvv"),
    ("simple", r"simple|ncsp|nspc|^rnn_\w+_reorder|^lut$"),
)
_REFERENCE = re.compile(r"(^|[:_])ref(_\w+)?(:|$)")


def kernel_of(impl: str) -> str:
    """Return the implementation that does the work, which is B in `A+B`."""
    if impl.startswith("ref_fused_convolution:"):
        return impl.removeprefix("ref_fused_convolution:").removeprefix("any:")
    return impl.rpartition("+")[2]


def is_reference(kind: str, impl: str) -> bool:
    """Return whether `impl` is reference code: plain loops, written to be right and not fast."""
    return not kinds.of(kind).ref_is_fast and bool(_REFERENCE.search(kernel_of(impl)))


def family_of(kind: str, impl: str) -> str:
    if is_reference(kind, impl):
        return "reference"
    if kind == "gemm_api" or (kind == "rnn" and impl.startswith("ref")):
        return "gemm"
    kernel = kernel_of(impl)
    return next((family for family, marks in _FAMILIES if re.search(marks, kernel)), "other")


def isa_of(impl: str) -> str | None:
    """Return the instruction set in the kernel's name, which may be less than the CPU offers."""
    found = _ISA.search(kernel_of(impl))
    return found[0] if found else None
