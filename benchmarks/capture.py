"""What recording adds to ResNet-50, over plain verbose output to a file. Needs PyTorch.

usage: python benchmarks/capture.py

One process for each way of recording stays alive. They take turns, a few forward passes each, so
that the machine's drift hits all alike. One process can be a few percent faster than its twin, so
each round starts new ones, and the `profile` process takes turns with and without the hooks that
`profile(model)` adds. A figure is the median of the ratios of all turns.
"""

import os
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, nullcontext
from pathlib import Path

from measure import dnntool, report

ROUNDS, SECONDS, FORWARDS = 5, 12, 3


def serve(way: str, address: str) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent))
    import torch
    from dnntool.capture.pytorch.modules import module_scopes

    import dnntool
    from tests.capture.resnet import ResNet

    model, image = ResNet().eval(), torch.randn(1, 3, 224, 224)
    with ExitStack() as stack, torch.no_grad(), socket.socket(socket.AF_UNIX) as link:
        if way == "profile()":
            stack.enter_context(dnntool.profile())
        link.connect(address)
        while request := link.recv(1):
            with module_scopes(model) if request == b"m" else nullcontext():
                model(image)  # brings the weights back into the caches
                start = time.perf_counter()
                for _ in range(FORWARDS):
                    model(image)
                seconds = time.perf_counter() - start
            link.send(str(seconds).encode())


def one_round(folder: Path) -> dict[str, list[float]]:
    """The time of each turn, for each way."""
    # Left to itself, malloc makes one process a few percent faster than the next.
    steady = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
    verbose = {"ONEDNN_VERBOSE": "all", "ONEDNN_VERBOSE_TIMESTAMP": "1"}
    ways = {
        "plain": ([], verbose),
        "run": (dnntool("run", "--no-tui", "-o", folder / "a.log", "--"), {}),
        "run --modules": (
            dnntool("run", "--no-tui", "--modules", "-o", folder / "b.log", "--"),
            {},
        ),
        "run on a terminal": (dnntool("run", "--no-tui", "-o", folder / "c.log", "--"), {}),
        "profile()": ([], {}),
    }
    links, processes = {}, []
    screen, terminal = os.openpty()
    with socket.socket(socket.AF_UNIX) as server, (folder / "plain.log").open("w") as output:
        server.bind(str(folder / "socket"))
        server.listen()
        server.settimeout(120)
        for way, (launcher, variables) in ways.items():
            command = [*launcher, sys.executable, __file__, way, folder / "socket"]
            environment = {**os.environ, **steady, **variables}
            pipes = {
                "stdout": terminal if "terminal" in way else output,
                "stderr": subprocess.DEVNULL,
            }
            processes.append(subprocess.Popen(list(map(str, command)), env=environment, **pipes))
            links[way] = server.accept()[0]
    turns = [(way, link, b"g") for way, link in links.items()]
    turns.append(("profile(model)", links["profile()"], b"m"))
    times: dict[str, list[float]] = defaultdict(list)
    shuffle, deadline = random.Random(0).shuffle, time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        shuffle(turns)
        for way, link, request in turns:
            link.send(request)
            times[way].append(float(link.recv(100)))
    for link, process in zip(links.values(), processes, strict=True):
        link.close()
        process.wait()
    os.close(screen)
    os.close(terminal)
    return times


def main() -> None:
    times: dict[str, list[float]] = defaultdict(list)
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as name:
            for way, turns in one_round(Path(name)).items():
                times[way] += turns
    for way, base, limit in [
        ("run", "plain", 1.02),
        ("run on a terminal", "plain", 1.02),
        ("run --modules", "run", 1.03),
        ("profile()", "plain", 1.02),
        ("profile(model)", "profile()", 1.03),
    ]:
        ratio = statistics.median(a / b for a, b in zip(times[way], times[base], strict=True))
        detail = f"{ratio - 1:+.1%}, {statistics.median(times[way]) / FORWARDS * 1e3:.1f} ms a pass"
        report(f"{way} / {base}", ratio, at_most=limit, detail=detail)


if __name__ == "__main__":
    if sys.argv[1:]:
        serve(*sys.argv[1:])
    else:
        main()
