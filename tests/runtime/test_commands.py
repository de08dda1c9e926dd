import os

import numpy as np
import pytest

from dnntool.lab.demo import IMAGE, Network
from dnntool.runtime import EngineUnavailable, get_engine


@pytest.mark.parametrize("name", ["numpy", "opencl"])  # opencl leaves two layers to the host
def test_the_demo_network_computes_what_pytorch_does(name):
    torch = pytest.importorskip("torch")
    f = torch.nn.functional
    images = np.random.default_rng(0).random((2, *IMAGE), np.float32)
    try:
        network = Network(get_engine(name, isa="avx512_core"))
    except EngineUnavailable as error:
        pytest.skip(str(error))
    result = network(images)

    def parameters(layer):
        return (torch.from_numpy(network.parameters[f"{layer}.{n}"]) for n in ("weights", "bias"))

    def conv(layer, x, **options):
        weights, bias = parameters(layer)
        return f.conv2d(x, weights.flatten(0, weights.ndim - 4), bias, **options)

    x = conv("stem", torch.from_numpy(images), stride=2, padding=1).relu()
    x = f.gelu(x + conv("pointwise", conv("depthwise", x, padding=1, groups=32).relu()))
    x = conv("head", conv("down", f.max_pool2d(x, 2), stride=2, padding=1).relu()).relu()
    weights, bias = parameters("classifier")
    expected = f.linear(x.flatten(1), weights.flatten(1), bias).softmax(1)
    np.testing.assert_allclose(result, expected, rtol=1e-3, atol=1e-6)


def test_demo_saves_a_log_that_shows_its_decisions(cli, tmp_path):
    log = tmp_path / "demo.log"
    summary = cli("demo", "--json", "--isa", "avx512_core", "-o", log).json
    assert summary["by_kind"]["convolution"]["calls"] == 60
    assert cli("summary", log, "--json").json["exec_ms"] == summary["exec_ms"]
    decisions = cli("why", log, "--json").json["decisions"]
    assert any(decision["impl"].startswith("ip:any+") for decision in decisions)
    reasons = " ".join(r["reason"] for decision in decisions for r in decision["rejected"])
    assert "batch must be over 1" in reasons and "post-ops" in reasons
    assert cli("demo", "-o", log).returncode == 2


def test_demo_prints_the_summary_without_a_terminal(cli):
    assert "convolution" in cli("demo").stdout


def test_engines_lists_what_is_there_and_how_to_get_the_rest(cli, tmp_path):
    env = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    engines = {e["name"]: e for e in cli("engines", "--json", env=env).json["engines"]}
    assert engines["numpy"]["available"] and engines["numpy"]["version"] == np.__version__
    assert not engines["opencl"]["available"] and "install" in engines["opencl"]["reason"]
    assert engines["opencl"]["reason"] in cli("engines", env=env).stdout
    used = cli("demo", "--engine", "opencl", env=env)
    assert used.returncode == 2 and used.stderr.count("\n") == 1
    assert engines["opencl"]["reason"] in used.stderr
