import os
import re
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dnntool
from dnntool.report.benchdnn import NoReproducer, reproducer, reproducers, script
from tests.report.lines import MATMUL, REORDER, call, trace_of

HERE = os.path.dirname(__file__)


def command_of(line):
    found = reproducer(trace_of(line).signature(0))
    return found.command.replace(" --allow-enum-tags-only=0", "").removeprefix("benchdnn ")


def confirmed():
    with open(os.path.join(HERE, "confirmed.txt")) as file:
        rows = [line.strip() for line in file if not line.startswith("#")]
    return list(zip(rows[::2], rows[1::2], strict=True))


def test_commands_from_which_benchdnn_printed_the_same_line():
    pairs = confirmed()
    assert len({command.split()[0] for _, command in pairs}) == 20
    assert [command_of(call(info)) for info, _ in pairs] == [command for _, command in pairs]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "mkldnn_verbose,exec,convolution,jit:avx2,forward_training,fsrc:nChw8c fwei:OIhw8i8o "
            "fbia:undef fdst:nChw8c,alg:convolution_direct,"
            "mb2_g1ic24oc48_ih30oh30kh3sh1dh0ph1_iw30ow30kw3sw1dw0pw1,1",
            "--conv --dir=FWD_D --alg=direct --dt=f32:f32:f32 --stag=aBcd8b --wtag=ABcd8b8a "
            "--dtag=aBcd8b mb2_ic24oc48_ih30oh30kh3sh1dh0ph1_iw30ow30kw3sw1dw0pw1",
        ),
        (
            "mkldnn_verbose,exec,eltwise,jit:avx2,forward_training,fdata:nChw8c fdiff:undef,"
            "alg:eltwise_relu,mb2ic48ih30iw30,1",
            "--eltwise --dir=FWD_D --dt=f32 --tag=aBcd8b --alg=relu --alpha=0 --beta=0 2x48x30x30",
        ),
        (
            "dnnl_verbose,exec,cpu,convolution,gemm:jit,forward_inference,src_f32::blocked:abc:f0 "
            "wei_f32::blocked:abc:f0 bia_undef::undef::f0 dst_f32::blocked:abc:f0,,"
            "alg:convolution_direct,mb1_ic4oc8_ih1oh1kh1sh1dh0ph0_iw9ow9kw3sw1dw0pw1,1",
            "--conv --dir=FWD_I --alg=direct --dt=f32:f32:f32 --stag=abc --wtag=abc --dtag=abc "
            "mb1_ic4oc8_iw9ow9kw3sw1dw0pw1",
        ),
        (
            "dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,src_u8::blocked:abc:f0 "
            "wei_s8::blocked:abc:f0 dst_s8::blocked:abc:f0,"
            "oscale:4;post_ops:'sum;eltwise_bounded_relu:6;';,,b2m3n4k5,1",
            "--matmul --dt=u8:s8:s8 --stag=abc --wtag=abc --dtag=abc --attr-scales=wei:4 "
            "--attr-post-ops=sum+clip:0:6 2x3x5:2x5x4",
        ),
        (
            "dnnl_verbose,exec,cpu,concat,simple:any,undef,src_f32::blocked:ab:f0 "
            "src_f32::blocked:ab:f0 dst_f32::blocked:ab:f0,,axis:1,2x3:2x4 2x7,1",
            "--concat --sdt=f32 --ddt=f32 --stag=ab:ab --dtag=ab --axis=1 2x3:2x4",
        ),
        (
            "dnnl_verbose,exec,cpu,rnn,ref:any,forward_inference,src_layer_f32::blocked:abc:f0 "
            "wei_layer_f32::rnn_packed::f0 bias_f32::blocked:abcd:f0 dst_layer_f32::blocked:abc:f0"
            ",,alg:vanilla_lstm_bidirectional_concat_undef,l1t5mb2sic8slc4dic8dlc16,1",
            "--rnn --prop=FWD_I --alg=VANILLA_LSTM --direction=concat --cfg=f32 --tag=abc:any:abc "
            "--trivial-strides=true l1t5mb2sic8slc4dhc8dic8",
        ),
        (
            "onednn_verbose,primitive,exec,cpu,gemm_api,,undef,src_f32::blocked:ab:f0 "
            "wei_f32::blocked:ba:f0 dst_f32::blocked:ab:f0,lda:40 ldb:50 ,,8x16:16x32,1",
            "--matmul --dt=f32:f32:f32 --dtag=ab --strides=40x1:1x50: 8x16:16x32",
        ),
        (
            call(REORDER.replace("cpu", "cpu2gpu") + "2x3"),
            "--reorder --engine=gpu --cross-engine=cpu2gpu --sdt=f32 --ddt=f32 --stag=ab "
            "--dtag=ba 2x3",
        ),
        (
            call(
                MATMUL.format("f32")[:-2] + "attr-post-ops:eltwise_clip:0:1e+06+sum:2e+06,,2x3:3x4"
            ),
            "--matmul --dt=f32:f32:f32 --stag=ab --wtag=ab --dtag=ab "
            "--attr-post-ops=clip:0:1e06+sum:2e06 2x3:3x4",
        ),
    ],
)
def test_other_generations_and_oddities(line, expected):
    assert command_of(line) == expected


