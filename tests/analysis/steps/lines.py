"""Writes the lines of a recorded run by hand. Times are in milliseconds from its start."""

from dnntool.trace.formats import own_writer

EPOCH = 1.7e9
THREAD = "7/7"
SETTINGS = "operators:1 threads:2 onednn:1 matmul:highest"


def _span(start, ms):
    return EPOCH + start / 1e3, EPOCH + (start + ms) / 1e3


def info(vendor="AuthenticAMD", threads=2):
    return own_writer.info_line(
        {"framework": "PyTorch 2.13.0", "vendor": vendor, "threads": threads}
    )


def step(start, ms, name="Net", kind="model", faults=0, thread=THREAD):
    return own_writer.step_line(kind, thread, name, *_span(start, ms), ms / 1e3, faults)


def scope(name, start, ms):
    return own_writer.span_line("scope", THREAD, name, *_span(start, ms))


def op(name, start, ms, tensors="", options="", phase="forward"):
    return own_writer.operator_line(THREAD, phase, name, tensors, options, *_span(start, ms))


def sample(start, ms, *inside, settings=SETTINGS):
    marks = (("sampling", "", 0), ("sample", settings, ms))
    first, last = (own_writer.span_line(k, THREAD, n, *_span(start, t)) for k, n, t in marks)
    return "".join([first, *inside, last])


def sgemm(rows, inputs, outputs, ms, tid=0):
    sizes = (
        f"{outputs},{rows},{inputs},0x7f01,0x7f02,{inputs},0x7f03,{inputs},0x7f04,0x7f05,{outputs}"
    )
    return f"MKL_VERBOSE SGEMM(T,N,{sizes}) {ms:.2f}ms CNR:OFF Dyn:1 FastMM:1 TID:{tid}  NThr:2\n"


def gelu(start, ms):
    return (
        f"onednn_verbose,v1,{EPOCH * 1e3 + start:.6f},primitive,exec,cpu,eltwise,jit:avx2,"
        f"forward_inference,data:f32::blocked:ab::f0,,alg:eltwise_gelu_erf,8x32,{ms}\n"
    )


def forward(start, is_sampled=False):
    """A step of 10 ms: 4 in MKL, 1 in oneDNN, 3 in PyTorch's own code and 2 outside."""
    always = gelu(start + 7.5, 1) + scope("Net", start, 10) + step(start, 10)
    if not is_sampled:
        return always
    layers = scope("fc", start + 0.5, 6) + scope("act", start + 7, 2.5)
    return (
        sample(start, 10, sgemm(8, 16, 32, 4), layers, always)
        + op("aten::linear", start + 1, 5.5, "f32:8x16 f32:32x16 f32:32")
        + op("aten::addmm", start + 1.25, 5, "f32:32 f32:8x16 f32:16x32")
        + op("aten::gelu", start + 7, 2.5, "f32:8x32")
    )


def run(count=10):
    return info() + "".join(forward(20 * n, n in (0, 2)) for n in range(count))
