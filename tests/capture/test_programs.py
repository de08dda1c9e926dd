"""Recording of programs beyond the plain loop: optimizers, threads, compilers and switches."""

import ast
import sys
import textwrap

import pytest

from tests.capture.conftest import MODEL, counts
from tests.conftest import ROOT

pytestmark = pytest.mark.usefixtures("needs_torch")


def sampled(trace):
    return {kind.name for kind in trace.summary().steps.kinds if kind.sampled}


def test_each_optimizer_has_its_steps_and_a_later_model_is_sampled(record):
    trace, _ = record("""
        class Mine(torch.optim.SGD):
            def step(self):
                return super().step()
        pair = [torch.optim.SGD(model.parameters(), 0) for _ in "ab"]
        for optimizer in pair * 5 + [Mine(model.parameters(), 0)] * 4:
            model(x).sum().backward()
            optimizer.step()
        other = torch.fx.symbolic_trace(nn.Sequential(nn.Conv2d(8, 8, 3)))
        with torch.no_grad():
            for _ in range(7):
                other(x)
    """)
    training = {"training with SGD": 5, "training with SGD#2": 5, "training with Mine": 4}
    assert counts(trace) == training | {"Sequential": 7}
    assert sampled(trace) == counts(trace).keys()


COMPILED_FUNCTIONS = """
    import gc, weakref
    graphs = []
    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph.forward
    @torch.compile(backend=backend, fullgraph=True)
    def infer(x):
        return model(x).relu()
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    @torch.compile(backend=backend)
    def train(x):
        loss = model(x).mean()
        loss.backward()
        optimizer.step()
        return loss
    gc.disable()
    with torch.no_grad():
        outputs = [weakref.ref(infer(x)) for _ in range(7)]
    print([output() for output in outputs], [train(x).item() for _ in range(5)], graphs)
"""


def test_a_compiled_function_is_a_step_and_compiles_the_same(record, python):
    trace, printed = record(COMPILED_FUNCTIONS)
    assert printed == python(MODEL + textwrap.dedent(COMPILED_FUNCTIONS)).stdout
    assert counts(trace) == {"compiled infer": 7, "compiled train": 5}
    assert all("aten::addmm" in kind.operators["operator"] for kind in trace.summary().steps.kinds)


def test_threads_are_sampled_in_a_block_and_may_end_inside_a_sample(python):
    script = """
        import threading, dnntool
        model.train()  # so that each sample waits for a backward pass
        with dnntool.profile() as trace:
            for _ in range(8):
                thread = threading.Thread(target=model, args=(x,))
                thread.start()
                thread.join()
            with torch.profiler.profile() as theirs:
                model(x)
        assert sum(event.name == "aten::addmm" for event in theirs.events()) == 1
        assert trace.summary().steps.main.count == 9 and trace.summary().steps.main.sampled
    """
    assert "failed" not in python(MODEL + textwrap.dedent(script)).stderr


def test_the_programs_own_verbose_blocks_and_redirections_are_left_alone(record):
    trace, printed = record("""
        import os, tempfile
        torch.set_grad_enabled(False)
        kept = os.dup(1)
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), 1)
            nn.Linear(64, 64)(torch.ones(64, 64))
            os.dup2(kept, 1)
            print(os.fstat(file.fileno()).st_size)
        with torch.backends.mkldnn.verbose(1), torch.backends.mkl.verbose(1):
            for _ in range(8):
                model(x)
        for _ in range(4):
            model(x)
    """)
    assert printed == "0\n"
    assert trace.summary(kind="conv").exec_calls == 12
    assert trace.events.filter(op="mkl").height >= 8


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's count of writes")
@pytest.mark.parametrize(
    ("line_seconds", "batch", "is_thinned"),
    [(1, "4", True), (0, "4", False), (1, "2 + step // 10", False)],
)
def test_lines_that_slow_a_steady_loop_are_thinned_out(record, line_seconds, batch, is_thinned):
    trace, _ = record(f"""
        from dnntool.capture.pytorch import onednn_lines
        onednn_lines.LINE_SECONDS = {line_seconds}
        torch.set_grad_enabled(False)
        for step in range(100):
            model(torch.ones({batch}, 8, 32, 32))
        for step in range(20):
            model(torch.ones(33, 8, 32, 32))
    """)
    steps, logged = trace.summary().steps, trace.summary(kind="conv").exec_calls
    assert steps.main.count == trace.top("kind", kind="conv").calls == 120
    assert (12 < logged < 25) if is_thinned else logged == 120
    assert trace.operators["mds"].str.contains("33x8x32x32").any() or not is_thinned
    if is_thinned:
        assert steps.main.timed["start"].min() >= trace.origin + steps.thinned_after_ms


