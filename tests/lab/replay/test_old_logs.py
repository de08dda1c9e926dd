import random
import re

import pytest

from dnntool.analysis.problems import logged_problems
from dnntool.lab.replay import replay
from dnntool.model import MemoryDesc, build
from dnntool.runtime import Engine, Implementation
from dnntool.runtime.requests import dispatch_logged
from dnntool.trace import read_text

WINDOW = "ih6oh6kh3sh1dh0ph1_iw6ow6kw3sw1dw0pw1"
AB = "src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
DATA = "data_f32::blocked:ab:f0 diff_undef::undef::f0"
OLD = {
    "mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nChw8c fwei:OIhw8i8o "
    f"fbia:undef fdst:nChw8c,alg:convolution_direct,mb2_g1ic8oc8_{WINDOW}": "wei:f32::blocked:ABcd",
    "mkldnn_verbose,exec,inner_product,gemm:blas,forward_inference,fsrc:nchw fwei:oihw fbia:x "
    "fdst:nc,,mb2ic36oc4": "src:f32:a:any",
    "mkldnn_verbose,exec,pooling,jit:avx,forward_training,fdata:nChw8c fws:nChw8c,alg:pooling_avg,"
    "mb2ic8_ih6oh3kh2sh2ph0_iw6ow3kw2sw2pw0": "pooling_avg_exclude_padding",
    "mkldnn_verbose,exec,batch_normalization,jit:avx2,forward_inference,fdata:nChw8c fdiff:undef,"
    "flags:3,mb2ic8ih3iw3": "flags:GCH",
    "mkldnn_verbose,exec,lrn,jit:avx2,forward_training,fdata:nChw8c,alg:lrn_across_channels,"
    "mb2ic8ih3iw3": "ls5",
    "mkldnn_verbose,exec,softmax,ref:any,forward_inference,fdata:nc,,mb2ic8ih1iw1": "softmax_accur",
    "mkldnn_verbose,exec,sum,simple:any,undef,in:f32_nchw out:f32_nchw,num:3,1x4x2x2": "num:3",
    "dnnl_verbose,exec,cpu,convolution,jit_int8:avx2,forward_inference,src_u8::blocked:acdb:f0 "
    "wei_s8::blocked:aBCde4c4b:f1 dst_u8::blocked:acdb:f0,oscale:2;post_ops:'eltwise_relu:0:0:2;';,"
    f"alg:convolution_direct,mb1_g2ic8oc8_{WINDOW}": "wei:3 attr-post-ops:eltwise_relu+",
    f"dnnl_verbose,exec,cpu,matmul,ref:any,undef,{AB},post_ops:'eltwise_bounded_relu:4;';,,"
    "m2n3k4": "eltwise_clip:0:4",
    "dnnl_verbose,exec,cpu,binary,jit:uni,undef,src_s8::blocked:ab:f0 src_s8::blocked:ab:f0 "
    "dst_s8::blocked:ab:f0,scales:'src:0:2_src:0:3';,alg:binary_add,2x3:2x3 2x3": "src0:0+src1:0,",
    "dnnl_verbose,exec,cpu,reorder,simple:any,undef,src_f32::blocked:ab:f0 dst_s8::blocked:ba:f0,"
    "oscale:0:127;,,2x3": "attr-scales:src0:0,",
    f"dnnl_verbose,exec,cpu,logsoftmax,jit:avx2,forward_inference,{DATA},,axis:1,2x3": "x_log",
    f"dnnl_verbose,exec,cpu,eltwise,jit:avx2,forward_training,{DATA},,"
    "alg:eltwise_soft_relu alpha:0 beta:0,2x3": "alpha:1",
    f"onednn_verbose,exec,cpu,gemm_api,,undef,{AB},lda:8,,2x3:3x4": "matmul,undef",
}


@pytest.mark.parametrize(("line", "expected"), OLD.items())
def test_old_line_replays(line, expected):
    result = replay(read_text(f"{line},0.5\n"), "numpy", warmup=0, repeats=1, in_process=True)
    assert not result.skipped + result.failed
    assert expected in str(result.replayed[0].logged.problem)
    guessed = "data types are not logged: f32 is assumed" in result.replayed[0].notes
    assert guessed == ("fsrc" in line or "fdata" in line)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (
            "cpu,concat,simple:any,undef,src_f32::blocked:ab:f0 src_f32::blocked:ab:f0,,,2x6",
            "2 lists",
        ),
        ("cpu,reorder,wino,undef,src_f32::blocked:ab:f0 dst_f32::wino::f0,,,2x6", "private layout"),
        (
            "cpu2gpu,reorder,ocl,undef,src_f32::blocked:ab:f0 dst_f32::blocked:ab:f0,,,2x6",
            "devices",
        ),
        (f"cpu,matmul,ref:any,undef,{AB},attr-new:1,,2x3:3x4", "attr-new:1 is not understood"),
        (f"cpu,teleport,ref:any,undef,{AB},,,2x3", "'teleport'"),
    ],
)
def test_what_cannot_run_has_a_reason(line, reason):
    [skipped] = logged_problems(read_text(f"dnnl_verbose,exec,{line},0.5\n")).skipped
    assert reason in skipped.reason


def test_nonsense_is_skipped_and_never_fails(samples):
    rng = random.Random(3)
    lines = [
        line for line in (samples / "all_kinds.log").read_text().splitlines() if ",exec," in line
    ]

    def spoil(line):
        found = rng.choice(list(re.finditer(r"\d+|[a-z_]+", line.rpartition(",")[0]))[5:])
        numbers, words = ["0", "1", "3", "-1", "99999999999"], ["", "any", "ab", "backward", "u"]
        new = rng.choice(numbers if found[0].isdigit() else words)
        return line[: found.start()] + new + line[found.end() :] + "\n"

    log = "".join(spoil(rng.choice(lines)) for _ in range(1500))
    result = replay(
        read_text(log), "numpy", warmup=0, repeats=1, memory_limit=2**22, in_process=True
    )
    assert [(each.problem, each.reason) for each in result.failed] == []
    assert min(len(result.replayed), len(result.skipped)) > 200


def test_blocked_layouts_are_given_up_only_for_a_better_kernel():
    class Fast(Implementation):
        name, kind = "jit:any", "matmul"

        def setup(self):
            self.require_layout(weights="Ab4a")

    class Slow(Implementation):
        name, kind, is_reference = "ref:any", "matmul", True

    class Both(Engine):
        implementations = (Fast, Slow)

    def picked(tag, logged_impl):
        problem = build.matmul(MemoryDesc.plain((2, 8)), MemoryDesc((8, 8), tag=tag))
        found, note = dispatch_logged(Both(), problem, logged_impl)
        return found.name, note

    assert picked("Ab8a", "jit:avx2") == ("jit:any", "the logged layout of weights was not kept")
    assert picked("Ab8a", "ref:any") == ("ref:any", "")
    assert picked("ab", "jit:avx2") == ("ref:any", "")  # the program's own layout: a real slowdown


def test_ungrouped_weights_stay_so_when_their_layout_is_opened():
    [logged] = logged_problems(read_text(f"{next(iter(OLD))},0.5\n")).runnable
    assert logged.problem.with_descs(weights="any")["weights"].dims == (8, 8, 3, 3)
