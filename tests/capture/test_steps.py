"""What `run` and `profile` record of a PyTorch program's steps, checked against PyTorch itself."""

import json
import sys
import textwrap

import pytest

import dnntool
from dnntool.report.text.summary import totals
from tests.capture.conftest import MODEL, counts

pytestmark = pytest.mark.usefixtures("needs_torch")


def test_each_pass_is_a_step_whose_time_is_all_accounted_for(record):
    trace, printed = record("""
        from dnntool.capture.pytorch import onednn_lines
        onednn_lines.LINE_SECONDS = 0  # so that every line is kept
        torch.randn(300, 300) @ torch.randn(300, 300)  # start-up
        with torch.no_grad():
            for _ in range(200):
                y = model(x)
        print(y.sum().item())
    """)
    summary = trace.summary()
    steps = summary.to_json()["steps"]
    assert (steps["count"], steps["name"], summary.damaged_lines) == (200, "Net", 0)
    assert sum(steps["by_library"].values()) == pytest.approx(1)
    assert all(share > 0 for share in steps["by_library"].values())
    assert 2 <= trace.scopes.filter(kind="sample").height <= 6
    header = trace.sources[0].header
    assert header.framework.startswith("PyTorch 2") and header.vendor and header.threads == 1
    assert trace.doctor().phases.loops[0].iterations == 200

    wall_ms = trace.steps["ms"].sum()
    for field in ("operator", "library", "module"):
        assert trace.top(field).ms == pytest.approx(wall_ms, rel=0.01)
    calls = dict(trace.top("operator").rows["operator", "calls"].rows())
    assert calls["aten::addmm"] == calls["aten::mkldnn_convolution"] == 200
    rows = trace.top("module,operator,impl,problem").rows.filter(impl="mkl:sgemm")
    assert rows["module", "operator", "problem", "calls"].rows() == [
        ("fc", "aten::addmm", "64x900:900x512", 200)
    ]
    # Also in the steps that were not sampled, each call of oneDNN has its layer.
    assert trace.top("module", kind="conv").rows["module", "calls"].rows() == [("conv", 200)]
    assert trace.modules().filter(module="act")["entries"].item() == 200

    plain, same = record(
        "with torch.no_grad():\n    for _ in range(200): y = model(x)\nprint(y.sum().item())",
        "--no-modules",
    )
    assert same == printed and plain.summary().steps is None and plain.operators.is_empty()
    assert plain.summary().exec_calls == summary.exec_calls


_AT_EXIT = "import atexit; atexit.register(lambda: time.sleep(1.5) or {})\n"


@pytest.mark.parametrize("last_words", ["None", "model(x)"])
def test_the_report_made_while_python_exits_is_that_of_the_whole_log(cli, tmp_path, last_words):
    # Registered before PyTorch is imported, this runs after the recording has said `exiting`.
    script = "import time\n" + _AT_EXIT.format(last_words) + MODEL + "for _ in range(5): model(x)"
    log = tmp_path / "x.log"
    said = cli("run", "-o", log, "--", sys.executable, "-c", script).stderr
    trace = dnntool.load(log)
    exiting = trace.scopes.filter(kind="exiting")["start"].item()
    assert (trace.events["start"].max() > exiting) == (last_words != "None")
    assert trace.summary().coverage.wall_ms > exiting - trace.origin + 1500
    lines = [line.plain for line in totals(trace.summary())]
    assert [line.split()[0] for line in lines] == ["Execute", "Create", "Run"]
    assert all(line in said for line in lines)


def test_a_long_run_logs_onednn_only_in_samples(record):
    trace, _ = record("""
        from dnntool.capture.pytorch import onednn_lines, schedule
        onednn_lines.MAX_STEPS, onednn_lines.MAX_SECONDS, schedule._BUDGET = 20, 0, 1
        with torch.no_grad():
            for _ in range(300):
                model(x)
    """)
    summary = trace.summary()
    assert summary.steps.main.count == 300 and summary.steps.thinned_after_ms
    assert 20 < trace.summary(kind="conv").exec_calls < 26
    assert trace.top("kind", kind="conv").calls == 300 and trace.top("kind").is_estimated
    assert summary.coverage.span_ms <= summary.steps.thinned_after_ms
    assert [line.plain.split()[0] for line in totals(summary)][-1] == "Logged"


