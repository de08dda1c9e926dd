"""Made-up logs, for planting one fault at a time."""

from dnntool.analysis.doctor import doctor
from dnntool.trace import read_text

AVX2 = "Intel AVX2"
AVX512 = "Intel AVX-512 with Intel DL Boost and bfloat16 support"
AMX = f"{AVX512} and Intel AMX with bfloat16 and 8-bit integer support"


def header(isa=AVX2, threads=1, version="3.9.1"):
    texts = (
        f"oneDNN v{version} (commit 0)",
        f"cpu,runtime:OpenMP,nthr:{threads}",
        f"cpu,isa:{isa}",
    )
    return [f"info,{text}" for text in texts]


def _mds(dtype, **tags):
    return " ".join(f"{name}:{dtype}::blocked:{tag}::f0" for name, tag in tags.items())


def conv(channels=64, impl="jit:avx2", size=28, dtype="f32", prop="forward_inference", tag="acdb"):
    axes = "_".join(f"i{a}{size}o{a}{size}k{a}3s{a}1d{a}0p{a}1" for a in "hw")
    mds = _mds(dtype, src=tag, wei="Acdb16a", dst=tag)
    shape = f"mb1_ic{channels}oc{channels}_{axes}"
    return f"cpu,convolution,{impl},{prop},{mds},,alg:convolution_direct,{shape}"


def matmul(rows=128, impl="brg_matmul:avx2", dtype="f32", depth=512):
    mds = _mds(dtype, src="ab", wei="ab", dst="ab")
    return f"cpu,matmul,{impl},undef,{mds},,,{rows}x{depth}:{depth}x256"


def reorder(dims, before, after):
    return f"cpu,reorder,jit:uni,undef,{_mds('f32', src=before, dst=after)},,,{dims}"


def relu(dims):
    mds = _mds("f32", data="abcd")
    return f"cpu,eltwise,jit:avx2,forward_inference,{mds},,alg:eltwise_relu alpha:0 beta:0,{dims}"


def run(info, ms=1.0):
    return f"primitive,exec,{info},{ms:.6f}"


def miss(info, ms=1.0):
    return f"primitive,create:cache_miss,{info},{ms:.6f}"


def hit(info, ms=0.002):
    return f"primitive,create:cache_hit,{info},{ms:.6f}"


def stamped(lines, gap_ms=0.0, start=1.8e12):
    result = []
    for line in lines:
        result.append(f"{start:.6f},{line}")
        start += float(line.rpartition(",")[2]) + gap_ms
    return result


def text(lines, prefix=""):
    return "".join(f"{prefix}onednn_verbose,v1,{line}\n" for line in lines)


def trace(lines, **about):
    return read_text(text([*header(**about), *lines]))


def findings(lines, **about):
    return {finding.rule: finding for finding in doctor(trace(lines, **about))}
