"""Taking the model and its inputs from a script that is not changed."""

import json
import os
import subprocess
import sys
import textwrap
import venv
from pathlib import Path

import pytest

from dnntool import DnntoolError
from dnntool.capture.model_script import costliest, run_script

torch = pytest.importorskip("torch")

from dnntool.lab.optimize.inside.workload import Workload  # noqa: E402


def take(tmp_path, script):
    """Returns what is known of each model that was copied, by its title, and the copy's folder."""
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    (folder := tmp_path / "copies").mkdir()
    assert run_script([sys.executable, str(tmp_path / "script.py")], folder) == 0
    found = {file.parent: json.loads(file.read_text()) for file in folder.glob("*/about.json")}
    return {about["title"]: (path, about) for path, about in found.items()}


def test_each_way_of_calling_a_model_is_taken(tmp_path, capfd):
    found = take(
        tmp_path,
        """
        import threading, time, torch
        from torch import nn

        class Base(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.utils.parametrizations.weight_norm(nn.Linear(4, 4))
            def forward(self, x, pause=0.05):
                time.sleep(pause)
                return self.layer(x)

        class Direct(Base): pass
        class Locked(Base): pass
        class Trained(Base): pass
        class Twice(Base): pass
        class Writer(Base):
            def generate(self, x, *, length):
                return [x := self(x) for _ in range(length)]

        torch.manual_seed(0)
        with torch.no_grad():
            direct = Direct()
            for _ in range(3):
                direct.forward(torch.ones(4))
            direct(torch.ones(2, 4), pause=0.3)  # a rare shape, slow as a first call is
            direct(torch.ones(4))
            Writer().generate(torch.ones(1000, 4)[0], length=3)
        for model in (Trained(), Twice()):
            optimizer = torch.optim.SGD(model.parameters(), 0.0)
            output = model(torch.ones(2, 4))
            if type(model) is Twice:
                output = output + model(torch.ones(2, 4))
            loss = nn.CrossEntropyLoss()(output.view(-1, 4), torch.tensor([1, 3]))
            loss += 0.5 * model.layer.bias.abs().sum()
            loss.backward()
            optimizer.step()
            print(loss.item())
        locked = Locked()
        locked.lock = threading.Lock()
        locked(x=torch.ones(4), pause=1)
        """,
    )
    output, errors = capfd.readouterr()
    assert not errors
    writer, trained = Workload(*found["Writer.generate"]), Workload(*found["Trained with SGD"])
    assert len(writer.run(writer.samples[0])) == 3
    assert writer.samples[0].args[0].untyped_storage().nbytes() == 16
    assert trained.run(trained.samples[0]).item() == float(output.split()[0])
    assert [each.args[0].dim() for each in Workload(*found["Direct"]).samples] == [1, 1, 1, 2]
    assert "more than one call" in found["Twice"][1]["obstacle"]
    with pytest.raises(DnntoolError, match=r"cannot take Locked: it cannot be copied.*build_model"):
        costliest(tmp_path / "copies")


@pytest.fixture
def bare_python(tmp_path):
    """Returns a Python that has PyTorch, but neither dnntool nor what dnntool needs."""
    venv.create(tmp_path / "bare", symlinks=True)
    (packages,) = (tmp_path / "bare").glob("lib/*/site-packages")
    for name in ("torch", "torchgen", "typing_extensions", "sympy", "mpmath"):
        path = Path(__import__(name).__file__)
        path = path.parent if path.name == "__init__.py" else path
        (packages / path.name).symlink_to(path)
    return tmp_path / "bare/bin/python"


def test_the_command_on_a_script_in_another_python(cli, tmp_path, bare_python):
    (tmp_path / "layers.py").write_text(
        "import torch\n"
        "open('runs', 'a').write('layers ')\n"
        "class Layer(torch.nn.Linear):\n"
        "    def forward(self, x): return super().forward(x).relu()\n"
    )
    script = """
        import time, torch, layers
        open("runs", "a").write("script ")

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = layers.Layer(8, 8)
            def forward(self, *, x):
                time.sleep(0.002 + 0.1 * torch.is_grad_enabled())
                return self.layer(x) if x.sum() < 1e6 else x

        small, net = torch.nn.Linear(8, 8), Net()
        for _ in range(3):
            net(x=small(torch.randn(4, 8)))
        print("own output")
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    (private := tmp_path / "private").mkdir()
    options = ["--json", "-o", "fast.py", "--recipe", "no-grad,graph-fusion"]
    environment = os.environ | {"TMPDIR": str(private)}
    done = cli("optimize", *options, "--", bare_python, "script.py", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert (done.json["model"], done.json["best"]["name"]) == ("Net", "no-grad")
    assert "script.py:11" in done.json["trials"][0]["reason"]
    assert done.json["baseline_ms"] >= 100 and done.json["why"]
    assert (tmp_path / "fast.py").read_text() == done.json["best"]["code"]
    assert (tmp_path / "runs").read_text() == "layers script "
    assert done.stderr.count("own output") == 1
    assert not list(private.iterdir())


def test_a_failing_script_keeps_its_output_and_status(cli):
    done = cli("optimize", "--", sys.executable, "-c", "print('mine'); exit(7)")
    assert (done.returncode, done.stdout) == (7, "mine\n")


def test_a_script_without_a_model_is_an_error(cli):
    done = cli("optimize", "--", "true")
    assert done.returncode == 2 and "called no PyTorch model" in done.stderr


def test_a_taken_name_is_refused_before_the_script_runs(cli, tmp_path):
    (tmp_path / "fast.py").write_text("mine")
    done = cli("optimize", "-o", tmp_path / "fast.py", "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert "--force" in done.stderr and (tmp_path / "fast.py").read_text() == "mine"


def test_the_copies_are_removed_after_sigterm(tmp_path):
    script = "import torch; torch.nn.Linear(2, 2)(torch.ones(2))"
    command = [sys.executable, "-m", "dnntool", "optimize", "--", sys.executable, "-c", script]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        assert "loading the model" in process.stderr.readline()
        (folder,) = tmp_path.iterdir()
        assert folder.stat().st_mode & 0o077 == 0 and list(folder.glob("*/model.pt"))
        process.terminate()
    assert not list(tmp_path.iterdir())
