"""The search, on a model that sleeps, so that the machine's speed decides nothing."""

import json
import os
import runpy
import tempfile
import threading
import time
from importlib.metadata import EntryPoint

import pytest
from rich.console import Console

import dnntool
from dnntool.lab.optimize import Recipe, Stage, bench, recipes, search
from dnntool.report import render

torch = pytest.importorskip("torch")


class Sleeper(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.first, self.second = torch.nn.Linear(8, 8), 0.02, 0.02

    def forward(self, x):
        time.sleep(0.002 + self.first + self.second * torch.backends.mkldnn.enabled)
        return self.layer(x)


def planted(name, text, **more):
    return type("Planted", (Recipe,), {"name": name, "lines": lambda *_: text, **more})


def after(condition, change):
    """Returns lines that spoil the output where the condition holds."""
    return f"""
        model.first, inner = 0, model.forward
        model.forward = lambda x: {change} if {condition} else inner(x)
    """


FAST = planted("fast", "model.first = 0")
SETTING = planted("setting", "torch.backends.mkldnn.enabled = False", stage=Stage.PROCESS)
PLANTED = [
    FAST,
    SETTING,
    planted("wrong", after("True", "inner(x) * 1.01")),
    planted("memorised", after("len(x) == 4", "inner(args[0])")),
    planted("wrong-shape", after("len(x) != 4", "inner(x) + 1")),
    planted("slower", "model.first = 0.15"),
    planted("crashing", "ctypes.string_at(0)", imports=("import ctypes",)),
    planted("hanging", "time.sleep(1000)", imports=("import time",)),
    planted("unbuildable", "raise ValueError('no [red]such[/red] layer')"),
    planted("rounding", after("True", "inner(x) * 1.01"), is_lossy=True),
    planted("unfit", "", obstacle=lambda *_: "not for this model"),
]


@pytest.fixture(scope="module", autouse=True)
def folder(tmp_path_factory):
    """Shortens the turns, and returns the folder in which the copies are made."""
    path = tmp_path_factory.mktemp("copies")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(path))
        patch.setattr(bench, "_TURN_S", 0.01)
        patch.setattr(bench, "_SETTLE_S", 0)
        patch.setattr(bench, "_HANG_SHARE", 0)
        yield path


@pytest.fixture
def unrecorded(monkeypatch):
    monkeypatch.setattr(search, "_RECORDING_SHARE", 0)


@pytest.fixture(scope="module")
def model():
    return Sleeper()


@pytest.fixture(scope="module")
def result(model):
    return dnntool.optimize(model, torch.randn(4, 8), recipes=PLANTED, budget=600)


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("fast", "faster", ""),
        ("wrong", "wrong", "error in output"),
        ("memorised", "wrong", "error in output, on input"),
        ("wrong-shape", "wrong", "on another shape (5x8)"),
        ("slower", "slower", ""),
        ("crashing", "failed", "crashed (SIGSEGV)"),
        ("hanging", "failed", "hung"),
        ("unbuildable", "failed", "cannot be built: ValueError: no [red]such[/red] layer"),
        ("rounding", "lossy", "error in output"),
        ("unfit", "skipped", "not for this model"),
    ],
)
def test_each_planted_recipe_is_a_row_with_its_reason(result, name, status, reason):
    (trial,) = (each for each in result.trials if each.name == name)
    assert trial.status == status
    assert reason in trial.reason


def test_winners_are_combined_and_explained(result):
    assert result.best.name == "fast + setting"
    assert (result.best.error, result.best.pays_after > 0) == (pytest.approx(0, abs=1e-6), True)
    assert result.why.change < 0


def test_a_lossy_recipe_shows_what_a_tolerance_would_buy(result):
    (trial,) = (each for each in result.trials if each.name == "rounding")
    assert trial.error == pytest.approx(0.01, rel=1e-3)
    assert trial.speedup > 1


def test_the_model_is_a_copy_and_sets_nothing_in_this_process(result, model):
    x = torch.randn(3, 8)
    assert torch.equal(result.model(x), model(x))
    assert (result.model.first, model.first) == (0, 0.02)
    assert result.model.layer.weight.data_ptr() != model.layer.weight.data_ptr()
    assert torch.backends.mkldnn.enabled


