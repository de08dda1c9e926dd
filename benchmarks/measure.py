"""Timing whole processes, and printing ratios beside their targets."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory


def dnntool(*args: object) -> list[object]:
    return [sys.executable, "-m", "dnntool", *args]


def peer(converter: Path, *args: object) -> list[object]:
    """`converter` is oneDNN's scripts/verbose_converter folder, or the script in it."""
    script = converter / "verbose_converter.py" if converter.is_dir() else converter
    return [sys.executable, script, *args]


def cost(command: list[object], repeats: int = 1, *, quiet: bool = False) -> Cost:
    """The fastest of `repeats` runs. A command that fails ends the benchmark."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL if quiet else None,
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"{process.args} ended with status {process.returncode}")
        costs.append(Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
    return min(costs)


def report(
    what: str, ratio: float, *, at_least: float = 0, at_most: float = 0, detail: str = ""
) -> None:
    target = f">= {at_least:g}" if at_least else f"<= {at_most:g}"
    is_met = ratio >= at_least if at_least else ratio <= at_most
    verdict = "met" if is_met else "MISSED"
    print(f"{what:<58} {ratio:8.3g}x  target {target:<7} {verdict:<6} {detail}", flush=True)