def test_every_line_of_all_kinds_has_one_command_costliest_first(samples):
    trace = dnntool.load(samples / "all_kinds.log")
    rows = reproducers(trace)
    one_by_one = {reproducer(row).command for row in trace.signatures.iter_rows(named=True)}
    assert sorted("benchdnn " + rows["arguments"]) == sorted(one_by_one)
    assert rows["ms"].is_sorted(descending=True)
    assert rows["calls"].sum() == 605


def test_problems_that_share_options_keep_their_own_sizes():
    conv = (
        "cpu,convolution,jit,forward_inference,src_f32::blocked:abc:f0 wei_f32::any::f0 "
        "dst_f32::blocked:abc:f0,,alg:convolution_direct,mb{}_g{}ic4oc4_iw9ow9kw1sw1dw0pw0"
    )
    infos = [conv.format(batch, groups) for batch in (1, 20) for groups in (1, 2, 4)]
    infos += [MATMUL.format("f32") + f"{m}x3:3x4:{m}x4" for m in (2, 10, 300)]
    lines = [call(info, ms=100 - index) for index, info in enumerate(infos)]
    assert [words.split()[-1] for words in reproducers(trace_of(*lines))["arguments"]] == [
        command_of(line).split()[-1] for line in lines
    ]


def test_one_problem_on_two_implementations_is_one_command():
    other = REORDER.replace("jit:uni", "simple:any")
    lines = [call(REORDER + "2x3", 2), call(other + "2x3", 2), call(REORDER + "4x4", 3)]
    lines.append(call(REORDER + "5x5", 9, op="create:cache_miss"))
    rows = reproducers(trace_of(*lines))
    assert rows.select("problem", "calls", "ms").rows() == [
        ("2x3", 2, 4),
        ("4x4", 1, 3),
        ("5x5", 0, 0),
    ]


def test_what_has_no_reproducer_is_reported(cli, samples):
    done = cli("export", samples / "cnn_graph_fusion.log", "--to", "benchdnn")
    assert done.returncode == 0
    assert "no reproducer" in done.stderr
    assert "graph partition" in done.stderr
    assert "\nbenchdnn --conv " in done.stdout
    with pytest.raises(NoReproducer, match="given at execution"):
        command_of(call(MATMUL.format("f32") + "*x3:3x4"))


def test_the_script_runs_in_a_shell(cli, samples):
    done = cli("export", samples / "all_kinds.log", "--to", "benchdnn", "--benchdnn", "echo 'a b'")
    ran = subprocess.run(["sh"], input=done.stdout, capture_output=True, text=True, check=True)
    commands = [line for line in done.stdout.splitlines() if not line.startswith("#")]
    assert ran.stdout.splitlines() == [" ".join(shlex.split(line)[1:]) for line in commands]


@settings(max_examples=50)
@given(
    st.sampled_from([info for info, _ in confirmed()]),
    st.integers(0, 600),
    st.integers(0, 12),
    st.sampled_from(["$(id)", "`id`", ";id", "'", "|", ">x", "\x1b", "*", " ", ":", "0", "", "é"]),
)
def test_a_garbled_line_gives_nothing_that_a_shell_acts_on(info, at, length, junk):
    at %= len(info)
    text = "".join(script(reproducers(trace_of(call(info[:at] + junk + info[at + length :])))))
    for line in text.splitlines():
        assert re.fullmatch(r"(# |benchdnn --)[\w =:+.,/%-]*", line, re.ASCII)


def test_a_problem_that_nothing_served_gets_a_command():
    info = MATMUL.format("f16").replace("brg:avx2", "ref:any") + "7x8:8x9"
    rejection = call(info, "unsupported datatype,src/cpu/a.cpp:1", op="create:dispatch,matmul")
    comment, command = trace_of(rejection).export("benchdnn").text.splitlines()
    assert comment == "# rejected by every implementation"
    filtered = trace_of(rejection, call(info.replace("7x8:", "5x8:"))).filter(match="5x8")
    assert command in filtered.export("benchdnn").text.splitlines()[2:]
    assert command.endswith("--dt=f16:f16:f16 --stag=ab --wtag=ab --dtag=ab 7x8:8x9")
    served = trace_of(rejection, call(info.replace("ref:", "ref_f16:")))
    assert "rejected" not in served.export("benchdnn").text
