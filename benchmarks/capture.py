"""What recording 200 steps costs, against no recording at all. Needs PyTorch and transformers.

usage: python benchmarks/capture.py [WORKLOAD...] [--rounds N]

One process for each way of recording stays alive. They take turns, a few steps each, so that the
machine's drift hits all alike. A way's time is that of its 200 steps, samples included, plus the
time from its last step until it has its summary. One process can be a few percent faster than its
twin, so each round starts new ones, and a figure is the median of the rounds.
"""

import argparse
import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measure import dnntool, report
from workloads import NAMES, NEW_TOKENS, workload

STEPS, TURNS = 200, 25
_SETTLE_SECONDS = 0.04  # OpenMP's threads spin for a while after a turn


def serve(way: str, name: str, address: str) -> None:
    """Runs a turn for each request, and answers with its seconds."""
    step, calls = workload(name), STEPS // TURNS // (NEW_TOKENS if name == "gpt2" else 1)
    with socket.socket(socket.AF_UNIX) as link, ExitStack() as stack:
        if way == "profile()":
            import dnntool

            trace = stack.enter_context(dnntool.profile())
        link.connect(address)
        while link.recv(1) == b"g":
            start = time.perf_counter()
            for _ in range(calls):
                step()
            link.send(str(time.perf_counter() - start).encode())
        if way == "profile()":
            stack.close()
            trace.summary()
    os._exit(0)  # Python's own teardown is no part of any way


def one_round(name: str, folder: Path) -> dict[str, float]:
    # Left to itself, malloc makes one process a few percent faster than the next.
    steady = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
    launchers = {
        "plain": [],
        "run": dnntool("run", "--no-tui", "-o", folder / "a.log", "--"),
        "run on a terminal": dnntool("run", "--no-tui", "-o", folder / "b.log", "--"),
        "profile()": [],
    }
    links, processes = {}, {}
    screen, terminal = os.openpty()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "socket"))
        server.listen()
        server.settimeout(300)
        for way, launcher in launchers.items():
            serving = [sys.executable, __file__, name, "--serve", way, folder / "socket"]
            processes[way] = subprocess.Popen(
                list(map(str, [*launcher, *serving])),
                env=os.environ | steady,
                stdout=terminal if "terminal" in way else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            links[way] = server.accept()[0]
    seconds, ways, shuffle = dict.fromkeys(links, 0.0), list(links), random.Random(0).shuffle
    for _ in range(TURNS):
        shuffle(ways)
        for way in ways:
            time.sleep(_SETTLE_SECONDS)
            links[way].send(b"g")
            seconds[way] += float(links[way].recv(100))
    for way, link in links.items():
        start = time.perf_counter()
        link.close()
        assert processes[way].wait() == 0
        seconds[f"{way}, steps alone"] = seconds[way]
        seconds[way] += time.perf_counter() - start
    os.close(screen)
    os.close(terminal)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="*", default=NAMES[:3])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve[0], options.workloads[0], options.serve[1])
    for name in options.workloads:
        rounds = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(one_round(name, Path(folder)))
        for way in ("run", "run on a terminal", "profile()"):
            whole, alone = (
                statistics.median(each[way + part] / each["plain" + part] for each in rounds)
                for part in ("", ", steps alone")
            )
            detail = f"{whole - 1:+.1%} of {rounds[0]['plain']:.1f} s; the steps {alone - 1:+.1%}"
            report(f"{name}: {way} / plain", whole, at_most=1.03, detail=detail)


if __name__ == "__main__":
    main()
