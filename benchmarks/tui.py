"""The terminal UI as a user meets it: a real process on a pseudo-terminal of 160x50.

Each time runs from the key to the bytes that reach the terminal. Ratios are to the budgets.
"""

import argparse
import fcntl
import os
import pty
import re
import select
import statistics
import struct
import subprocess
import tempfile
import termios
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from logs import build
from measure import cost, dnntool, report

DOWN, PAGE_DOWN, BACKSPACE, CLEAR_LINE = "\x1b[B", "\x1b[6~", "\x7f", "\x15"
RECORDING = Path(__file__).parent.parent / "sample_logs" / "resnet50_steps.log"
CURSOR = "▌"
MOVE_BUDGET, WORK_BUDGET, FIRST_FRAME_BUDGET, LAG_BUDGET = 0.05, 0.2, 1.0, 2.0
LINES_A_SECOND, FOLLOWED_SECONDS = 100_000, 8
QUIET_SECONDS = 0.4  # the UI says "working…" sooner than that
PATIENCE_SECONDS = 60
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Terminal:
    def __init__(self, *args: object) -> None:
        self._fd, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self.started = time.perf_counter()
        self._process = subprocess.Popen(
            list(map(str, dnntool(*args))),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={**os.environ, "TERM": "xterm-256color"},
        )
        os.close(theirs)

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._fd)

    def read(self, seconds: float) -> str | None:
        if not select.select([self._fd], [], [], seconds)[0]:
            return None
        return _ESCAPE.sub("", os.read(self._fd, 1 << 20).decode(errors="replace"))

    def until(self, text: str) -> float:
        """The time at which `text` is drawn."""
        seen = ""
        while text not in seen:
            if (more := self.read(PATIENCE_SECONDS)) is None:
                raise SystemExit(f"the UI never showed {text!r}")
            seen = seen[-100:] + more
        return time.perf_counter()

    def until_quiet(self) -> float:
        """The time of the last thing drawn before the UI came to rest."""
        last, is_working = time.perf_counter(), False
        while (text := self.read(PATIENCE_SECONDS if is_working else QUIET_SECONDS)) is not None:
            last = time.perf_counter()
            if " events " in text:  # the status line
                is_working = "working…" in text
        return last

    def press(self, keys: str) -> float:
        os.write(self._fd, keys.encode())
        return time.perf_counter()

    def finish(self, keys: str) -> float:
        """Seconds until all that the keys set off is drawn, the detail pane included."""
        pressed = self.press(keys)
        return self.until_quiet() - pressed

    def move(self, key: str) -> float:
        """Seconds until the cursor is drawn anew. Keys come as fast as when one is held down."""
        pressed = self.press(key)
        seconds = self.until(CURSOR) - pressed
        while self.read(max(pressed + 0.035 - time.perf_counter(), 0.002)) is not None:
            pass
        return seconds


def at_p95(what: str, seconds: Iterable[float], budget: float) -> None:
    times = list(seconds)
    p95 = statistics.quantiles(times, n=20, method="inclusive")[-1]
    detail = f"p95 {p95 * 1e3:.0f} ms, median {statistics.median(times) * 1e3:.0f} ms"
    report(f"{what} / {budget * 1e3:.0f} ms", p95 / budget, at_most=1, detail=detail)


def interact(name: str, log: Path) -> None:
    summary = cost(dnntool("summary", log), repeats=2).seconds
    with Terminal(log) as ui:
        first = ui.until("Overview") - ui.started
        loaded = ui.until("Execute") - ui.started
        ratio = first / FIRST_FRAME_BUDGET
        report(f"{name}: first frame / 1 s", ratio, at_most=1, detail=f"{first:.2f} s")
        detail = f"{loaded:.2f} s and {summary:.2f} s"
        report(f"{name}: loaded / summary", loaded / summary, at_most=1.5, detail=detail)
        ui.until_quiet()
        ui.finish("2")
        at_p95(f"{name}: moving", map(ui.move, "j" * 30 + "k" * 30), MOVE_BUDGET)
        ui.until_quiet()
        at_p95(f"{name}: sorting", map(ui.finish, "<<<<<S>>>>>>>"), WORK_BUDGET)
        for key, view in (("2", "Hotspots"), ("1", "Overview"), ("4", "Timeline"), ("9", "Lines")):
            ui.finish(f"{key}/")
            at_p95(f"{name}: filtering {view}", map(ui.finish, "conv j" + BACKSPACE), WORK_BUDGET)
            ui.finish(f"{CLEAR_LINE}\r")
        ui.finish("4")
        at_p95(f"{name}: zooming", map(ui.finish, "+++]]---+-"), WORK_BUDGET)
        ui.finish("9")
        at_p95(f"{name}: scrolling all lines", map(ui.move, [PAGE_DOWN] * 60), MOVE_BUDGET)
        ui.until_quiet()
        ui.press("w")  # finds the warm-up and lays out all lines again
        at_p95(f"{name}: moving during an analysis", map(ui.move, [DOWN] * 30), MOVE_BUDGET)