def test_operators_and_their_shapes_are_those_of_torch_profiler(record):
    trace, printed = record("""
        with torch.no_grad():
            model(x)
            with torch.profiler.profile(record_shapes=True) as theirs:
                for _ in range(4):
                    model(x)
            for _ in range(12):
                model(x)
        print(json.dumps([(e.name, e.input_shapes, e.cpu_parent is None) for e in theirs.events()]))
    """)
    theirs = json.loads(printed)
    assert sum(name == "aten::addmm" for name, *_ in theirs) == 4  # ours gave way
    assert counts(trace) == {"Net": 17}
    ours = set(trace.operators["name", "mds"].rows())
    assert {name for name, _ in ours} <= {name for name, *_ in theirs}
    for name, shapes, _ in filter(lambda event: event[2], theirs):
        assert (name, " ".join("f32:" + "x".join(map(str, s)) for s in shapes if s)) in ours


def test_a_profiler_that_starts_inside_a_sample_gets_all_its_events(record):
    _, printed = record("""
        loss = model(x).sum()  # the sample now waits for a backward pass
        with torch.profiler.profile() as theirs:
            loss.backward()
        print(sum(event.name == "aten::convolution_backward" for event in theirs.events()))
    """)
    assert printed == "1\n"


def test_the_programs_profiler_keeps_the_list_arguments_that_samples_leave_out(record):
    trace, printed = record("""
        torch.set_num_threads(2)
        model(x)
        with torch.profiler.profile(record_shapes=True) as theirs:
            model(x)
        print(next(e.concrete_inputs[3] for e in theirs.events() if e.name == "aten::convolution"))
    """)
    assert printed == "[1, 1]\n"
    assert set(trace.operators.filter(name="aten::convolution")["aux"]) == {"transposed:0 groups:1"}


def test_training_steps_have_data_loading_and_all_three_phases(record):
    trace, _ = record("""
        import time
        loss, optimizer = nn.MSELoss(), torch.optim.AdamW(model.train().parameters())
        for step in range(9):
            time.sleep(0.05)
            for _ in range(2):
                y = model(x)
                loss(y, y.detach() + 1).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step % 4 == 3:
                with torch.no_grad():
                    model(x)
    """)
    assert counts(trace) == {"training with AdamW": 9, "Net": 2}
    main = trace.summary().steps.main
    assert main.by("library").filter(library="outside")["ms"].item() > 25
    assert set(main.by("phase")["phase"]) == {"forward", "backward", "optimizer", None}
    assert {"conv", "backward.conv", "backward.fc", "(optimizer)"} <= {*main.by("module")["module"]}
    layers = dict(trace.top("module", kind="conv").rows["module", "calls"].rows())
    assert layers.keys() >= {"conv", "backward.conv"}


def test_prefill_and_decode_are_different_steps(record):
    model = """
import torch
model = torch.nn.Sequential(torch.nn.Embedding(50, 64), torch.nn.Linear(64, 50))
"""
    script = """
        with torch.no_grad():
            for length in (5, 9, 7):
                tokens = torch.zeros(1, length, dtype=torch.long)
                for _ in range(6):
                    tokens = model(tokens)[:, -1:].argmax(-1)
    """
    assert counts(record(script, model=model)[0]) == {
        "Sequential prefill": 3,
        "Sequential decode": 15,
    }


def test_named_scopes_and_direct_calls_of_forward_are_steps(record):
    trace, _ = record("""
        import dnntool
        with dnntool.scope("main"), torch.no_grad():
            for _ in range(5):
                with dnntool.scope("request"):
                    model(x), model(x)
        with torch.no_grad():
            for _ in range(4):
                model.forward(x)
    """)
    assert counts(trace) == {"main.request": 5, "Net.forward": 4}


def test_torchscript_has_operators_and_tracing_is_no_step(record):
    trace, _ = record("""
        import warnings
        warnings.simplefilter("ignore")
        with torch.no_grad():
            frozen = torch.jit.freeze(torch.jit.trace(model, x, check_trace=False))
            scripted = torch.jit.script(model)
            for _ in range(6):
                assert torch.allclose(frozen(x), scripted(x), atol=1e-4)
    """)
    kinds = trace.summary().steps.kinds
    assert [kind.count for kind in kinds] == [6, 6]
    assert all("aten::mkldnn_convolution" in kind.operators["operator"] for kind in kinds)


