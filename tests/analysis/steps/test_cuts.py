"""A large recording is cut in batches, which must not change its parts."""

from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from dnntool.analysis.steps import cuts
from dnntool.analysis.steps.parts import anatomy
from dnntool.trace import read_text

LOG = Path(__file__).parents[3] / "sample_logs" / "resnet50_steps.log"


@pytest.mark.parametrize("rows", [1, 3000])
def test_batches_give_the_same_parts(monkeypatch, rows):
    lines = LOG.read_text().splitlines(keepends=True)
    text = "".join(f"[rank{rank}]:{line}" for rank in range(3) for line in lines)
    whole = anatomy(read_text(text))
    monkeypatch.setattr(cuts, "_BATCH_ROWS", rows)
    assert whole.pieces.height >= 6
    assert_frame_equal(anatomy(read_text(text)).parts, whole.parts)
