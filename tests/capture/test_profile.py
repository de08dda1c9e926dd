import os
import subprocess
import sys

import numpy as np
import pytest

import dnntool
from dnntool.model import MemoryDesc, build
from dnntool.runtime import get_engine
from dnntool.runtime.instrument.events import current_epoch
from tests.trace.support import exec_line

MODEL = """
        import os, subprocess, threading, torch, dnntool
        model = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.ReLU()).eval()
        x = torch.randn(4, 8, 32, 32)
        convolutions = lambda trace: trace.top("module", kind="conv").rows["module", "calls"].rows()
"""


def relu():
    x = np.ones((2, 3), np.float32)
    primitive = get_engine("numpy").create(build.eltwise(MemoryDesc.plain((2, 3)), "relu"))
    primitive.execute(src=x, dst=x.copy())


def test_the_runtime_is_captured_with_scopes_and_everything_is_restored(capfd, tmp_path):
    before = dict(os.environ), os.fstat(1)
    with pytest.raises(KeyError), dnntool.profile(output=tmp_path / "log") as trace:
        os.write(1, b"native output\n")
        with dnntool.scope("outer"), dnntool.scope("inner"):
            relu()
        raise KeyError
    assert dict(os.environ) == before[0] and os.path.samestat(os.fstat(1), before[1])
    assert capfd.readouterr().out == "native output\n"
    for found in (trace, dnntool.load(tmp_path / "log")):
        assert found.top("module").rows["module", "calls"].rows() == [("outer.inner", 1)]


def test_a_block_with_no_call_says_so():
    with pytest.warns(UserWarning, match="usual reasons"), dnntool.profile():
        pass


def test_the_runtime_is_not_counted_twice_when_it_also_prints(python):
    script = """
        import dnntool
        from tests.capture.test_profile import relu
        with dnntool.profile() as trace:
            relu()
        assert trace.execs.height == 1
    """
    assert python(script, ONEDNN_VERBOSE="1").stdout.count(",exec,") == 1


def test_a_library_with_no_switch_is_kept_quiet_afterwards_or_named(python):
    done = python(f"""
        import os, sys, dnntool
        work = lambda: os.write(1, {exec_line().encode()!r})
        for _ in range(2):
            with dnntool.profile() as trace:
                work()
            work()
            print(trace.execs.height, flush=True)
        sys.modules["tensorflow"] = sys
        try:
            with dnntool.profile():
                pass
        except dnntool.DnntoolError as error:
            print(error)
    """)
    assert done.stdout.startswith("1\n1\nno oneDNN line came. If tensorflow")


@pytest.mark.usefixtures("needs_torch")
@pytest.mark.parametrize("is_warm", [False, True])
def test_pytorch_repeatedly_whether_or_not_it_has_run_before(python, is_warm):
    done = python(f"""{MODEL}
        if {is_warm}:
            model(x)
        for turn in range(2):
            with dnntool.profile(model) as trace:
                print("turn", turn)
                model(x), model(x)
            assert convolutions(trace) == [("0", 2)], trace.top("module").rows
            assert trace.sources[0].header.version
            assert bool(trace.rejections.height) == (turn == 0 and not {is_warm})
            model(x)
        assert not torch.nn.modules.module._global_forward_hooks
    """)
    assert done.stdout == "turn 0\nturn 1\n"


@pytest.mark.usefixtures("needs_torch")
def test_overlapping_threads_are_called_ambiguous(python):
    python(f"""{MODEL}
        inside, done = threading.Event(), threading.Event()
        def wait():
            with dnntool.scope("other"):
                inside.set(), done.wait()
        with dnntool.profile(model) as trace:
            thread = threading.Thread(target=wait)
            thread.start(), inside.wait(), model(x), done.set(), thread.join()
            model(x)
        assert sorted(convolutions(trace)) == [("(ambiguous)", 1), ("0", 1)]
    """)


