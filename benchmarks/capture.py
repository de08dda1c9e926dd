"""What recording 200 steps costs, against no recording at all. Needs PyTorch and transformers.

usage: python benchmarks/capture.py [WORKLOAD...] [--rounds N] [--steps N]

One process for each way of recording stays alive. They take turns, a few steps each, so that the
machine's drift hits all alike. A way's time is that of its 200 steps, samples included, plus how
much longer than without recording the user then waits for the summary. One process can be a
percent faster than its twin, so each round starts new ones, and a figure is the mean of the rounds.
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
from typing import NamedTuple

from measure import dnntool, report
from workloads import NAMES, NEW_TOKENS, STEADY_MALLOC, workload

STEPS_A_TURN = 4
EARLY_TURNS = 4
PLAIN, PROFILE = "plain", "profile()"
_SETTLE_SECONDS = 0.03  # OpenMP's threads spin for a while after a turn


class Seconds(NamedTuple):
    start: float  # until the script begins, and to import dnntool and enter `profile`
    early: float  # of the first turns, which have the first samples and all of oneDNN's lines
    steps: float  # those turns too
    end: float  # until the summary is there; with `run`, the program has to exit first


def calls_and_steps(name: str) -> tuple[int, int]:
    """Returns how often a turn calls the workload, and how many steps that is."""
    return (1, NEW_TOKENS) if name == "gpt2" else (STEPS_A_TURN, STEPS_A_TURN)


def serve(way: str, name: str, address: str, launched: str) -> None:
    """Answers with the seconds of its start, of each turn that is asked for, and of the summary."""
    starting = time.time() - float(launched)
    step, (calls, _) = workload(name), calls_and_steps(name)
    with socket.socket(socket.AF_UNIX) as link, ExitStack() as stack:
        link.connect(address)
        start = time.perf_counter() - starting

        def answer() -> None:
            link.send(str(time.perf_counter() - start).encode())

        if way == PROFILE:
            import dnntool

            trace = stack.enter_context(dnntool.profile())
        answer()
        while link.recv(1) == b"g":
            start = time.perf_counter()
            for _ in range(calls):
                step()
            answer()
        if way == PROFILE:
            start = time.perf_counter()
            stack.close()
            trace.summary()
            answer()


def one_round(name: str, steps: int, folder: Path, chance: random.Random) -> dict[str, Seconds]:
    launchers = {
        PLAIN: [],
        PROFILE: [],
        "run": dnntool("run", "--no-tui", "-o", folder / "a.log", "--"),
        "run on a terminal": dnntool("run", "--no-tui", "-o", folder / "b.log", "--"),
    }

    def shuffled() -> list[str]:
        return chance.sample(list(launchers), len(launchers))

    links, processes, starts, ends = {}, {}, {}, {}
    screen, terminal = os.openpty()
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(folder / "socket"))
        server.listen()
        server.settimeout(300)
        for way in shuffled():
            serving = [__file__, name, "--serve", way, folder / "socket", time.time()]
            processes[way] = subprocess.Popen(
                list(map(str, [*launchers[way], sys.executable, *serving])),
                env=os.environ | STEADY_MALLOC,
                stdout=terminal if "terminal" in way else subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            links[way] = server.accept()[0]
            starts[way] = float(links[way].recv(100))
    turns: dict[str, list[float]] = {way: [] for way in launchers}
    for _ in range(steps // calls_and_steps(name)[1]):
        for way in shuffled():
            time.sleep(_SETTLE_SECONDS)
            links[way].send(b"g")
            turns[way].append(float(links[way].recv(100)))
    for way in shuffled():
        start = time.perf_counter()
        links[way].send(b"e")
        assert processes[way].wait() == 0
        ends[way] = float(links[way].recv(100) or time.perf_counter() - start)
        links[way].close()
    os.close(screen)
    os.close(terminal)
    exiting = {way: 0 if way == PROFILE else ends[PLAIN] for way in launchers}
    return {
        way: Seconds(
            starts[way] - starts[PLAIN],
            sum(each[:EARLY_TURNS]),
            sum(each),
            ends[way] - exiting[way],
        )
        for way, each in turns.items()
    }


def report_way(title: str, rounds: list[tuple[Seconds, Seconds]]) -> None:
    """Reports on pairs of a way and the plain process of its round."""
    ratios = [(way.steps + way.end) / plain.steps for way, plain in rounds]
    error = statistics.stdev(ratios) / len(ratios) ** 0.5 if len(ratios) > 1 else float("nan")
    way, plain = (Seconds(*map(statistics.mean, zip(*side))) for side in zip(*rounds))  # noqa: B905
    detail = (
        f"{statistics.mean(ratios) - 1:+.1%} ± {error:.1%} of {plain.steps:.1f} s; the first "
        f"turns and the end {way.early - plain.early + way.end:+.2f} s; "
        f"start-up, not counted, {way.start:.2f} s"
    )
    report(title, statistics.mean(ratios), at_most=1.03, detail=detail)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("workloads", nargs="*", default=NAMES[:3])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--serve", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options.serve[0], options.workloads[0], *options.serve[1:])
        return
    chance = random.Random(0)
    for name in options.workloads:
        rounds = []
        for _ in range(options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(one_round(name, options.steps, Path(folder), chance))
        for way in list(rounds[0])[1:]:
            report_way(f"{name}: {way} / plain", [(each[way], each[PLAIN]) for each in rounds])


if __name__ == "__main__":
    main()
