"""A small graph of one op, with what PyTorch computes for it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from unittest.mock import MagicMock

from tests.checks.graph.writing import Writer

try:
    import torch
except ImportError:  # the graphs can still be written; tests that call `expected` are skipped
    torch = MagicMock()
F = torch.nn.functional

X, IMAGE, NXC = [3, 5, 8], [2, 6, 9, 8], [2, 9, 8, 6]
NCX = {"data_format": "NCX"}


@dataclass
class Entry:
    kind: str
    inputs: list  # shapes, or (shape, data type)
    expected: Callable | None  # None: a test of its own has the formula
    attrs: dict = field(default_factory=dict)
    outputs: list = field(default_factory=lambda: ["f32"])  # data types, or shapes
    label: str = ""

    def __str__(self):
        return "-".join(filter(None, [self.kind, self.label]))

    def write(self):
        g = Writer()
        inputs = [g.tensor(*each) if isinstance(each, tuple) else each for each in self.inputs]
        to = [g.tensor(each) if isinstance(each, list) else each for each in self.outputs]
        g.op(self.kind, *inputs, to=to, **self.attrs)
        return g


ENTRIES = []


def add(name, inputs, expected, outputs=("f32",), **attrs):
    kind, _, label = name.partition(" ")
    ENTRIES.append(Entry(kind, inputs, expected, attrs, list(outputs), label))


def gradients(function, diff_dst, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    return torch.autograd.grad(function(*inputs), inputs, diff_dst)


def on_nxc(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)
