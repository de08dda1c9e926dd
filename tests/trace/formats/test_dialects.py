import json
import math
from collections import Counter

import pytest

import dnntool
from dnntool.analysis.summary import summary
from dnntool.report.text.summary import describe_header
from dnntool.trace import read_text
from dnntool.trace.fields import with_derived
from tests.trace.support import CASES, REORDER, SAMPLES, damaged_lines, exec_line


@pytest.mark.parametrize("log", sorted(CASES.glob("*.log")), ids=lambda path: path.stem)
def test_totals_of_each_dialect(log):
    want = json.loads(log.with_suffix(".json").read_text())
    trace = dnntool.load(log)
    got = trace.summary().to_json()
    if "rejoined" in want:
        want = {**want["rejoined"], "damaged_lines": 0}
    got["by_kind"] = {kind: row["calls"] for kind, row in got["by_kind"].items()}
    got["by_source"] = dict(trace.top("source").rows["source", "calls"].rows())
    got |= {f"{level}_lines": count for level, count in got["lines"].items()}
    got |= {f"{op}_calls": total["calls"] for op, total in got["by_op"].items()}
    renamed = {
        "external_exec_calls": "external_calls",
        "ukernel_exec_calls": "ukernel_calls",
        "untimed_exec_calls": "untimed_calls",
    }
    got["graph_exec_calls"] = got.get("graph_exec_calls", 0) + got.get("graph_op_calls", 0)
    want.pop("note", None)
    assert got["exec_ms"] == pytest.approx(want.pop("exec_ms"), rel=1e-6)
    assert {key: got[renamed.get(key, key)] for key in want} == want
    assert got["unknown"] == {}


@pytest.mark.parametrize("log", sorted(SAMPLES.glob("*.log")), ids=lambda path: path.stem)
def test_real_logs_agree_with_a_plain_loop(log):
    lines = [line.split(",") for line in log.read_text().splitlines()]
    calls = [f[f.index("exec") + 2 :] for f in lines if "exec" in f and "graph" not in f]
    result = dnntool.load(log).summary()
    assert dict(result.by_kind["kind", "calls"].rows()) == Counter(f[0] for f in calls)
    assert math.isclose(result.exec_ms, sum(float(f[-1]) for f in calls), rel_tol=1e-9)
    assert (result.damaged_lines, result.unknown) == (0, {})


@pytest.mark.parametrize(
    ("line", "kind", "problem", "ms"),
    [
        (exec_line("9e-05"), "reorder", "7x9", 9e-05),
        (exec_line("9e-005"), "reorder", "7x9", 9e-05),
        (exec_line("**123.5**"), "reorder", "7x9", 123.5),
        (exec_line('123.5", 7'), "reorder", "7x9", 123.5),
        (exec_line('123,5", 7'), "reorder", "7x9", 123.5),
        (exec_line("0,25").replace(",,,", ",attr-oscale:0:12,5 ,,"), "reorder", "7x9", 0.25),
        (exec_line().replace("7x9", ""), "reorder", "", 0.25),
        (exec_line("1,5e-05"), "reorder", "7x9", 1.5e-05),
        (exec_line("0,05").replace("7x9", "128"), "reorder", "128", 0.05),
        (exec_line("12").replace("7x9", "128"), "reorder", "128", 12),
        (exec_line("0.5").replace("7x9", "1,152x2,048"), "reorder", "1152x2048", 0.5),
        (exec_line("0,5").replace("7x9", "1.152x768"), "reorder", "1152x768", 0.5),
        (exec_line("0.5,,,,"), "reorder", "7x9", 0.5),
        (exec_line(info="cpu,zero_pad, unknown info"), "zero_pad", "", 0.25),
        (exec_line(info="unknown primitive info"), "unknown", "", 0.25),
        (exec_line().replace(",reorder,", ",pooling_v2,"), "pooling", "7x9", 0.25),
        (
            exec_line(info="gpu,sdpa,ocl:micro:any,,query:f16:1x2:abcd,key:f16:2x1,val:f16:1x2"),
            "sdpa",
            "",
            0.25,
        ),
    ],
)
def test_odd_but_whole_records(line, kind, problem, ms):
    trace = read_text(line)
    assert trace.signatures["kind", "problem", "extra"].rows() == [(kind, problem, "")]
    assert trace.execs["ms"].to_list() == [ms]


def test_decimal_commas_in_timestamps_and_floats():
    info = "cpu,eltwise,jit:avx2,forward_training,data:f32::blocked:a::f0,,alg:eltwise_clip"
    line = exec_line("1.5", f"{info} alpha:0.5 beta:2.25,64", start=1.7e12 + 0.25)
    trace = read_text(line.replace(".", ","))
    assert trace.events["start", "ms"].row(0) == (1.7e12 + 0.25, 1.5)
    assert trace.problem(0).number("beta", 0) == 2.25


def test_rounded_gemm_timestamps_are_not_taken_for_real():
    gemm = "cpu,gemm_api,,undef,src_f32::blocked:ab:f0,,2x3:3x4"
    trace = read_text(f"onednn_verbose,1.7e+12,exec,{gemm},1.5\n")
    assert trace.events["start", "ms"].row(0) == (None, 1.5)


