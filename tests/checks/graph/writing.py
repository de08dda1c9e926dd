"""Writes graphs in oneDNN's JSON, and runs the reference on them."""

import json
import math

import numpy as np

from dnntool.checks.graph.inputs import graph_inputs
from dnntool.checks.graph.parse import parse_graph
from dnntool.checks.graph.plan import make_plan
from dnntool.checks.graph.runners import Reference

UNKNOWN = [-(2**63)]
_TYPES = {bool: "bool", int: "s64", float: "f32", str: "string"}


def _attribute(value):
    if isinstance(value, list):
        return {"type": _TYPES[type(value[0]) if value else int] + "[]", "value": value}
    return {"type": _TYPES[type(value)], "value": int(value) if type(value) is bool else value}


class Writer:
    """Ops get the ids 100, 101, ... and leave the shapes of their outputs to be inferred."""

    def __init__(self, **header):
        self.ops, self.tensors = [], []
        self.header = {"version": "3.13.0", "engine_kind": "cpu", "fpmath_mode": "strict"} | header

    def tensor(self, shape=UNKNOWN, dtype="f32", stride=None, usage="undef"):
        known = shape != UNKNOWN
        dense = [math.prod(shape[at + 1 :]) for at in range(len(shape))] if known else UNKNOWN
        self.tensors.append(
            {
                "id": len(self.tensors),
                "dtype": dtype,
                "shape": list(shape),
                "stride": stride or dense,
                "layout_type": "strided" if known else "undef",
                "property_type": usage,
            }
        )
        return self.tensors[-1]

    def op(self, kind, *inputs, to="f32", **attrs):
        """An input is a tensor or a shape. `to` is a data type or a tensor, or a list of them."""
        inputs = [each if isinstance(each, dict) else self.tensor(each) for each in inputs]
        outputs = [
            each if isinstance(each, dict) else self.tensor(dtype=each)
            for each in (to if isinstance(to, list) else [to])
        ]
        self.ops.append(
            {
                "id": 100 + len(self.ops),
                "name": f"{kind.lower()}_{len(self.ops)}",
                "kind": kind,
                "attrs": {name: _attribute(value) for name, value in attrs.items()},
                "inputs": inputs,
                "outputs": outputs,
            }
        )
        return outputs if isinstance(to, list) else outputs[0]

    def document(self):
        return json.loads(json.dumps({**self.header, "graph": self.ops}))

    def save(self, folder, name="graph.json"):
        (folder / name).write_text(json.dumps(self.document(), indent=2))
        return folder / name


def plan_of(document):
    return make_plan(parse_graph(json.dumps(document).encode()))


def evaluate(writer, seed=0):
    """Every tensor of the graph by id, from seeded inputs."""
    plan = plan_of(writer.document())
    inputs = graph_inputs(plan, seed)
    results = Reference(plan, lambda text: None).outputs(plan.graph, inputs, plan.graph.producers)
    return {id_: np.asarray(array) for id_, array in (inputs | results).items()}


def convolution_block(dtype="f32"):
    """Ops 100 to 104: Convolution, ReLU, Add, MaxPool, SoftMax."""
    g, window = Writer(), {"pads_begin": [0, 0], "pads_end": [0, 0]}
    src, weights = g.tensor([2, 10, 10, 8], dtype), g.tensor([3, 3, 8, 16], dtype)
    x = g.op("Convolution", src, weights, to=dtype, strides=[1, 1], dilations=[1, 1], **window)
    x = g.op("ReLU", x, to=dtype)
    x = g.op("Add", x, g.tensor([16], dtype), to=dtype)
    x = g.op("MaxPool", x, to=dtype, strides=[2, 2], kernel=[2, 2], **window)
    g.op("SoftMax", x, to=dtype, axis=-1)
    return g


def attention(dtype="f32"):
    """Ops 100 to 107, with a causal mask."""
    g, heads = Writer(), [2, 4, 24, 16]
    x = g.op("MatMul", g.tensor(heads, dtype), g.tensor(heads, dtype), transpose_b=True)
    x = g.op("Divide", x, [1])
    row, column = (g.op("GenIndex", x, to="s32", axis=axis) for axis in (-2, -1))
    x = g.op("Select", g.op("GreaterEqual", row, column, to="boolean"), x, [1])
    x = g.op("SoftMax", x, to=dtype, axis=-1, mode="inf_as_zero")
    g.op("MatMul", x, g.tensor(heads, dtype), to=dtype)
    return g


def quantized_layers():
    """Ops 100 to 108: two int8 matmuls, with a ReLU and a Quantize in between."""
    g = Writer()
    x = g.op("Dequantize", g.tensor([32, 64], "u8"), scales=[0.03], zps=[120])
    for scale, columns in (0.05, 48), (0.2, 40):
        scales = [0.01 + n / 5000 for n in range(columns)]
        weights = g.tensor([64 if columns == 48 else 48, columns], "s8", usage="constant")
        weights = g.op("Dequantize", weights, qtype="per_channel", scales=scales, zps=[0] * columns)
        x = g.op("MatMul", x, weights)
        if columns == 48:
            x = g.op("Quantize", g.op("ReLU", x), to="u8", scales=[scale], zps=[3])
            x = g.op("Dequantize", x, scales=[scale], zps=[3])
    g.op("Quantize", x, to="s8", scales=[scale], zps=[-5])
    return g
