"""How the time and memory of a graph check grow."""

import sys
import tempfile
from pathlib import Path

from measure import cost, dnntool, report

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.checks.graph.writing import Writer


def attention(batch: int) -> Writer:
    g, heads = Writer(), [batch, 16, 384, 64]
    scores = g.op("Divide", g.op("MatMul", heads, heads, transpose_b=True), [1])
    g.op("MatMul", g.op("SoftMax", g.op("Add", scores, [batch, 1, 1, 384]), axis=-1), heads)
    return g


def chain(layers: int) -> Writer:
    g = Writer()
    x = g.tensor([8, 32])
    for _ in range(layers):
        x = g.op("Tanh", g.op("MatMul", x, [32, 32]))
    return g


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        for engine in "numpy", "onednn":
            for what, write, sizes in ("batch", attention, (2, 16)), ("ops", chain, (100, 800)):
                paths = (write(size).save(Path(name), f"{size}.json") for size in sizes)
                small, large = (cost(dnntool("check", path, "--engine", engine)) for path in paths)
                detail = f"{large.seconds:.1f} s, {large.megabytes:.0f} MB"
                ratio = large.seconds / small.seconds
                report(f"{engine}: time at 8x the {what}", ratio, at_most=8, detail=detail)


if __name__ == "__main__":
    main()
