"""Graphs get poison and the stack check, op by op and in partitions."""

from dataclasses import dataclass

import numpy as np
import pytest

from dnntool.checks import gallery
from dnntool.checks.graph import check_graph
from dnntool.checks.graph.watch import Watch
from dnntool.model import MemoryDesc
from dnntool.runtime import get_engine
from tests.checks.graph.writing import Writer
from tests.checks.kernels import only_finding


@pytest.fixture
def graph(tmp_path):
    writer = Writer()
    writer.op("ReLU", writer.tensor([19, 15]))
    return writer.save(tmp_path)


@pytest.mark.parametrize("rule", ["stack-limit", "unwritten-output", "uninitialised-read"])
def test_a_kernel_inside_a_graph(check, graph, rule):
    assert only_finding(check(graph, "numpy", impl=gallery.kernel("python", rule))).rule == rule
    (case,) = check(graph, "numpy", impl=gallery.kernel("python", rule, fixed=True)).passed
    assert {"poison", "stack"} <= set(case.ran)


@dataclass
class Relu:
    engine: object
    graph: object
    fault: str

    @property
    def op_ids(self):
        return frozenset(self.graph.positions)

    def run(self, inputs):
        (source,) = inputs.values()
        dst, spare = (self.engine.memory(MemoryDesc.plain(source.shape)).array for _ in range(2))
        if self.fault != "uninitialised-read":
            spare[:] = 0
        first = int(self.fault == "unwritten-output")
        dst[first:] = np.fmax(source, spare / 2)[first:]
        return {self.graph.ops[0].outputs[0].id: dst}


@pytest.mark.parametrize("fault", ["", "unwritten-output", "uninitialised-read"])
def test_a_partition(graph, fault):
    engine, found = get_engine("numpy"), []
    engine.partitions = lambda whole: [Relu(engine, whole, fault)]
    check_graph(graph, engine, watch=Watch(fail=found.extend, poisons=True))
    assert {finding.rule for finding in found} == {fault} - {""}


def test_libdnnl_partitions_are_measured_and_poisoned(check, graph, onednn):
    (case,) = check(graph, onednn).passed
    assert {"poison", "stack"} <= set(case.ran)
    assert any("partition" in phase for phase in case.stack)