def test_a_block_has_the_steps_of_a_fork_and_gives_an_inner_block_none(python):
    script = """
        import os, dnntool
        torch.set_grad_enabled(False)
        def steps(count):
            for _ in range(count):
                model(x)
        with dnntool.profile() as outer:
            steps(6)
            with dnntool.profile() as inner:
                steps(2)
            steps(600)
            if not os.fork():
                steps(5)
                os._exit(0)
            os.wait()
        print(inner.steps.height, *sorted(outer.steps["thread"].value_counts()["count"]))
    """
    assert python(MODEL + textwrap.dedent(script)).stdout == "2 5 608\n"


def test_what_a_recorded_program_imports_suits_python_3_9(python):
    listing = """
        import sys, dnntool.capture.pytorch.recorder
        print(*(each.__file__ for name, each in sys.modules.items() if name.startswith("dnntool")))
    """
    newer = {"Self", "TypeAlias", "ParamSpec", "Never", "StrEnum", "pairwise", "UTC", "tomllib"}
    for path in python(listing).stdout.split():
        tree = ast.parse((ROOT / path).read_text(), feature_version=(3, 9))
        imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        assert not newer & {alias.name for node in imports for alias in node.names}, path


@pytest.mark.skipif(sys.platform != "linux", reason="only there is MKL's clock set")
def test_mkl_is_given_the_frequency_that_it_would_measure(python):
    python("""
        import ctypes, torch
        from dnntool.capture.pytorch import mkl_clock
        if torch.backends.mkl.is_available():
            mkl = mkl_clock.library()
            ask = mkl.mkl_serv_get_clocks_frequency
            ask.restype = ctypes.c_double
            variable = mkl_clock.kept_frequency(mkl)
            unset, theirs = variable.value, ask()
            assert unset <= 0 < theirs == variable.value
            variable.value = unset
            mkl_clock.prepare()
            assert variable.value != theirs and abs(ask() / theirs - 1) < 0.02
    """)


def test_no_region_that_can_span_two_samples_is_profiled(python):
    """PyTorch writes such a region's end into the memory of the first, which is freed by then."""
    python("""
        import torch
        from dnntool.capture.pytorch import private
        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                assert private.is_in_custom_function()
                return x + 1
        private.start_profiler(with_lists=False)
        with torch.profiler.record_function("region"):
            Custom.apply(torch.ones(1))
        names = {event.name() for event in private.stop_profiler()}
        assert "aten::add" in names and "region" not in names
        with torch.inference_mode():
            assert not private.is_in_custom_function()
    """)


def test_run_ends_with_the_command_that_measures_a_fix(needs_torch, cli, tmp_path):
    script = tmp_path / "a [b].py"
    script.write_text(
        "import torch\n"
        "model = torch.nn.Linear(2048, 2048)\n"
        "optimizer = torch.optim.AdamW(model.parameters())\n"
        "for _ in range(8):\n"
        "    model(torch.ones(2048)).sum().backward()\n"
        "    optimizer.step()\n"
    )
    said = cli("run", "--", sys.executable, script).stderr
    assert f"`dnntool optimize -- {sys.executable} '{script}'`" in said
    assert "optimize" not in cli("run", "--", "cat", "sample_logs/scratchpad_overrun.log").stderr
