"""What a script may do with a pasted winner, beyond the calls on which it was compared."""

import collections
import copy
import inspect
import json

import pytest

from tests import cpu

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from dnntool import DnntoolError  # noqa: E402
from dnntool.capture.models import given  # noqa: E402
from dnntool.lab.optimize import Facts, recipes  # noqa: E402
from dnntool.lab.optimize.code import compose  # noqa: E402
from dnntool.lab.optimize.inside.survey import survey  # noqa: E402
from dnntool.lab.optimize.inside.workload import Workload  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = torch.randn(2, 3, 12, 12, generator=torch.Generator().manual_seed(0))
FUSION = recipes.find("graph-fusion")[0][0]


def net():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3)
    return nn.Sequential(*layers).eval()


@pytest.fixture
def surveyed(tmp_path):
    def facts(model, inputs=IMAGE):
        given.take(tmp_path, model, inputs, None, None)
        about = json.loads((tmp_path / "about.json").read_text())
        return Facts(**survey(Workload(tmp_path, about))[0])

    return facts


def pasted(names, facts):
    if "bf16" in names:
        cpu.require(cpu.AVX512)
    module = {}
    exec(compose(recipes.find(names.split())[0], facts), module)
    return module["optimize"]


def test_a_trace_reads_inputs_of_other_strides():
    model = net()
    fast = pasted("graph-fusion", Facts())(copy.deepcopy(model), IMAGE)
    for x in (IMAGE.transpose(2, 3), IMAGE.to(memory_format=torch.channels_last)):
        torch.testing.assert_close(fast(x), model(x))


def test_tracing_leaves_the_example_alone():
    x = IMAGE.clone()
    pasted("graph-fusion", Facts())(nn.Sequential(nn.ReLU(inplace=True), net()), x)
    assert torch.equal(x, IMAGE)


def test_changing_a_constant_output_does_not_reach_the_next_call():
    class Detector(nn.Linear):
        def forward(self, x):
            return super().forward(x), self.bias + 1

    model = Detector(12, 4)
    fast = pasted("graph-fusion", Facts())(copy.deepcopy(model), IMAGE)
    fast(IMAGE)[1].mul_(100)
    torch.testing.assert_close(fast(IMAGE), model(IMAGE))


def test_a_trace_follows_the_mode_and_may_be_pasted_before_eval(surveyed):
    model = nn.Sequential(net(), nn.Dropout()).eval()
    fast = pasted("graph-fusion", surveyed(model))(copy.deepcopy(model).train(), IMAGE).eval()
    torch.testing.assert_close(fast(IMAGE), model(IMAGE))
    with torch.autocast("cpu"):
        assert fast(IMAGE).dtype == torch.bfloat16
    fast[1].train()
    assert not torch.equal(fast(IMAGE), fast(IMAGE))


def test_the_lines_of_a_trace_show_the_call_that_gets_faster(surveyed):
    inputs = {"src": torch.randn(2, 4, 8), "is_causal": False}
    facts = surveyed(nn.TransformerEncoderLayer(8, 2, 8).eval(), inputs)
    assert "model(src=<2x4x8>, is_causal=False)" in FUSION.lines(facts)


@pytest.mark.parametrize("keeps", [True, False])
def test_a_model_whose_hook_keeps_features_is_not_traced(surveyed, keeps):
    model, features = net(), []
    model[2].register_forward_hook(lambda _, args, y: features.append(y) if keeps else 2 * y)
    assert ("hook" in FUSION.obstacle(surveyed(model))) == keeps


@pytest.mark.parametrize("has_mask", [True, False])
def test_an_encoder_that_chooses_its_path_by_the_padding_is_not_traced(surveyed, has_mask):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1).eval()
    mask = torch.zeros(2, 4, dtype=torch.bool) if has_mask else None
    facts = surveyed(model, {"src": torch.randn(2, 4, 8), "src_key_padding_mask": mask})
    assert ("transformer.py:" in FUSION.obstacle(facts)) == has_mask


