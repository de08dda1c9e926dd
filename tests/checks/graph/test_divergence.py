"""Planted faults are found at the op that has them, and their clean twins pass."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from dnntool.checks.graph import check_graph
from dnntool.checks.graph.model import CannotRun
from dnntool.runtime import Implementation, get_engine
from dnntool.runtime.arrays import convert
from dnntool.runtime.reference import reference
from tests.checks.graph.writing import (
    Writer,
    attention,
    convolution_block,
    evaluate,
    quantized_layers,
)

GRAPHS = {
    "block": convolution_block,
    "bf16 block": lambda: convolution_block("bf16"),
    "attention": attention,
    "bf16 attention": lambda: attention("bf16"),
    "int8": quantized_layers,
}


def engine_with(faulty_kind, damage):
    engine = get_engine("numpy")

    @engine.register
    class Planted(Implementation):
        name, kind, attributes = "planted:any", faulty_kind, ("scales", "zero_points")

        def execute(self, call):
            read = [name for name, argument in call.problem.arguments.items() if argument.is_read]
            result = reference(call.problem, {name: call.read(name) for name in read})["dst"]
            call.write("dst", damage(result))

    return engine


def first_op(case):
    (finding,) = case.findings
    assert finding.rule == "mismatch"
    assert finding.message.startswith(f"op {finding.details['op']['id']} (")
    return finding.details["op"]["id"]


def one_point(values):
    values = np.array(values, np.float32)
    values.flat[-1] += 2
    return values


@pytest.mark.parametrize(
    ("graph", "kind", "op"),
    [
        ("block", "convolution", 100),
        ("block", "eltwise", 101),
        ("block", "pooling", 103),
        ("block", "binary", 102),
        ("block", "softmax", 104),
        ("bf16 block", "pooling", 103),
        ("bf16 attention", "softmax", 106),
        ("int8", "reorder", 100),
        ("int8", "matmul", 102),
    ],
)
def test_a_faulty_primitive_is_named(graph, kind, op, tmp_path):
    path = GRAPHS[graph]().save(tmp_path)
    assert check_graph(path, engine_with(kind, lambda values: values)).status == "passed"
    for damage in (lambda values: values * 1.02), one_point:
        case = check_graph(path, engine_with(kind, damage))
        assert (first_op(case), case.impl) == (op, "planted:any")
        assert case.findings[0].details["primitive"].startswith(kind)


def test_first_means_first_to_run_not_first_in_the_file(tmp_path):
    g = Writer()
    g.op("Tanh", g.op("Exp", [4, 8]))
    g.ops.reverse()
    assert first_op(check_graph(g.save(tmp_path), engine_with("eltwise", one_point))) == 100


@dataclass
class Faulty:
    """The library's partitions, with one op computing something else."""

    engine: object
    change: object

    def partitions(self, graph):
        return self.engine.partitions(self.change(graph))

    def __getattr__(self, name):
        return getattr(self.engine, name)


def changed(op_id, kind=None, **attrs):
    def change(graph):
        ops = (
            replace(op, kind=kind or op.kind, attrs={**op.attrs, **attrs}) if op.id == op_id else op
            for op in graph.ops
        )
        return replace(graph, ops=tuple(ops))

    return change


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("seed", [0, 1])
def test_fused_partitions_raise_no_false_alarm(graph, seed, onednn, tmp_path):
    case = check_graph(GRAPHS[graph]().save(tmp_path), onednn, seed=seed)
    assert not case.findings
    assert "partition" in case.impl or ("bf16" in graph and "cannot run" in case.reason)


@pytest.mark.parametrize(
    ("graph", "op", "change"),
    [
        ("block", 101, {"kind": "Abs"}),
        ("block", 102, {"kind": "Subtract"}),
        ("block", 104, {"axis": 1}),
        ("attention", 101, {"kind": "Multiply"}),
        ("int8", 100, {"zps": (121,)}),
        ("int8", 104, {"scales": (0.051,)}),
        ("int8", 108, {"zps": (-4,)}),
    ],
)
def test_a_fault_inside_a_fused_partition_is_named(graph, op, change, onednn, tmp_path):
    case = check_graph(GRAPHS[graph]().save(tmp_path), Faulty(onednn, changed(op, **change)))
    assert first_op(case) == op


def test_the_library_fuses(onednn, tmp_path):
    g = Writer()
    g.op("Add", g.op("ReLU", g.op("MatMul", [8, 16], [16, 8])), [8, 8])
    assert check_graph(g.save(tmp_path), onednn).impl == "1 partition"