@pytest.mark.usefixtures("needs_torch")
def test_backward_nested_profiles_and_compiled_models(python):
    python(f"""{MODEL}
        import warnings, weakref
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.weight = model, torch.nn.Parameter(torch.randn(4, 8, 3, 3))
            def forward(self, x):
                return {{"y": torch.conv2d(self.body(x), self.weight)}}
        net = Net()
        with dnntool.profile(net) as trace:
            net(x)["y"].sum().backward()
            assert weakref.ref(net(x)["y"])() is None
        found = trace.top("module,prop", kind="conv").rows["module", "prop"].rows()
        assert sorted(found) == [
            ("Net", "forward_training"),
            ("backward.Net.ConvolutionBackward0", "backward_data"),
            ("backward.Net.ConvolutionBackward0", "backward_weights"),
            ("backward.body.0", "backward_weights"),
            ("body.0", "forward_training"),
        ], found

        with dnntool.profile(model) as outer:
            model(x)
            with dnntool.profile(model) as inner:
                model(x)
        for trace, calls in (outer, 2), (inner, 1):
            assert convolutions(trace) == [("0", calls)]
            assert trace.modules().filter(module="0")["entries"].item() == calls

        compiled = torch.compile(model, backend="eager")
        compiled(x)
        warnings.simplefilter("error", UserWarning)
        filters = list(warnings.filters)
        with dnntool.profile(compiled) as trace:
            compiled(x)
        assert convolutions(trace) == [("OptimizedModule", 1)] and warnings.filters == filters
    """)


def test_a_worker_forked_inside_a_scope_saves_its_own(python):
    python("""
        import os, dnntool
        from tests.capture.test_profile import relu
        with dnntool.profile() as trace, dnntool.scope("epoch"):
            if not os.fork():
                with dnntool.scope("load"):
                    pass
                os._exit(0)
            os.wait(), relu()
        assert "epoch.load" in trace.scopes["name"]
    """)


def test_scopes_that_cannot_be_matched_for_lack_of_timestamps_are_explained(python):
    script = """
        import os, dnntool
        with dnntool.profile(), dnntool.scope("step"):
            os.write(1, b"onednn_verbose,exec,cpu,reorder,jit:uni,undef,,,,7x9,0.5\\n")
    """
    assert "without timestamps" in python(script, ONEDNN_VERBOSE="1").stderr


BLOCK = f"import dnntool, os, subprocess, sys\nLINE = {exec_line().encode()!r}\n"


def test_a_block_needs_no_room_on_any_disk(python):
    done = python(f"""{BLOCK}
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
with dnntool.profile(output="log") as trace:
    for _ in range(20_000):
        os.write(1, LINE + b"out\\n")
print(trace.execs.height)
""")
    assert done.stdout == "out\n" * 20_000 + "20000\n"
    assert "cannot write log" in done.stderr


def test_output_and_errors_keep_their_order_and_children_go_on(tmp_path):
    script = f"""{BLOCK}
with dnntool.profile():
    for _ in range(100):
        os.write(1, b"out\\n" + LINE), os.write(2, b"err\\n")
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        child = subprocess.Popen("cat", stdin=subprocess.PIPE)
child.stdin.write(b"late")
"""
    printed = subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.STDOUT)
    assert printed == b"out\nerr\n" * 100 + b"late"


@pytest.mark.parametrize(
    ("inside", "after", "status"), [("LINE", "b''", 0), ("b'x'", "b''", 1), ("LINE", "b'x'", 120)]
)
def test_a_write_that_fails_in_or_after_a_block_is_no_success(inside, after, status):
    script = f"{BLOCK}with dnntool.profile(): os.write(1, {inside})\nos.write(1, {after})"
    with open("/dev/full", "w") as full:
        done = subprocess.run([sys.executable, "-c", script], stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, b"No space left" in done.stderr) == (status, bool(status))


def test_on_windows_scopes_use_the_performance_counter(python):
    script = """
        import sys, time
        import dnntool.trace.formats.markers
        sys.platform, time.perf_counter = "win32", iter([5.0, 5.25]).__next__
        from dnntool.capture.scopes import scope
        with scope("step"):
            pass
    """
    line = python(script, ONEDNN_VERBOSE="1", ONEDNN_VERBOSE_TIMESTAMP="1").stdout
    assert line.startswith("dnntool_verbose,v1,5000.000000,") and line.endswith(",250.000000\n")


def test_on_windows_the_runtime_uses_the_same_clock(monkeypatch):
    assert current_epoch() > 1e9
    monkeypatch.setattr(sys, "platform", "win32")
    assert current_epoch() == 0