@pytest.mark.parametrize(
    "name", ["graph-fusion", "compile-freezing", "no-grad", "autocast", "bf16"]
)
def test_forward_keeps_its_signature(name):
    fast = pasted(name, Facts())(net(), IMAGE)
    for model in (fast, copy.deepcopy(fast)):
        assert inspect.signature(model.forward) == inspect.signature(net().forward)


@pytest.mark.parametrize("name", ["no-grad", "autocast", "bf16"])
def test_a_deep_copy_runs_its_own_weights(name):
    fast = pasted(name, Facts())(net(), IMAGE)
    snapshot, expected = copy.deepcopy(fast), fast(IMAGE)
    fast.load_state_dict(net().state_dict())
    assert torch.equal(snapshot(IMAGE), expected)


@pytest.mark.parametrize("name", ["packed-linear", "bf16-linear", "graph-fusion"])
def test_copied_weights_cannot_be_loaded_or_trained_unnoticed(name):
    model = nn.Sequential(nn.Linear(12, 12), nn.LayerNorm(12))
    fast = pasted(name, Facts())(copy.deepcopy(model), IMAGE)
    with pytest.raises(RuntimeError, match="after loading and training"):
        fast[0].load_state_dict(model[0].state_dict())
    with pytest.raises(RuntimeError, match=r"after loading and training|does not require grad"):
        fast(IMAGE).sum().backward()


def test_channels_last_returns_outputs_that_can_be_viewed(surveyed):
    named = collections.namedtuple("named", "masks")

    class Segments(nn.Sequential):
        def forward(self, x):
            return {"out": named([super().forward(x)])}

    model = Segments(net())
    fast = pasted("channels-last", surveyed(model))(copy.deepcopy(model))
    got, expected = (each(IMAGE)["out"].masks[0].view(-1) for each in (fast, model))
    torch.testing.assert_close(got, expected)
    assert not surveyed(nn.Sequential(net(), nn.Flatten())).returns_images


def misaligned():
    model = net()
    for weight in model.parameters():
        storage = torch.empty(weight.nbytes + 8, dtype=torch.uint8).untyped_storage()[8:]
        weight.data = weight.data.new_empty(0).set_(storage, 0, weight.shape).copy_(weight.data)
    return model


@pytest.mark.parametrize("name", ["aligned-weights", "bf16"])
def test_weights_that_were_made_in_inference_mode_still_work(name):
    with torch.inference_mode():
        model = misaligned()
        expected = model(IMAGE)
    fast = pasted(name, Facts())(model)
    with torch.no_grad():
        torch.testing.assert_close(fast(IMAGE), expected, atol=0.03, rtol=0)


def test_a_sparse_weight_does_not_stop_the_aligning():
    model = misaligned()
    model.table = nn.Parameter(torch.eye(2).to_sparse())
    assert pasted("aligned-weights", Facts())(model)[0].weight.data_ptr() % 64 == 0


@pytest.mark.parametrize(("build", "count"), [(misaligned, 6), (net, 0)])
def test_the_alignment_of_a_built_model_is_seen(surveyed, build, count):
    assert surveyed(build).misaligned_weights == count


def test_a_model_that_a_function_only_hands_over_is_not_changed():
    model = net()
    code = compose(recipes.find("channels-last")[0], Facts())
    fast, _ = given.Builder(lambda: model, None, None)(code)
    assert model[0].weight.is_contiguous() and not fast[0].weight.is_contiguous()


def test_no_copy_is_handed_out_that_would_run_the_original_s_layers():
    def build():
        model = net()
        model.forward = lambda x: model[0](x)
        return model

    with pytest.raises(DnntoolError, match=r"original's layers.*best\.code"):
        given.Builder(build(), None, None)("")
    built, _ = given.Builder(build, None, None)("")
    built(IMAGE).sum().backward()
    assert built[0].weight.grad is not None