def recorded_steps(megabytes: int, folder: str) -> Path:
    """Lengthens the sample recording with copies of its last step, which was not sampled."""
    lines = RECORDING.read_text().splitlines(True)
    *_, before, last = (n for n, line in enumerate(lines) if ",step," in line)
    pieces = re.split(r"(?<=,v1,)([0-9]{13}\.[0-9]+)", "".join(lines[before + 1 : last + 1]))
    stamps, period_ms = [float(stamp) for stamp in pieces[1::2]], 80
    path = Path(folder) / "steps.log"
    with path.open("w") as log:
        log.writelines(lines[: last + 1])
        for copy in range(1, megabytes * 10**6 // sum(map(len, pieces))):
            pieces[1::2] = [f"{stamp + copy * period_ms:.6f}" for stamp in stamps]
            log.writelines(pieces)
    return path


def walk_steps(log: Path) -> None:
    """Times the views of a recorded run."""
    with Terminal(log) as ui:
        ui.until("Top operators")
        ui.until_quiet()
        for key, view in (("1", "Overview"), ("3", "Dispatch"), ("7", "Modules")):
            ui.finish(f"{key}/")
            at_p95(f"steps: filtering {view}", map(ui.finish, "conv j" + BACKSPACE), WORK_BUDGET)
            ui.finish(f"{CLEAR_LINE}\r")
        at_p95("steps: folding the tree", map(ui.finish, "a  j  j  "), WORK_BUDGET)
        at_p95("steps: moving in the tree", map(ui.move, "j" * 30 + "k" * 30), MOVE_BUDGET)
        ui.finish("3")
        at_p95("steps: moving among operators", map(ui.move, "j" * 15 + "k" * 15), MOVE_BUDGET)
        ui.finish("4")
        at_p95("steps: zooming", map(ui.finish, "+++]]---+-"), WORK_BUDGET)


def follow(source: Path) -> None:
    with source.open("rb") as file:
        lines = list(islice((line for line in file if b",exec," in line), LINES_A_SECOND // 20))
    piece, pieces = b"".join(lines), FOLLOWED_SECONDS * 20
    with tempfile.NamedTemporaryFile(suffix=".log") as log, Terminal("-f", log.name) as ui:
        ui.until("Waiting")
        started = time.perf_counter()
        for number in range(1, pieces + 1):
            log.write(piece)
            log.flush()
            while (left := started + number / 20 - time.perf_counter()) > 0:
                ui.read(left)
        written = time.perf_counter()
        lag = ui.until(f"{len(lines) * pieces:,} calls") - written
    detail = f"{lag:.2f} s behind after {len(lines) * pieces / (written - started):,.0f} lines/s"
    report("following: lag / 2 s", lag / LAG_BUDGET, at_most=1, detail=detail)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000, help="of the large log")
    parser.add_argument("--only", choices=["large", "distinct", "steps", "follow"])
    args = parser.parse_args()
    if args.only in (None, "large"):
        interact(f"{args.megabytes} MB", build("clean", args.megabytes))
    if args.only in (None, "distinct"):
        interact("100,000 problems", build("distinct", 200))
    if args.only in (None, "steps"):
        with tempfile.TemporaryDirectory() as folder:
            walk_steps(recorded_steps(min(args.megabytes, 100), folder))
    if args.only in (None, "follow"):
        follow(build("clean", 50))


if __name__ == "__main__":
    main()
