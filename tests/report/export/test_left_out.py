"""A benchdnn reproducer says what it cannot express, and nothing where it expresses all."""

import pytest

from dnntool.report.benchdnn import reproducer
from tests.analysis import lines as log

BACKWARD_RELU = "cpu,eltwise,jit:avx2,backward_data,{},,alg:eltwise_relu alpha:0 beta:0,2x8x4x4"
DATA = "data:f32::blocked:abcd::f0"


@pytest.mark.parametrize(
    ("gradient", "words"),
    [
        ("diff:f32::blocked:abcd::f0", None),
        ("diff:bf16::blocked:abcd::f0", "own type, bf16"),
        ("diff:f32::blocked:acdb::f0", "own layout, acdb"),
        ("diff:f32:0:blocked:abcd::f0", "offset is left out"),
    ],
)
def test_notes(gradient, words):
    trace = log.trace([log.run(BACKWARD_RELU.format(f"{DATA} {gradient}"))])
    notes = " ".join(reproducer(trace.signatures.row(0, named=True)).notes)
    assert words in notes if words else not notes
