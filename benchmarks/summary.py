"""`dnntool summary` against oneDNN's verbose_converter, each as a whole process.

usage: python benchmarks/summary.py PATH/TO/oneDNN/scripts/verbose_converter [--size MB] [--huge]
"""

import argparse
import sys
from pathlib import Path

from logs import SAMPLES, build
from measure import Cost, cost, dnntool, peer, report


def ours(log: Path, repeats: int = 5) -> Cost:
    return cost(dnntool("summary", log), repeats)


def both(mine: Cost, other: Cost) -> str:
    return " against ".join(f"{c.seconds:.2f} s, {c.megabytes:.0f} MB" for c in (mine, other))


def main(converter: Path, size: int, huge: bool) -> None:
    def theirs(log: Path) -> Cost:
        return cost(peer(converter, "-i", log, "-g", "breakdown", "-k", "prim_kind"))

    small = ours(SAMPLES / "resnet50_f32_nchw.log", 15)
    polars = cost([sys.executable, "-c", "import polars"], 15)
    ratio = small.seconds / polars.seconds
    report("small log: time / import polars", ratio, at_most=2, detail=both(small, polars))

    costs = {kind: ours(build(kind, size)) for kind in ("mixed", "clean")}
    for kind, mine in costs.items():
        other, what = theirs(build(kind, size)), f"{size} MB {kind}: peer's"
        ratio = other.seconds / mine.seconds
        report(f"{what} time / ours", ratio, at_least=40, detail=both(mine, other))
        report(f"{what} memory / ours", other.megabytes / mine.megabytes, at_least=8)
    clean = costs["clean"]
    for kind in ("prefixed", "dispatch"):
        mine = ours(build(kind, size))
        ratio = mine.seconds / clean.seconds
        report(f"{size} MB {kind}: time / clean", ratio, at_most=2, detail=both(mine, clean))

    mine, other = ours(build("distinct", size // 5)), theirs(build("distinct", size // 5))
    what = f"{size // 5} MB, 100,000 problems: peer's time / ours"
    report(what, other.seconds / mine.seconds, at_least=10, detail=both(mine, other))

    if huge:
        mine = ours(build("clean", 10_000), 1)
        detail = both(mine, clean)
        report("10 GB: memory / 2 GB", mine.megabytes / 2000, at_most=1, detail=detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path)
    parser.add_argument("--size", type=int, default=1000, help="in MB (default: 1000)")
    parser.add_argument("--huge", action="store_true", help="add a 10 GB log")
    options = parser.parse_args()
    main(options.peer, options.size, options.huge)
