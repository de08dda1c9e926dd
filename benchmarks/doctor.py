"""`doctor` against `summary` of the same log, and `diff` against a summary of each side.

python benchmarks/doctor.py [--size MEGABYTES]

Probing takes the same time for a log of any size, and `probe.py` measures it.
"""

import argparse

from logs import build
from measure import cost, dnntool, report

KINDS = ("clean", "dispatch", "distinct")


def main(megabytes: int) -> None:
    for kind in KINDS:
        log = build(kind, megabytes)
        summary = cost(dnntool("summary", log), repeats=2)
        for what, command, logs in (("doctor", [log, "--no-probe"], 1), ("diff", [log, log], 2)):
            taken = cost(dnntool(what, *command), repeats=2 // logs)
            report(
                f"{what} / {'two summaries' if logs > 1 else 'summary'}, {megabytes} MB {kind}",
                taken.seconds / (logs * summary.seconds),
                at_most=2,
                detail=f"{taken.seconds:.2f} s, {taken.megabytes:.0f} MB",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1000, help="in MB (default: 1000)")
    main(parser.parse_args().size)