COMPILED = """
    import copy, pickle, sys
    if sampler := sys.modules.get("dnntool.capture.pytorch.sampler"):
        sampler._IDLE_SECONDS = 0.01  # so that it asks to end a sample inside compiled code
    graphs = []
    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph.forward
    class Broken(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = model
        def forward(self, x):
            y = self.net(x)
            torch._dynamo.graph_break()
            return self.net.act(y)
    wrapped, in_place = torch.compile(Broken(), backend=backend), copy.deepcopy(model)
    in_place.compile(backend=backend, fullgraph=True)
    with torch.no_grad():
        for _ in range(15):
            ys = wrapped(x), in_place(x)
    pickle.dumps(in_place)
    frames = dict(torch._dynamo.utils.counters["frames"])
    print(json.dumps([graphs, frames, [y.sum().item() for y in ys]]))
"""


def test_torch_compile_compiles_the_same_and_has_operators(record, python):
    trace, printed = record(COMPILED)
    assert printed == python(MODEL + textwrap.dedent(COMPILED)).stdout
    kinds = trace.summary().steps.kinds
    assert [kind.count for kind in kinds] == [15, 15]
    assert all("aten::addmm" in kind.operators["operator"] for kind in kinds)


def test_threads_workers_and_errors_leave_the_program_as_it_is(record):
    trace, printed = record("""
        import subprocess, sys, threading, traceback
        class Data(torch.utils.data.Dataset):
            transform = nn.Tanh()
            def __len__(self): return 8
            def __getitem__(self, index): return self.transform(x[0])
        model(x)  # the workers are forked while its sample is open
        with torch.no_grad():
            for batch in torch.utils.data.DataLoader(Data(), 4, num_workers=1):
                model(batch)
        threads = [threading.Thread(target=lambda: [model(x) for _ in "abcde"]) for _ in "ab"]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        try:
            model(x[:, :3])
        except RuntimeError:
            print("dnntool" in "".join(traceback.format_exc().split("/capture/")[1:]))
        child = "import torch; print(torch.nn.Linear(64, 64)(torch.ones(64, 64)).shape[0])"
        print(subprocess.check_output([sys.executable, "-c", child]))
        with torch.profiler.profile() as theirs:
            model(x)
        print(len(theirs.events()) > 0)
    """)
    assert printed == "False\nb'64\\n'\nTrue\n"
    assert counts(trace) == {"Net": 14, "Linear": 1}


def test_a_block_without_a_step_still_has_operators(python):
    script = """
        import dnntool
        with dnntool.profile() as trace:
            import torch
            torch.ones(256, 128) @ torch.ones(128, 64)
        assert trace.summary().steps is None
        assert trace.top("operator,problem", impl="mkl").rows["operator", "problem"].rows() == [
            ("aten::mm", "256x128:128x64")
        ]
        torch.ones(256, 128) @ torch.ones(128, 64)
        assert vars(torch.nn.Module)["_compiled_call_impl"] is None
    """
    done = python(script)
    assert (done.stdout, done.stderr) == ("", "")


def test_a_sample_ends_when_the_program_stops_calling_modules(python):
    python(
        MODEL
        + textwrap.dedent("""
        import time, dnntool
        from dnntool.capture.pytorch import sampler
        sampler._IDLE_SECONDS = 0.05
        with dnntool.profile():
            model(x)  # its sample waits for a backward pass that never comes
            deadline = time.time() + 60
            while torch.autograd._profiler_enabled() and time.time() < deadline:
                x + 1
            assert not torch.autograd._profiler_enabled()
        """)
    )


def test_a_failure_of_the_recorder_does_not_stop_the_program(python):
    done = python(
        MODEL
        + textwrap.dedent("""
        import dnntool
        from dnntool.capture.pytorch.names import Names
        Names.of = None
        with dnntool.profile():
            print(model(x).shape[0], model(x).shape[0])
        """)
    )
    assert done.stdout == "4 4\n" and done.stderr.count("recording a step failed") == 1


def test_the_private_names_of_pytorch_are_where_we_expect():
    import inspect

    import torch

    from dnntool.capture.pytorch import private

    assert private.CALL_OVERRIDE in inspect.getsource(torch.nn.Module.__call__)
    assert private.plain_call(torch.nn.ReLU())(torch.tensor(-1.0)) == 0
    assert not (private.is_building() or private.is_in_backward() or private.compiler_callback())
    assert private.matmul_precision() == "highest"
    for table in (private.PROFILER_STARTS, private.PROFILER_STOPS):
        for module, names in table.items():
            source = inspect.getsource(getattr(torch.autograd, module))
            assert all(f" {name}(" in source for name in names)
