"""Graph files as people save them, bad ones, limits, and seeded fuzzing."""

import json
import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dnntool.checks.graph import check_graph, parse
from dnntool.checks.graph.model import CannotRun, GraphError
from dnntool.checks.graph.parse import parse_graph, read_graph
from dnntool.runtime import get_engine
from tests.checks.graph.catalogue import ENTRIES
from tests.checks.graph.writing import (
    UNKNOWN,
    Writer,
    attention,
    convolution_block,
    plan_of,
    quantized_layers,
)

ENGINE = get_engine("numpy")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_encoding_and_line_ends_do_not_matter(encoding, newline):
    document = convolution_block().document()
    document["graph"][0]["name"] = "größe/卷积"
    text = json.dumps(document, indent=2, ensure_ascii=False)
    assert parse_graph(text.replace("\n", newline).encode(encoding)) == parse_graph(text.encode())


def test_a_name_in_a_legacy_encoding_is_no_obstacle():
    text = json.dumps(convolution_block().document()).replace("relu_1", "größe")
    assert len(parse_graph(text.encode("cp1252")).ops) == 5


def test_infinity_as_the_library_prints_it():
    g = Writer()
    g.op("Clamp", [4], min=-math.inf, max=math.inf)
    text = json.dumps(g.document()).replace("Infinity", "inf")
    assert parse_graph(text.encode()).ops[0].attrs == {"min": -math.inf, "max": math.inf}


def test_names_from_before_version_3():
    g, window = Writer(), {"strides": [1], "pads_begin": [0], "pads_end": [0]}
    g.op("ConvolutionBackpropFilters", [1, 5, 2], [1, 3, 4], filter_shape=[3, 2, 4], **window)
    (op,) = plan_of(g.document()).graph.ops
    assert (op.kind, op.outputs[0].shape) == ("ConvolutionBackwardWeights", (3, 2, 4))


def put(document, path, value):
    *parents, last = path
    for key in parents:
        document = document[key]
    if value is ...:
        del document[last]
    else:
        document[last] = value


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("1 kind", "RelU", "op 101 has the unknown kind 'RelU'; did you mean ReLU?"),
        ("1 kind", ..., "entry 1 of 'graph': 'kind' is missing"),
        ("1 id", 100, "more than one op has the id 100"),
        ("1 id", "7", "'id' is \"7\", not a whole number"),
        ("1 inputs", [], "op 101 (ReLU 'relu_1'): the number of inputs is 0, and must be 1"),
        ("4 outputs", [], "op 104 (SoftMax 'softmax_4'): output 0 is missing"),
        ("1 outputs 0 id", 2, "tensor 2 is written more than once"),
        ("1 inputs 0 id", 5, "cycle"),
        ("1 inputs 0 dtype", "bf16", "tensor 2 is bf16 here, and f32 before"),
        ("1 inputs 0 shape", [2, 8, 8, 1], "[2, 8, 8, 1] here, and [2, 8, 8, 16] before"),
        ("0 outputs 0 shape", [2, 9, 8, 16], "but the inputs give [2, 8, 8, 16]"),
        ("0 inputs 0 dtype", "f33", "op 100 (Convolution): input 0: unknown data type 'f33'"),
        ("0 inputs 0 shape", [2, -7, 1, 1], "has a negative dimension"),
        ("0 inputs 0 shape", [1] * 13, "13 dimensions are over the limit of 12"),
        ("0 inputs 0 shape", [2**20] * 4, "over the limit of 2^48 elements"),
        ("0 inputs 0 shape", [2, 10, 10, 7], "do not suit a source with 7"),
        ("0 inputs 0 stride", [1], "it has 4 dimensions and 1 strides"),
        ("0 attrs strides", ..., "the attribute 'strides' is missing"),
        ("0 attrs strides value", [0, 1], "strides must be 2 numbers from 1"),
        ("0 attrs strides value", 1.5, "the attribute 'strides' is 1.5, not a list"),
        ("0 attrs stride", {"type": "s64", "value": 1}, "the attribute 'stride' is unknown"),
        ("0 attrs data_format", {"value": "NHWC"}, "data_format is 'NHWC', not one of NXC, NCX"),
        ("2 inputs 1 shape", [15], "do not broadcast"),
        ("4 attrs axis value", 4, "has no axis 4"),
    ],
)
def test_what_is_wrong_is_named(path, value, message, tmp_path):
    document, file = convolution_block().document(), tmp_path / "bad.json"
    put(document["graph"], [int(key) if key.isdigit() else key for key in path.split()], value)
    file.write_text(json.dumps(document))
    with pytest.raises(GraphError, match=f"^{re.escape(str(file))}: .*{re.escape(message)}"):
        check_graph(file, ENGINE)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not valid JSON"),
        (b'{\n"graph": [', "not valid JSON: Expecting value: line 2"),
        (b"[1]", "not an object"),
        (b'{"name": "package"}', "'graph' is missing"),
        (b'{"graph": []}', "this has 0"),
        (b'{"graph": [%s]}' % b",".join([b"0"] * 20_001), "1 to 20,000 ops"),
        (b'{"graph": %s}' % (b"9" * 10_000), "not valid JSON"),
        (b"[" * 33 + b"]" * 33, "nested over the limit of 32"),
        (b"[" * 1_000_000, "nested over the limit of 32"),
        (b"[%s]" % (b"[]," * 2_000_000), "over the limit of 2,000,000 lists and objects"),
    ],
    ids=range(10),
)
def test_what_is_no_graph_is_refused(data, message):
    with pytest.raises(GraphError, match=re.escape(message)):
        parse_graph(data)