def test_untimed_gpu_calls_are_calls_only_in_the_version_that_prints_them():
    call = f"dnnl_verbose,exec,{REORDER.replace('cpu', 'gpu')}\n"
    assert read_text(f"dnnl_verbose,info,DNNL v1.1.2 (commit 0)\n{call}").execs.height == 1
    assert damaged_lines(read_text(f"dnnl_verbose,info,DNNL v1.2.0 (commit 0)\n{call}")) == [2]


def test_the_size_of_an_untimed_vector_is_not_its_time():
    mds = "src_f32::blocked:a:f0 dst_f32::blocked:a:f0"
    trace = read_text(f"mkldnn_verbose,exec,gpu,reorder,ocl:simple:any,undef,{mds},num:1,96\n" * 2)
    assert trace.execs["ms"].to_list() == [None, None]
    assert trace.signatures["problem"].to_list() == ["96"]


@pytest.mark.parametrize(
    ("body", "counted_as"),
    [
        ("v1,graph,create:dispatch,pattern_matcher,fp_conv_post_ops,dnnl_backend", "debug"),
        ("v1,graph,create:dispatch,pattern_matcher,op:a,node:b,node matching success ", "debug"),
        ("v1,graph,create:dispatch,sdpa,could not create primitive, falling back", "dispatch"),
        ("v1,graph,create:dispatch,sdpa,could not create", "damaged"),
        ("v1,graph,warn,pattern,ignore config file", "warning"),
        ("gpu,ocl_error,-5", "error"),
    ],
)
def test_lines_with_no_time_and_no_location(body, counted_as):
    counts = summary(read_text(f"onednn_verbose,{body}\n")).line_counts
    assert counts == {"dispatch": 0} | {counted_as: 1}


def test_the_oldest_descriptors_have_types_and_layouts():
    shuffle = "shuffle,ref:any,forward_training,dt:s8 fmt:nChw8c,axis:1 group_size:4,1x16x8x8"
    rnn = "rnn,ref:any,forward_inference,fdata:tnc ddata:f32f32 dwei:f32,alg:rnn,l1t5mb2"
    reorder = "reorder,jit:uni,undef,in:f32_nchw out:f32_nhwc,num:1,2x3x7x9"
    trace = read_text("".join(f"mkldnn_verbose,exec,{s},1\n" for s in (shuffle, rnn, reorder)))
    assert summary(trace).unknown == {}
    assert (trace.problem(0)["dst"].dtype, trace.problem(0)["dst"].tag) == ("s8", "aBcd8b")
    assert with_derived(trace.signatures)["layout"].to_list() == ["nChw8c", "tnc", "nchw nhwc"]


@pytest.mark.parametrize(
    "body",
    ["exec,cpu" + ",123" * 10**6, "exec,cpu,reorder,a,b,c," + "eltwise_" * 10**5 + ",,,,,,1,x"],
    ids=["many fields", "long field"],
)
def test_a_monstrous_line_is_damage_and_does_not_hang(body):
    assert damaged_lines(read_text(f"onednn_verbose,{body}\n")) == [1]


def test_the_header_names_an_engine_of_the_runtime():
    trace = read_text("onednn_verbose,v1,info,dnntool numpy engine 2.4.6\n")
    assert describe_header(trace.sources[0].header) == "numpy engine 2.4.6"


def test_old_graph_lines_go_on_after_their_time():
    line = (CASES / "graph-old-marker.log").read_text().splitlines()[-1]
    assert read_text(f"{line},1,2,3,4.5\n").events["op", "ms"].row(0) == ("graph_exec", 0.114014)


def test_what_a_later_version_adds_is_kept_and_counted():
    lines = [
        exec_line(info="cpu,warp,jit:any,undef,src:f32::blocked:ab::f0,,,w3@5").replace("v1", "v2"),
        exec_line(info=REORDER.replace(",,,", ",attr-spin:up,,")),
        exec_line(info=REORDER + ",tid:7"),
        exec_line("0.25,tid:7"),
        exec_line(info=REORDER.replace(",,,", ",,,node:1,")),
        exec_line(op="create:warm_hit"),
    ]
    result = summary(read_text("".join(lines)))
    assert (result.exec_calls, result.exec_ms, result.create_calls) == (5, 1.25, 1)
    assert result.unknown == {
        "kind warp": 1,
        "attribute attr-spin:up": 1,
        "field tid:7": 2,
        "field node:1": 1,
    }


def test_a_runtime_size_of_1x_is_no_damage():
    tensors = "src_f32::blocked:ab:f0 wei_f32::blocked:ab:f0 dst_f32::blocked:ab:f0"
    line = f"dnnl_verbose,exec,cpu,matmul,gemm:jit,undef,{tensors},,,m{-(2**63)}n20k30,0.25\n"
    trace = read_text(line)
    assert trace.messages.is_empty()
    assert trace.signatures["problem"].to_list() == ["m*n20k30"]
    assert trace.execs["ms"].to_list() == [0.25]
