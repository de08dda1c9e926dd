"""The copy that is timed has its memory laid out like the script's own model."""

import json
import platform
import subprocess
import sys
import textwrap

import pytest

torch = pytest.importorskip("torch")

from dnntool.capture.models import given  # noqa: E402
from dnntool.lab.optimize import Facts, recipes  # noqa: E402
from dnntool.lab.optimize.code import compose  # noqa: E402
from dnntool.lab.optimize.inside.workload import Workload  # noqa: E402


def offsets(model):
    return [each.data_ptr() % 64 for each in model.parameters()]


def shifted(tensor, offset):
    """Returns a copy that starts inside a cache line, as a tensor in a safetensors file does."""
    storage = torch.empty(tensor.nbytes + 64, dtype=torch.uint8).untyped_storage()
    view = tensor.new_empty(0).set_(storage[offset : offset + tensor.nbytes], 0, tensor.shape)
    return view.copy_(tensor)


@pytest.mark.parametrize("offset", [0, 8, 29])
def test_a_copy_keeps_the_alignment_of_its_weights_and_a_recipe_mends_it(tmp_path, offset):
    model = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    model[0].weight.data = shifted(model[0].weight.data, offset)
    model[1].weight.data = model[0].weight.data.t()
    x = torch.randn(2, 16)
    given.take(tmp_path, model, x, None, None)
    about = json.loads((tmp_path / "about.json").read_text())
    copy = Workload(tmp_path, about).model
    assert offsets(copy) == offsets(model) == [offset, 0, offset, 0]
    assert copy[0].weight.data_ptr() == copy[1].weight.data_ptr()
    torch.testing.assert_close(copy(x), model(x))

    (recipe,), _ = recipes.find("aligned-weights")
    facts, module = Facts(misaligned_weights=len(about["offsets"])), {}
    assert bool(recipe.obstacle(facts)) == (offset == 0)
    exec(compose([recipe], facts), module)
    assert offsets(module["optimize"](copy)) == [0] * 4
    torch.testing.assert_close(copy(x), model(x))


def optimized(tmp_path, forward, before=""):
    script = f"""
        import os, time, torch

        class Model(torch.nn.Linear):
            def forward(self, x):
                {forward}
                return super().forward(x)

        model, pid = Model(4, 4).eval(), os.getpid()
        {before}
        for _ in range(6):
            model(torch.ones(1, 4))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    command = [sys.executable, "-m", "dnntool", "optimize", "--json", "--recipe", "no-grad", "--"]
    return json.loads(subprocess.check_output([*command, sys.executable, tmp_path / "script.py"]))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's allocator")
@pytest.mark.parametrize(("before", "faults"), [("", True), ("bytes(31 << 20)", False)])
def test_a_larger_input_for_the_comparison_does_not_end_the_page_faults(tmp_path, before, faults):
    result = optimized(tmp_path, "[b'x' * (len(x) << 23) for _ in range(3)]", before)
    (trial,) = result["trials"]
    assert (trial["page_faults"] > 0) == faults


@pytest.mark.parametrize("pause", [0.02, 0.2])
def test_a_copy_whose_time_is_unlike_the_script_s_is_noted(tmp_path, pause):
    result = optimized(tmp_path, f"time.sleep(0.2 if os.getpid() == pid else {pause})")
    assert any("in its copy" in note for note in result["notes"]) == (pause < 0.2)