def test_a_huge_or_unreadable_file_is_refused(tmp_path):
    with open(huge := tmp_path / "huge.json", "wb") as file:
        file.truncate(parse.MAX_FILE_BYTES + 1)
    with pytest.raises(GraphError, match="over the limit of 32 MiB"):
        read_graph(huge)
    with pytest.raises(GraphError, match=r"gone\.json: cannot be read: No such file"):
        read_graph(tmp_path / "gone.json")


@pytest.mark.parametrize(
    ("kind", "inputs", "reason"),
    [
        ("ReLU", [[2**20, 2**20]], "too big for memory: needs"),
        ("Add", [[2**20, 1], [2**20]], "too big for memory: needs"),
        ("ReLU", [[-1, 8]], "the file gives no shape for tensor 0"),
        ("ReLU", [UNKNOWN], "the file gives no shape for tensor 0"),
        ("ReLU", [[0, 8]], "tensor 0 has no elements"),
        ("ReduceSum", [[4, 8], [1]], "its axes are in tensor 1"),
        ("Wildcard", [[4]], "no op but End and Wildcard"),
    ],
)
def test_what_cannot_run_is_skipped_with_the_reason(kind, inputs, reason, tmp_path):
    g = Writer()
    g.op(kind, *inputs)
    case = check_graph(g.save(tmp_path), ENGINE)
    assert case.status == "skipped" and reason in case.reason


def test_too_much_work_is_skipped(tmp_path):
    g = Writer()
    g.op("MatMul", [20_000, 20_000], [20_000, 20_000])
    assert "too much work" in check_graph(g.save(tmp_path), ENGINE, memory_limit=1 << 50).reason


def test_the_ops_around_a_wildcard_are_checked(tmp_path):
    g = Writer()
    g.op("Tanh", g.op("Wildcard", g.op("ReLU", [4, 8]), to=g.tensor([2, 3])))
    case = check_graph(g.save(tmp_path), ENGINE)
    assert (case.status, case.impl) == ("passed", "2 primitives")
    assert "not checked" in case.notes[0] and "op 101 (Wildcard" in case.notes[0]


def test_a_long_chain_needs_no_recursion():
    g = Writer()
    x = g.tensor([2])
    for _ in range(1500):
        x = g.op("Abs", x)
    g.ops.reverse()
    assert [op.id for op in plan_of(g.document()).graph.ops] == list(range(100, 1600))


def paths(node, prefix=()):
    children = node.items() if isinstance(node, dict) else enumerate(node)
    for key, child in children:
        yield (*prefix, key)
        if isinstance(child, dict | list):
            yield from paths(child, (*prefix, key))


WRITERS = [attention, convolution_block, quantized_layers, *(entry.write for entry in ENTRIES)]
NUMBERS = st.integers(-2, 9) | st.sampled_from([2**31, -(2**63), 2**63 - 1, 2**64, 10**400])
VALUES = st.one_of(
    NUMBERS,
    st.lists(NUMBERS, max_size=6),
    st.floats(),
    st.sampled_from([..., None, True, {}, [[]], "", "\ud800", "NCX", "per_group", "SAME_LOWER"]),
    st.sampled_from(["s4", "boolean", "undef", "s64", "f64", "tf32", "f8_e5m2", "u8"]),
    st.sampled_from([entry.kind for entry in ENTRIES]),
)


@settings(max_examples=600)
@given(st.sampled_from(WRITERS), st.data())
def test_a_damaged_graph_is_named_skipped_or_checked(tmp_path_factory, write, data):
    document, file = write().document(), tmp_path_factory.getbasetemp() / "fuzzed.json"
    for _ in range(data.draw(st.integers(1, 2))):
        put(document, data.draw(st.sampled_from(list(paths(document)))), data.draw(VALUES))
    file.write_text(json.dumps(document))
    try:
        if plan_of(document).peak_bytes < 1 << 24:
            assert not check_graph(file, ENGINE).findings
    except (GraphError, CannotRun) as error:
        assert len(str(error).encode()) < 1000


@given(st.data())
def test_damaged_bytes_are_named_or_read(data):
    whole = json.dumps(attention().document()).encode(data.draw(st.sampled_from(["utf8", "utf16"])))
    at = data.draw(st.integers(0, len(whole) - 1))
    with pytest.raises(GraphError, match="not valid JSON"):
        parse_graph(whole[:at])
    try:
        assert parse_graph(whole[:at] + data.draw(st.binary(max_size=4)) + whole[at + 1 :]).ops
    except GraphError as error:
        assert str(error)
