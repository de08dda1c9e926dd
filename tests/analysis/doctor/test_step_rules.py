"""Each rule about recorded steps finds its planted fault, and leaves the clean twin alone."""

import importlib.util
import subprocess
import sys

import pytest

import dnntool
from dnntool.analysis.doctor import doctor
from dnntool.report.html.markup import to_text
from dnntool.report.text.doctor import render
from dnntool.trace import read_text
from tests.analysis.steps import lines
from tests.analysis.steps.lines import op, sample, scope, sgemm, step


def recorded(inside, count=10, vendor="AuthenticAMD", always=lambda at: "", **of_step):
    """Steps of 10 ms. `inside` gives the lines of a sampled one that starts at a given time."""
    text = lines.info(vendor)
    for n in range(count):
        at = 100 + 10.01 * n
        text += always(at) + step(at, 10, **of_step)
        text += sample(at, 10, inside(at)) if n in (0, 2) else ""
    return read_text(text)


def found(trace):
    return {finding.rule: finding for finding in doctor(trace)}


def busy(at, ms=10):
    return op("aten::add", at, ms, "f32:8x8")


def linear(rows):
    tensors = f"f32:512 f32:{rows}x512 f32:512x512"
    return lambda at: (
        sgemm(rows, 512, 512, 7.9) + op("aten::addmm", at, 8, tensors) + busy(at + 8, 2)
    )


def test_slow_mkl_on_amd_is_a_fallback():
    diagnosis = doctor(recorded(linear(128)))
    (finding,) = diagnosis
    assert (finding.rule, finding.details["recipe"]) == ("framework-fallback", "packed-linear")
    assert (finding.share, finding.cost_ms) == pytest.approx((0.8, 80), rel=0.01)
    assert "1 finding in a step of 10 ms, of which 8 ms is at stake" in to_text(render(diagnosis))
    assert diagnosis.to_json()["steps"]["at_stake"] == finding.share


def test_fast_mkl_and_mkl_on_intel_are_no_alarm():
    assert not found(recorded(linear(8000)))
    on_intel = doctor(recorded(linear(128), vendor="GenuineIntel"))
    assert not on_intel.findings and any("only on AMD" in note for note in on_intel.notes)


def test_a_run_with_no_call_of_onednn_is_judged():
    diagnosis = doctor(recorded(busy))
    assert (diagnosis.unjudged, diagnosis.findings) == (None, ())
    assert to_text(render(diagnosis)).startswith("Nothing to fix in a step of 10 ms")


def test_what_a_short_run_cannot_show_is_said():
    diagnosis = doctor(recorded(lambda at: busy(at, 1), count=2, faults=9000))
    assert not diagnosis.findings and any("warm-up step" in note for note in diagnosis.notes)


def test_page_faults():
    assert found(recorded(busy, faults=2000))["page-faults"].share == pytest.approx(0.4, rel=0.01)
    assert not found(recorded(busy, faults=50))


def test_time_outside_operators():
    def training(loading_ms):
        def inside(at):
            return scope("Net", at + loading_ms, 10 - loading_ms) + busy(
                at + loading_ms, 10 - loading_ms
            )

        return recorded(inside, kind="training", name="SGD")

    finding = found(training(6))["outside-operators"]
    assert finding.share == pytest.approx(0.6, rel=0.01) and "num_workers" in finding.remedy
    assert not found(training(1))


def test_findings_about_onednn_are_ranked_by_their_share_of_the_step():
    def with_reference(ms):
        def always(at):
            first_call = 50 if at == 100 else ms
            return lines.gelu(at + 8.5 if at > 100 else 0, first_call).replace(
                "jit:avx2", "ref:any"
            )

        return doctor(recorded(linear(128), always=always, count=1000))

    first, second = with_reference(1)
    assert (first.rule, second.rule) == ("framework-fallback", "reference-fallback")
    assert second.share == pytest.approx(0.1, rel=0.01)
    assert [finding.rule for finding in with_reference(0.01).folded] == ["reference-fallback"]


def test_creations_without_executions_are_not_time_elsewhere():
    create = lines.gelu(500, 5).replace("exec", "create:cache_miss")
    trace = read_text(create + f"dnntool_verbose,v1,{lines.EPOCH * 1e3:.6f},wall,1,run,30000\n")
    assert "low-coverage" not in found(trace) and doctor(trace).unjudged


PROGRAM = """
import contextlib, mmap, sys, time, torch, dnntool
from torch import nn
from torch.nn import functional
torch.set_num_threads(1)

def record(name, model, run, context=torch.no_grad):
    with dnntool.profile(model, output=f"{sys.argv[1]}/{name}.log"), context():
        for _ in range(8):
            run()

class Call(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.first, self.layer = first, nn.Conv2d(32, 32, 5)
    def forward(self, x):
        self.first()
        return self.layer(x)

def touch():
    with mmap.mmap(-1, 4096 * 4000, mmap.MAP_PRIVATE) as pages:
        pages.madvise(mmap.MADV_NOHUGEPAGE)
        pages[::4096] = bytes(4000)

image = torch.randn(1, 32, 112, 112)
for name, first in (("sleep", lambda: time.sleep(0.1)), ("faults", touch), ("clean", lambda: None)):
    model = Call(first)
    record(name, model, lambda: model(image))

model = nn.Sequential(nn.Conv2d(32, 256, 1), nn.Conv2d(256, 32, 1))
record("pointwise", model, lambda: model(image))

model, row = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))), torch.randn(4, 1024)
record("autocast", model, torch.autocast("cpu")(lambda: model(row)))
with torch.autocast("cpu"):
    record("hoisted", model, lambda: model(row))

for name, fused in (("unfused", False), ("fused", True)):
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    def train():
        model(row).sum().backward()
        optimizer.step()
    record(name, model, train, contextlib.nullcontext)
"""


@pytest.fixture(scope="module")
def real_logs(tmp_path_factory):
    if not importlib.util.find_spec("torch") or sys.platform != "linux":
        pytest.skip("needs PyTorch on Linux")
    folder = tmp_path_factory.mktemp("steps")
    subprocess.run([sys.executable, "-c", PROGRAM, folder], check=True)
    return folder


@pytest.mark.parametrize(
    ("rule", "planted", "clean"),
    [
        ("framework-fallback", "pointwise", "clean"),
        ("outside-operators", "sleep", "clean"),
        ("page-faults", "faults", "clean"),
        ("repeated-casts", "autocast", "hoisted"),
        ("unfused-optimizer", "unfused", "fused"),
    ],
)
def test_faults_planted_in_pytorch(real_logs, rule, planted, clean):
    assert dnntool.load(real_logs / f"{planted}.log").doctor(rules=rule).findings
    assert not dnntool.load(real_logs / f"{clean}.log").doctor(rules=rule).findings
