"""Each op means what PyTorch and libdnnl take it to mean."""

import numpy as np
import pytest

from dnntool.checks.graph import check_graph
from dnntool.checks.graph.ops.dropout import philox
from dnntool.checks.graph.plan import KINDS
from dnntool.runtime import get_engine
from dnntool_onednn.graph_capi import KINDS as LIBRARY_KINDS
from tests.checks.graph.catalogue import ENTRIES
from tests.checks.graph.catalogue_spatial import window
from tests.checks.graph.writing import Writer, evaluate

# Where the library runs an op, but not as its manual and PyTorch define it.
WRONG_IN_3_2 = ("Quantize-channels", "Dequantize-channels", "LayerNorm-two_axes")
WRONG_IN_3_13 = ("RMSNorm-broadcast",)
MISSING_IN_3_2 = ("GroupNorm", "RMSNorm", "Quantize-f8", "DynamicDequantize-groups")

every_entry = pytest.mark.parametrize("entry", ENTRIES, ids=str)


def test_the_catalogue_has_every_op_of_the_library():
    assert {entry.kind for entry in ENTRIES} | {"End", "Wildcard"} == KINDS == set(LIBRARY_KINDS)


@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.expected], ids=str)
def test_reference_and_inferred_shapes_agree_with_pytorch(entry):
    torch = pytest.importorskip("torch")
    graph = entry.write()
    values, (op,) = evaluate(graph), graph.ops
    inputs = [torch.tensor(values[t["id"]].astype(np.float32)) for t in op["inputs"]]
    expected = entry.expected(*inputs)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for tensor, wanted in zip(op["outputs"], expected, strict=True):
        got = values[tensor["id"]]
        assert got.shape == wanted.shape
        assert np.isfinite(got).all() and np.any(got)
        np.testing.assert_allclose(got, wanted.float().numpy(), rtol=2e-4, atol=2e-5)


@every_entry
def test_numpy_engine_passes(entry, tmp_path):
    case = check_graph(entry.write().save(tmp_path), get_engine("numpy"))
    assert case.status == "passed", case


@every_entry
def test_libdnnl_passes(entry, onednn, tmp_path):
    case = check_graph(entry.write().save(tmp_path), onednn)
    is_old = onednn.library.version < (3, 3)
    if str(entry) in (WRONG_IN_3_2 if is_old else WRONG_IN_3_13):
        assert case.findings[0].details["op"]["kind"] == entry.kind
    elif is_old and str(entry).startswith(MISSING_IN_3_2):
        assert "oneDNN 3.2.0 has no" in case.reason
    else:
        assert case.status == "passed", case


def test_philox_gives_the_published_test_vectors():
    zeros = philox(np.zeros(1, np.uint64), seed=0, offset=0)
    assert list(zeros) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    starts = np.array([0x0370734413198A2E], np.uint64)
    digits_of_pi = philox(starts, seed=0x299F31D0A4093822, offset=0x85A308D3243F6A88)
    assert list(digits_of_pi) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_dropout_drops_its_share_and_scales_the_rest():
    (entry,) = (entry for entry in ENTRIES if entry.kind == "Dropout")
    src, _, _, probability, dst = evaluate(entry.write()).values()
    assert np.mean(dst == 0) == pytest.approx(float(probability), abs=0.02)
    np.testing.assert_allclose(dst[dst != 0], src[dst != 0] / (1 - probability), rtol=1e-6)


def test_dropout_has_the_mask_of_libdnnl(onednn, tmp_path):
    g = Writer()
    scalars = (g.tensor([], dtype, usage="host_scalar") for dtype in ("s64", "s64", "f32"))
    g.op("Dropout", g.op("MatMul", [32, 16], [16, 24]), *scalars)
    case = check_graph(g.save(tmp_path), onednn)
    assert case.status == "passed"
    assert (case.impl == "1 partition") == (onednn.library.version >= (3, 12))


@pytest.mark.parametrize("weights_format", ["IOX", "XOI"])
def test_scales_of_grouped_transposed_weights_go_by_output_channel(weights_format):
    torch = pytest.importorskip("torch")
    g, scales = Writer(), [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]
    shape = [4, 3, 1] if weights_format == "IOX" else [1, 3, 4]
    weights = g.op("Dequantize", g.tensor(shape, "s8"), qtype="per_channel", axis=1, scales=scales)
    attrs = window([1], [0], [0], groups=2, data_format="NCX", weights_format=weights_format)
    dst = g.op("ConvTranspose", src := g.tensor([2, 4, 5]), weights, **attrs)
    values = {id_: torch.tensor(array.astype(np.float32)) for id_, array in evaluate(g).items()}
    whole = values[0] if weights_format == "IOX" else values[0].permute(2, 1, 0)
    unscaled = torch.conv_transpose1d(values[src["id"]], whole, groups=2)
    torch.testing.assert_close(values[dst["id"]], unscaled * torch.tensor(scales)[:, None])
