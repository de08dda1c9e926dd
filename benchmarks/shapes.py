"""Logs of awkward shapes, each against the same command on a clean log of the same size.

usage: python benchmarks/shapes.py [--size MEGABYTES] [SHAPE...]
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

from logs import build
from measure import Cost, cost, dnntool, report
from reshaped import SHAPES, reshape

_COMMANDS = {
    "2000-ranks": ("summary", "doctor"),
    "200-ranks": ("diff",),
    "200-unlike-ranks": ("doctor", "diff"),
    "problems": ("summary", "doctor", "diff"),
    "recorded": ("summary", "doctor", "diff"),
    "recorded-ranks": ("summary", "doctor", "diff"),
    "steps": ("summary", "doctor"),
}


@cache
def measured(command: str, log: Path, repeats: int) -> Cost:
    logs = [log, log] if command == "diff" else [log]
    return cost(dnntool(command, *logs), repeats, quiet=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--size", type=int, default=100, help="in MB (default: 100)")
    parser.add_argument("--repeats", type=int, default=2, help="the fastest run counts")
    options = parser.parse_args()
    if unknown := set(options.shapes) - set(SHAPES):
        parser.error(f"unknown shape {min(unknown)}")
    clean = build("clean", options.size)
    shapes = options.shapes or SHAPES
    # In other processes, as a child reports the peak memory of its parent if that is higher.
    with ProcessPoolExecutor() as pool:
        logs = list(pool.map(partial(reshape, megabytes=options.size), shapes))
    for shape, log in zip(shapes, logs, strict=True):
        for command in _COMMANDS.get(shape, ["summary"]):
            ours, base = (measured(command, each, options.repeats) for each in (log, clean))
            report(
                f"{shape}, {command}: time / clean",
                ours.seconds / base.seconds,
                at_most=3,
                detail=f"{ours.seconds:.2f} s, {ours.megabytes:.0f} MB",
            )


if __name__ == "__main__":
    main()
