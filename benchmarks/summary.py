"""`dnntool summary` against oneDNN's verbose_converter, each as a whole process.

usage: python benchmarks/summary.py PATH/TO/oneDNN/scripts/verbose_converter [--huge]
`--huge` adds a 10 GB log.
"""

import sys
from pathlib import Path

from logs import SAMPLES, build
from measure import Cost, cost, dnntool, peer, report


def ours(log: Path, repeats: int = 5) -> Cost:
    return cost(dnntool("summary", log), repeats)


def both(mine: Cost, other: Cost) -> str:
    return " against ".join(f"{c.seconds:.2f} s, {c.megabytes:.0f} MB" for c in (mine, other))


def main(converter: Path, huge: bool) -> None:
    def theirs(log: Path) -> Cost:
        return cost(peer(converter, "-i", log, "-g", "breakdown", "-k", "prim_kind"))

    small = ours(SAMPLES / "resnet50_f32_nchw.log", 15)
    polars = cost([sys.executable, "-c", "import polars"], 15)
    ratio = small.seconds / polars.seconds
    report("small log: time / import polars", ratio, at_most=2, detail=both(small, polars))

    clean, other = ours(build("clean", 1000)), theirs(build("clean", 1000))
    detail = both(clean, other)
    report("1 GB: peer's time / ours", other.seconds / clean.seconds, at_least=35, detail=detail)
    report("1 GB: peer's memory / ours", other.megabytes / clean.megabytes, at_least=8)
    for kind in ("prefixed", "dispatch"):
        mine = ours(build(kind, 1000))
        ratio = mine.seconds / clean.seconds
        report(f"1 GB {kind}: time / clean", ratio, at_most=2, detail=both(mine, clean))

    mine, other = ours(build("distinct", 200)), theirs(build("distinct", 200))
    what = "200 MB, 100,000 problems: peer's time / ours"
    report(what, other.seconds / mine.seconds, at_least=10, detail=both(mine, other))

    if huge:
        mine = ours(build("clean", 10_000), 1)
        detail = both(mine, clean)
        report("10 GB: memory / 2 GB", mine.megabytes / 2000, at_most=1, detail=detail)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), "--huge" in sys.argv)
