"""Each recipe's text, run here on a small model. These fail if a private name of PyTorch moves."""

import copy
import os
import shutil
import subprocess
import sys

import pytest

from dnntool.lab.optimize import Facts, recipes
from dnntool.lab.optimize.bench import name_of, undisturbed
from dnntool.lab.optimize.code import compose
from dnntool.lab.optimize.plan import Plan
from dnntool.lab.optimize.result import Trial
from tests import cpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore")


class Conv1D(torch.nn.Module):
    """Like Hugging Face's: a linear layer with a transposed weight."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(16, 200))
        self.bias = torch.nn.Parameter(torch.randn(200))

    def forward(self, x):
        return torch.nn.functional.linear(x, self.weight.t(), self.bias)


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.convolve = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.linear, self.head = nn.Linear(8, 16), Conv1D()

    def forward(self, x, *, scale=1):
        pooled = torch.nn.functional.adaptive_avg_pool2d(self.convolve(x), 1).flatten(1)
        return {"y": self.head(self.linear(pooled)) * scale, "other": None}


def built(names, model, *args, **kwargs):
    module = {}
    exec(compose(recipes.find(names.split())[0], Facts(linear_rows=2)), module)
    return module["optimize"](copy.deepcopy(model), *args, **kwargs)


@pytest.mark.parametrize(
    ("names", "least", "most", "operator"),
    [
        ("packed-linear", 0, 1e-5, "aten::linear"),
        ("graph-fusion", 0, 1e-5, "aten::batch_norm"),
        ("channels-last no-grad", 0, 1e-5, ""),
        ("bf16", 1e-4, 0.03, ""),
        ("bf16 packed-linear", 1e-4, 0.03, "aten::linear"),
        ("bf16-linear", 1e-4, 0.03, "aten::linear"),
        ("autocast", 1e-4, 0.03, ""),
        ("int8", 1e-4, 0.05, "quantized::linear_dynamic"),
    ],
)
def test_a_recipe_takes_effect_and_keeps_the_interface(names, least, most, operator):
    if "bf16" in names:
        cpu.require(cpu.AVX512)
    torch.manual_seed(0)
    model = Net().eval()
    fast = built(names, model, torch.randn(2, 3, 8, 8), scale=2)
    for shape, scale in [((2, 3, 8, 8), 2), ((2, 3, 8, 8), 3), ((5, 3, 9, 7), 2)]:
        x = torch.randn(shape)
        got, expected = fast(x, scale=scale), model(x, scale=scale)["y"]
        assert (got["y"].dtype, got["other"]) == (torch.float32, None)
        assert least <= (got["y"] - expected).norm() / expected.norm() <= most
    if operator:  # which only one of the two runs
        assert operator in operators(model) ^ operators(fast)
    assert not torch.jit.onednn_fusion_enabled()


def operators(model):
    with torch.autograd.profiler.profile() as profile:
        model(torch.randn(2, 3, 8, 8), scale=2)
    return {event.name for event in profile.function_events}


def test_compiling_happens_with_freezing_on(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda _: lambda: torch._inductor.config.freezing)
    assert built("compile-freezing", Net())() is True
    assert not torch._inductor.config.freezing


def test_the_settings_work_as_pasted(tmp_path):
    chosen = recipes.find(["matmul-precision", "flush-denormals", "threads", "allocator"])[0]
    code = compose(chosen, Facts(threads=1))
    check = """