def test_the_settings_are_applied_when_asked(result, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    assert result.apply().first == 0
    assert not torch.backends.mkldnn.enabled


def test_the_code_needs_no_dnntool(result, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", True)
    best = json.loads(json.dumps(result.to_json()))["best"]
    assert "dnntool" not in best["code"]
    (tmp_path / "fast.py").write_text(best["code"])
    assert runpy.run_path(tmp_path / "fast.py")["optimize"](Sleeper(), torch.ones(4, 8)).first == 0


def test_the_report_has_the_rows_and_the_code(result):
    console = Console(width=200)
    with console.capture() as captured:
        console.print(render(result))
    for text in ("no [red]such[/red] layer", "Best: fast + setting", "    model.first = 0"):
        assert text in captured.get()


def test_no_copy_is_left(result, folder):
    assert not list(folder.glob("dnntool-*"))


def test_a_tolerance_lets_a_lossy_recipe_win_and_ctrl_c_keeps_it(model, unrecorded, folder):
    def interrupt(done, total, activity):
        if activity == "rounding + setting":
            raise KeyboardInterrupt

    chosen = [each for each in PLANTED if each.name in ("rounding", "setting")]
    result = dnntool.optimize(
        model, torch.randn(4, 8), recipes=chosen, tolerance=0.02, progress=interrupt
    )
    assert (result.cancelled, result.best.name) == (True, "rounding")
    assert not list(folder.glob("dnntool-*"))


def test_training_that_leaves_out_the_update_is_wrong(unrecorded):
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    optimizer, before = torch.optim.AdamW(model.parameters(), 1e-6), model.weight.clone()

    def step(model):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    lazy = planted("lazy", "optimizer.step = lambda: None")
    result = dnntool.optimize(
        model, step=step, optimizer=optimizer, recipes=[lazy, "fused-optimizer"]
    )
    lazy, fused = result.trials
    assert (lazy.status, lazy.reason) == ("wrong", "error in the update of the weights")
    assert fused.update_error < 1e-2 and fused.times_ms
    assert torch.equal(model.weight, before) and not optimizer.state
    assert result.optimizer.param_groups[0]["params"][0] is result.model.weight


def test_a_model_that_cannot_be_copied_is_built_in_the_workers(unrecorded):
    def build():
        model = Sleeper()
        model.lock = threading.Lock()
        return model

    with pytest.raises(dnntool.DnntoolError, match=r"cannot be copied.*lock.*build_model"):
        dnntool.optimize(build(), torch.ones(4, 8))
    one_shape = planted("one-shape", after("len(x) != 4", "1 / 0"))
    result = dnntool.optimize(build, [{"x": torch.randn(4, 8)}] * 2, recipes=[one_shape])
    assert result.compared["real_inputs"] == 1
    assert (result.best.one_shape, result.model.first) == ("4x8", 0)


def test_a_model_that_never_repeats_itself_is_named(model, unrecorded):
    result = dnntool.optimize(model, step=lambda _: torch.tensor(os.getpid()), recipes=[FAST])
    assert result.best is None and "Two runs of the original differ" in result.notes[-1]


def test_the_budget_bounds_a_model_that_hangs(model):
    with pytest.raises(dnntool.DnntoolError, match="budget of 1 s ended"):
        dnntool.optimize(model, step=lambda model: time.sleep(1000), budget=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": None}, "needs the model's inputs"),
        ({"budget": 0}, "budget must be a positive"),
        ({"tolerance": float("nan")}, "tolerance must be a positive"),
        ({"recipes": ["packed"]}, "does not exist; choose from .*packed-linear"),
        ({"model": 3}, "not int"),
    ],
)
def test_bad_arguments_are_named(model, options, message):
    with pytest.raises(dnntool.DnntoolError, match=message):
        dnntool.optimize(**{"model": model, "inputs": torch.ones(8), **options})


def test_other_packages_add_recipes_by_entry_point(monkeypatch, tmp_path):
    text = "from dnntool.lab.optimize import Recipe\nclass Mine(Recipe):\n    name = 'mine'"
    (tmp_path / "my_recipes.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    points = [EntryPoint("mine", "my_recipes:Mine", ""), EntryPoint("gone", "gone:Gone", "")]
    monkeypatch.setattr(recipes, "entry_points", lambda group: points)
    found, broken = recipes.find()
    assert found[-1].name == "mine"
    assert "ModuleNotFoundError" in broken["gone"]


@pytest.mark.parametrize(("steadies", "best"), [(True, "halved + idle"), (False, "halved")])
def test_a_setting_that_steadies_the_gain_joins_the_best_without_one(steadies, best):
    fast = planted("halved", "model.first, model.second = 0, 0.05")
    idle = planted("idle", "pass", stage=Stage.PROCESS, steadies=lambda *_: steadies)
    model = Sleeper()
    model.first = 0.1
    result = dnntool.optimize(model.eval(), torch.ones(4, 8), recipes=[fast, idle])
    assert result.best.name == best
