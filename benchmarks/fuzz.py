"""How fast `fuzz` checks problems, and how many faults of libdnnl it finds from three seeds.

usage: python benchmarks/fuzz.py [--lib PATH] [--budget 60] [--scale 1]
"""

import argparse
import os

from measure import report

import dnntool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", help="another build of libdnnl")
    parser.add_argument("--budget", type=float, default=60, help="seconds for each seed")
    parser.add_argument("--scale", type=float, default=1, help="for larger problems")
    options = parser.parse_args()
    for seed in range(3):
        before = sum(os.times()[:4])
        result = dnntool.fuzz(
            lib=options.lib, budget=options.budget, scale=options.scale, seed=seed
        )
        cpu = sum(os.times()[:4]) - before
        kernels = {(f.problem.split(",")[0], f.impl.split(":")[0]) for f in result.findings}
        detail = (
            f"{len(result.findings)} faults; {result.problems:,} problems on "
            f"{len(result.reached)} implementations, {result.problems / cpu:.0f} a CPU second"
        )
        report(
            f"seed {seed}: kernels with a fault / 5", len(kernels) / 5, at_least=1, detail=detail
        )


if __name__ == "__main__":
    main()