def test_a_tensor_under_end_is_compared_though_it_could_be_fused_away(onednn, tmp_path):
    g = Writer()
    product = g.op("MatMul", [8, 16], [16, 8])
    g.op("ReLU", product)
    g.op("End", product, to=[])
    assert check_graph(g.save(tmp_path), onednn).impl == "2 partitions"


def test_an_exception_of_the_library_is_a_refusal_and_no_crash(onednn, tmp_path):
    g = Writer()
    g.op("ReduceL1", [4, 1], axes=[1])
    case = check_graph(g.save(tmp_path), onednn)
    assert (case.status, case.impl) == ("passed", "1 primitive")
    assert "ran unfused" in case.notes[0] and "could not create" in case.notes[0]


def test_a_refused_partition_runs_as_primitives_and_still_finds_faults(tmp_path):
    class Refusing:
        op_ids = frozenset(range(100, 105))

        def run(self, inputs):
            raise CannotRun("not today")

    engine = engine_with("pooling", one_point)
    engine.partitions = lambda graph: [Refusing()]
    assert first_op(check_graph(convolution_block().save(tmp_path), engine)) == 103


def test_an_op_that_the_engine_lacks_skips_the_graph(tmp_path):
    engine = get_engine("numpy")
    listed = engine.implementation_list
    engine.implementation_list = lambda problem: (
        [] if problem.kind == "pooling" else listed(problem)
    )
    case = check_graph(convolution_block().save(tmp_path), engine)
    assert case.status == "skipped"
    assert "op 103 (MaxPool" in case.reason


def test_inputs_follow_the_seed():
    first, again, other = (evaluate(attention(), seed)[0] for seed in (1, 1, -2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_inputs_keep_quantize_and_softmax_away_from_saturation():
    graph = quantized_layers()
    result = evaluate(graph)[graph.ops[-1]["outputs"][0]["id"]]
    assert result.std() > 5 and np.mean(np.abs(result) > 127) < 0.02
    graph = attention()
    assert evaluate(graph)[graph.ops[-2]["outputs"][0]["id"]][..., -1, :].max() < 0.5


def test_a_real_fault_of_libdnnl_is_found(onednn, tmp_path):
    """Fused after channels-last pooling, the operand's channels are taken for its last axis."""
    g, window = Writer(), {"strides": [2, 2], "pads_begin": [0, 0], "pads_end": [0, 0]}
    g.op("ReLU", g.op("Add", g.op("MaxPool", [2, 8, 8, 16], kernel=[2, 2], **window), [16]))
    assert first_op(check_graph(g.save(tmp_path), onednn)) == 101
    assert check_graph(g.save(tmp_path), onednn, impl="all").status == "passed"


def test_an_implementation_can_be_forced_or_all_be_tried(tmp_path):
    path, engine = convolution_block().save(tmp_path), get_engine("numpy")
    (planted,) = engine_with("pooling", one_point).registered
    engine.implementations = [*engine.implementations, planted]
    assert check_graph(path, engine).status == "passed"
    for impl in planted, "planted:any", "all":
        assert first_op(check_graph(path, engine, impl=impl)) == 103
    assert check_graph(path, engine, impl="typo").reason == "typo takes none of its ops"


def test_values_outside_a_domain_raise_no_false_alarm(onednn, tmp_path):
    g = Writer()
    negative = g.op("Log", g.op("Sigmoid", g.op("MatMul", [8, 16], [16, 8])))
    g.op("Maximum", g.op("Sqrt", negative), [8, 8])
    fused = check_graph(g.save(tmp_path), onednn)
    assert fused.status == "passed" and "NaN in the reference" in fused.notes[0]
    assert check_graph(g.save(tmp_path), onednn, impl="all").status == "passed"


def test_rounding_that_a_later_op_magnifies_is_allowed_for_and_noted(tmp_path):
    """The partition rounds the sum to bf16, as its type says; the reference does not."""

    class Rounding:
        op_ids = frozenset([100, 101])

        def run(self, inputs):
            total = convert(np.float32(inputs[0]) + np.float32(inputs[1]), "bf16")
            return {3: convert(np.rint(np.float32(total)) * self.gain, "bf16")}

    g, engine = Writer(), get_engine("numpy")
    sources = (g.tensor([256, 256], "bf16") for _ in range(2))
    g.op("Round", g.op("Add", *sources, to="bf16"), to="bf16")
    engine.partitions = lambda graph: [Rounding()] if len(graph.ops) == 2 else []
    Rounding.gain = 1
    assert "passed by the rounding check" in check_graph(g.save(tmp_path), engine).notes[0]
    Rounding.gain = 1.1
    assert first_op(check_graph(g.save(tmp_path), engine)) == 101
