"""The exports of large logs: python benchmarks/export.py [VERBOSE_CONVERTER]"""

import argparse
import os
import tempfile
from pathlib import Path

from logs import DISTINCT_PROBLEMS, build
from measure import cost, dnntool, peer, report

DISTINCT_MEGABYTES = 50
_TARGETS = {"benchdnn": 1.5, "html": 8, "parquet": 8, "csv": 8, "perfetto": 4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", type=Path, help="oneDNN's scripts/verbose_converter")
    parser.add_argument("--size", type=int, default=1000, help="in MB (default: 1000)")
    options = parser.parse_args()
    size = f"{options.size} MB"

    def theirs(log: Path) -> float:
        return cost(peer(options.peer, "-i", log, "-g", "benchdnn", "-o", os.devnull)).seconds

    large, distinct = build("clean", options.size), build("distinct", DISTINCT_MEGABYTES)
    ours = {log: cost(dnntool("export", log, "--to", "benchdnn"), 3) for log in (large, distinct)}
    targets = (large, size, 30), (distinct, f"{DISTINCT_PROBLEMS:,} distinct problems", 5)
    for log, name, target in targets if options.peer else ():
        ratio = (seconds := theirs(log)) / ours[log].seconds
        detail = f"{ours[log].seconds:.2f} s; peer {seconds:.1f} s"
        report(f"benchdnn, {name}: peer / ours", ratio, at_least=target, detail=detail)

    summary = cost(dnntool("summary", large), 2).seconds
    with tempfile.TemporaryDirectory() as folder:
        costs = {"benchdnn": ours[large]} | {
            to: cost(dnntool("export", large, "--to", to, "-o", Path(folder, to)))
            for to in ("html", "parquet")
        }
    costs |= {to: cost(dnntool("export", large, "--to", to)) for to in ("csv", "perfetto")}
    for to, (seconds, megabytes) in costs.items():
        report(
            f"{to}, {size}: export / summary",
            seconds / summary,
            at_most=_TARGETS[to],
            detail=f"{seconds:.2f} s, {megabytes:.0f} MB",
        )


if __name__ == "__main__":
    main()
