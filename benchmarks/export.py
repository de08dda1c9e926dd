"""The exports of large logs: python benchmarks/export.py [VERBOSE_CONVERTER] [--full]

The peer's time grows in step with the log, so it reads a part, unless --full is given.
"""

import argparse
import os
import tempfile
from pathlib import Path

from logs import DISTINCT_PROBLEMS, build
from measure import cost, dnntool, peer, report

MEGABYTES, PEER_MEGABYTES, DISTINCT_MEGABYTES = 1000, 50, 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", nargs="?", type=Path, help="oneDNN's scripts/verbose_converter")
    parser.add_argument("--full", action="store_true", help="time the peer on the whole 1 GB")
    options = parser.parse_args()

    def theirs(log: Path) -> float:
        return cost(peer(options.peer, "-i", log, "-g", "benchdnn", "-o", os.devnull)).seconds

    large, distinct = build("clean", MEGABYTES), build("distinct", DISTINCT_MEGABYTES)
    ours = {log: cost(dnntool("export", log, "--to", "benchdnn"), 3) for log in (large, distinct)}
    if options.peer:
        part = MEGABYTES if options.full else PEER_MEGABYTES
        seconds = theirs(build("clean", part)) * MEGABYTES / part
        detail = f"{ours[large].seconds:.2f} s; peer {seconds:.0f} s, from {part} MB"
        report(
            "benchdnn, 1 GB: peer / ours", seconds / ours[large].seconds, at_least=30, detail=detail
        )
        seconds = theirs(distinct)
        report(
            f"benchdnn, {DISTINCT_PROBLEMS:,} distinct problems: peer / ours",
            seconds / ours[distinct].seconds,
            at_least=5,
            detail=f"{ours[distinct].seconds:.2f} s; peer {seconds:.1f} s",
        )

    summary = cost(dnntool("summary", large), 2).seconds
    with tempfile.TemporaryDirectory() as folder:
        costs = {"benchdnn": ours[large]} | {
            to: cost(dnntool("export", large, "--to", to, "-o", Path(folder, to)))
            for to in ("html", "parquet")
        }
    costs |= {to: cost(dnntool("export", large, "--to", to)) for to in ("csv", "perfetto")}
    for to, (seconds, megabytes) in costs.items():
        report(
            f"{to}, 1 GB: export / summary",
            seconds / summary,
            at_most=1.5 if to == "benchdnn" else 8,
            detail=f"{seconds:.2f} s, {megabytes:.0f} MB",
        )


if __name__ == "__main__":
    main()
