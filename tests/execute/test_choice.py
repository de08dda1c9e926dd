"""Where a log runs when no engine is named."""

import json
from pathlib import Path

import pytest

import dnntool
from dnntool.errors import DnntoolError
from dnntool.execute.builds import find
from dnntool.execute.choice import choose_engine, choose_engines
from dnntool.execute.machine import differences
from dnntool.runtime import EngineUnavailable
from dnntool.trace import read_text
from tests.plugins.onednn.builds import path_of

ONEDNN = "onednn_verbose,v1,info,oneDNN v3.2.0 (commit N/A)\n"
NUMPY = "onednn_verbose,v1,info,dnntool numpy engine 2.4.6\n"


def relu(device="cpu"):
    return (
        f"onednn_verbose,v1,primitive,exec,{device},eltwise,jit:avx2,forward_inference,"
        "data:f32::blocked:ab::f0,,alg:eltwise_relu alpha:0 beta:0,2x8,0.5\n"
    )


def chosen(*logs, **options):
    return choose_engine([read_text(log) for log in logs], **options)


@pytest.fixture
def only_build(monkeypatch):
    return lambda *paths: monkeypatch.setattr(find, "_installed", lambda: map(Path, paths))


def test_the_header_names_the_engine(only_build):
    only_build(path_of("conda"), path_of("wheel"))
    assert chosen(NUMPY + relu()).name == chosen().name == "numpy"
    assert chosen(ONEDNN + relu()).version == "3.2.0"
    assert chosen(relu()).version != "3.2.0"
    assert chosen(ONEDNN + relu(), engine="numpy").name == "numpy"
    assert chosen(NUMPY + relu(), lib=path_of("wheel")).name == "onednn"


@pytest.mark.parametrize(
    ("logs", "reason"),
    [
        ([ONEDNN + relu(), NUMPY + relu()], "several engines, numpy and onednn"),
        ([ONEDNN + NUMPY + relu()], "several engines"),
        ([ONEDNN + relu() + relu("gpu:1")], "oneDNN's GPU kernels"),
        ([NUMPY + relu() + relu("gpu")], "part of the input ran on a gpu"),
        ([NUMPY.replace("numpy", "other") + relu()], "the other engine, which cannot run here"),
    ],
)
def test_no_other_engine_stands_in_unasked(logs, reason):
    with pytest.raises(DnntoolError, match=f"{reason}.*--engine"):
        chosen(*logs)
    assert chosen(*logs, engine="numpy").name == "numpy"


def test_only_the_problems_that_will_run_count():
    log = NUMPY + relu() + relu("gpu")
    [on_cpu] = read_text(log).signatures.filter(engine="cpu")["sig"]
    assert chosen(log, ids=[on_cpu]).name == "numpy"


def test_a_missing_library_is_an_error_for_each_method(only_build, samples):
    only_build()
    trace = dnntool.load(samples / "scratchpad_overrun.log")
    for method in trace.check, trace.replay, trace.tune:
        with pytest.raises(EngineUnavailable, match=r"pip install torch.*--engine numpy"):
            method()


def test_a_graph_file_runs_on_onednn(only_build, tmp_path):
    only_build(path_of("conda"), path_of("wheel"))
    graph = tmp_path / "graph.json"
    graph.write_text(json.dumps({"version": "3.3.0", "engine_kind": "cpu", "graph": []}))
    assert choose_engine(graphs=[graph]).version == "3.2.0"
    graph.write_text(json.dumps({"version": "3.3.0", "engine_kind": "gpu", "graph": []}))
    with pytest.raises(DnntoolError, match="GPU kernels"):
        choose_engine(graphs=[graph])


def test_a_path_in_a_log_is_shown_and_not_loaded(only_build, tmp_path):
    only_build(path_of("wheel"))
    (prefix := tmp_path / "my env; ls").mkdir()
    (prefix / "libdnnl.so.3").symlink_to(path_of("conda"))
    header = ONEDNN.replace("3.2.0", "3.13.4") + f"dnntool_verbose,v1,info,prefix:{prefix}\n"
    trace = read_text(header + relu())
    engine = choose_engine([trace])
    assert engine.version == "3.2.0"
    assert f"--lib '{prefix}' " in " ".join(differences(trace, engine))
    assert choose_engine([trace], lib=prefix).version != "3.2.0"


@pytest.mark.parametrize("option", ["--lib", "--engine", "--isa", "--threads"])
def test_a_repeated_option_is_refused(cli, samples, option):
    done = cli("tune", samples / "lstm_f32.log", option, "1", option, "2")
    assert done.returncode == 2 and "give it once" in done.stderr


def test_a_pytorch_log_runs_on_pytorchs_copy_as_it_was_logged(cli, samples):
    pytest.importorskip("torch")
    log = samples / "cnn_int8_ref_fallback_avx2.log", "--top", 4, "--repeats", 1, "--json"
    result = cli("replay", *log).json
    assert "(avx2)" in result["device"] and result["device"].endswith("libtorch_cpu.so")
    assert result["threads"] == 1
    assert all(each["impl"] == each["logged_impl"] for each in result["replayed"])
    native = cli("replay", *log, "--isa", "native").json
    assert not any("is limited to" in note for note in native["notes"])


def test_check_finds_the_overrun_inside_pytorch(samples):
    pytest.importorskip("torch")
    result = dnntool.load(samples / "scratchpad_overrun.log").check(lib="torch")
    assert [finding.rule for finding in result.findings] == ["scratchpad-overrun"]
    assert len(result.passed) == 1 and result.device.endswith("libtorch_cpu.so")
    assert any("from oneDNN 3.13.4; this is" in note for note in result.notes)


def test_engines_lists_every_build(cli):
    pytest.importorskip("torch")
    listed = cli("engines", "--json").json["builds"]
    assert str(Path(path_of("wheel")).resolve()) in [build["path"] for build in listed]
    assert any(build["in_torch"] for build in listed)


def test_every_kind_replays_on_pytorchs_copy(samples):
    pytest.importorskip("torch")
    trace = dnntool.load(samples / "all_kinds.log")
    result = trace.replay(lib="torch", warmup=0, repeats=1)
    assert not result.failed
    kinds = {each.logged.kind for each in result.replayed}
    assert set(trace.signatures["kind"]) - kinds == {"lrn"}


def test_tune_on_a_filtered_trace_projects_onto_the_whole_run(samples):
    whole = dnntool.load(samples / "cnn_int8_ref_fallback_avx2.log")
    result = whole.filter(kind="reorder").tune("numpy", top=1, budget=1)
    assert {each.logged.kind for each in (*result.problems, *result.skipped)} == {"reorder"}
    assert result.total_ms == pytest.approx(whole.execs["ms"].sum())


def test_each_lib_gets_an_engine_in_the_order_given():
    paths = [path_of("wheel"), path_of("torch")]
    engines = choose_engines(lib=paths)
    assert [each.version == "3.2.0" for each in engines] == [True, False]
    assert len(choose_engines(lib=paths[0])) == len(choose_engines()) == 1