optimize(None)
import resource
assert torch.get_float32_matmul_precision() == "medium"
assert torch.tensor(1e-30) * 1e-10 == 0
bytearray(100 << 20)
before = resource.getrusage(0).ru_minflt
bytearray(100 << 20)
assert resource.getrusage(0).ru_minflt - before < 40
print(torch.get_num_threads())
"""
    (tmp_path / "pasted.py").write_text(code + check)
    export = code.splitlines()[1].lstrip("# ")
    command = [shutil.which("sh"), "-c", f'{export}; "$0" pasted.py', sys.executable]
    assert int(subprocess.check_output(command, cwd=tmp_path)) == len(os.sched_getaffinity(0))


def planned(**facts):
    known = {"linear_layers": 4, "convolutions": 4, "is_single_call": True, "step_ms": 100}
    plan = Plan(lambda: Facts(**known | facts), list, lambda: None, tries_all=False)
    steps = plan.steps(recipes.find()[0], lambda: False, allows_loss=False)
    return [step[0].name for step in steps if not isinstance(step, Trial)]


def test_the_recorded_step_chooses_and_orders_the_recipes():
    matmuls = planned(operators={"aten::addmm": 0.9})
    convolutions = planned(operators={"aten::mkldnn_convolution": 0.9}, page_faults=20_000)
    assert matmuls[:2] == ["graph-fusion", "packed-linear"]
    assert convolutions[:2] == ["graph-fusion", "channels-last"]
    assert not {"channels-last", "allocator"} & set(matmuls)
    assert "allocator" in convolutions and "packed-linear" not in convolutions
    assert matmuls[-1] == "compile-freezing"


@pytest.mark.parametrize("facts", [{"branch": "model.py:3"}, {"shape_share": 0.2}])
def test_a_model_is_not_traced_if_it_branches_or_has_many_shapes(facts):
    assert "graph-fusion" not in planned(**facts)


@pytest.mark.parametrize(("page_faults", "is_tried"), [(30_000, True), (0, False)])
def test_the_allocator_is_tried_on_a_win_that_page_faults_hold_back(page_faults, is_tried):
    packed, fusion, allocator = recipes.find(["packed-linear", "graph-fusion", "allocator"])[0]
    won = {"status": "faster", "baseline_times_ms": (200,)}
    best = Trial(packed.name, recipes=(packed,), times_ms=(90,), **won)
    other = Trial(fusion.name, recipes=(fusion,), times_ms=(130,), page_faults=page_faults, **won)
    plan = Plan(lambda: Facts(), lambda: [best, other], lambda: best, tries_all=False)
    assert (
        (fusion, allocator) in list(plan.steps([allocator], lambda: False, allows_loss=False))
    ) == is_tried


@pytest.mark.parametrize(
    ("is_late", "page_faults", "second"),
    [(True, 30_000, "allocator"), (False, 30_000, "packed-linear"), (True, 0, "packed-linear")],
)
def test_the_last_trial_steadies_a_gain_that_depends_on_page_faults(is_late, page_faults, second):
    known = {"linear_layers": 4, "is_single_call": True, "step_ms": 100, "page_faults": page_faults}
    trials = []
    plan = Plan(
        lambda: Facts(**known), lambda: trials, lambda: trials and trials[0], tries_all=False
    )
    wanted = recipes.find(["graph-fusion", "packed-linear", "allocator"])[0]
    for step in plan.steps(wanted, lambda: is_late, allows_loss=False):
        if not isinstance(step, Trial):
            trials.append(Trial(name_of(step), "faster", recipes=step))
    assert [trial.recipes[-1].name for trial in trials[:2]] == ["graph-fusion", second]
    assert len({trial.name for trial in trials}) == len(trials)


def test_rounds_in_which_the_original_was_slow_do_not_count():
    original = dict.fromkeys(range(30), 170.0) | dict.fromkeys(range(30, 38), 275.0)
    assert undisturbed(range(24, 38), original) == [24, 25, 26, 27, 28, 29]
    assert undisturbed(range(27, 38), original) == [27, 28, 29, 30, 31]
    assert undisturbed(range(12), original) == list(range(12))


@pytest.mark.parametrize(("outputs", "least", "most"), [(32, 0, 1e-5), (600, 1e-4, 0.01)])
def test_only_a_vocabulary_is_rounded(outputs, least, most):
    cpu.require(cpu.AVX512)
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, outputs)).eval()
    x = torch.randn(2, 16)
    with torch.profiler.profile() as profiler:
        y = built("bf16-head", model)(x)
    assert least <= (y - model(x)).norm() / y.norm() < most
    assert "aten::linear" not in {event.name for event in profiler.events()}
