"""Every command, the Python API and the UI, on logs of each size and kind.

usage: python benchmarks/everything.py [--sizes small,100,1000] [--kinds clean,distinct]

Each figure is a whole process, as a ratio to `summary` of the same log; `summary.py` holds that
against the peer. The last lines name the worst ratios, and the worst growth from 100 MB to 1 GB.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from logs import SAMPLES, build
from measure import Cost, cost, dnntool

from tui import Terminal

SMALL = {
    "clean": "resnet50_f32_nchw",
    "distinct": "all_kinds",
    "dispatch": "resnet50_all_dispatch",
    "graph": "cnn_graph_fusion",
}
ONE_SMALL_PROBLEM = ("--top", 1, "--kind", "reorder", "--match", r",[1-4]x\d+x\d+x\d+$")
API = "import sys, dnntool; t = dnntool.load(sys.argv[1]); t.summary(), t.top(limit=20), t.doctor()"


def jobs(log: Path, scratch: Path) -> dict[str, Callable[[], Cost]]:
    commands: dict[str, list[object]] = {
        "summary": dnntool("summary", log),
        **{name: dnntool(name, log) for name in ("top", "why", "doctor", "roofline")},
        "diff (two logs)": dnntool("diff", log, log),
        **{
            f"export {to}": dnntool("export", log, "--to", to, "-o", scratch / "out", "--force")
            for to in ("benchdnn", "html", "parquet", "csv", "perfetto")
        },
        "replay --top 1": dnntool("replay", log, *ONE_SMALL_PROBLEM, "--repeats", 3),
        "check --top 1": dnntool("check", log, *ONE_SMALL_PROBLEM),
        "tune --top 1": dnntool("tune", log, *ONE_SMALL_PROBLEM, "--budget", 0.5),
        "run -- cat": dnntool("run", "--", "cat", log),
        "Python: load, summary, top, doctor": [sys.executable, "-c", API, log],
    }
    repeats = 1 if log.stat().st_size > 5e8 else 2
    timed = {
        name: partial(cost, command, repeats, quiet=True) for name, command in commands.items()
    }
    return {**timed, "UI, until loaded": lambda: min(until_loaded(log) for _ in range(2))}


def until_loaded(log: Path) -> Cost:
    with Terminal(log) as ui:
        return Cost(ui.until("Execute") - ui.started, 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", default="small,100,1000")
    parser.add_argument("--kinds", default=",".join(SMALL))
    options = parser.parse_args()
    sizes, kinds = options.sizes.split(","), options.kinds.split(",")
    costs: dict[str, dict[tuple[str, str], Cost]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for size, kind in [(size, kind) for size in sizes for kind in kinds]:
            log = SAMPLES / f"{SMALL[kind]}.log" if size == "small" else build(kind, int(size))
            print(f"{log.name}", file=sys.stderr)
            for name, job in jobs(log, Path(scratch)).items():
                costs.setdefault(name, {})[size, kind] = job()
    show(costs)


def show(costs: dict[str, dict[tuple[str, str], Cost]]) -> None:
    base = costs.pop("summary")

    def row(name: str, cells: list[str]) -> None:
        print(f"| {name} | {' | '.join(cells)} |")

    row("", [f"{size} {kind}" for size, kind in base])
    row("---", ["--:"] * len(base))
    row("summary, seconds", [f"{c.seconds:.2f}" for c in base.values()])
    row("summary, MB", [f"{c.megabytes:.0f}" for c in base.values()])
    ratios, growth = {}, {}
    for name, by_log in costs.items():
        ratios |= {(name, *log): c.seconds / base[log].seconds for log, c in by_log.items()}
        row(name, [f"{ratios[name, *log]:.1f}" for log in base])
    for name, by_log in {"summary": base, **costs}.items():
        for (size, kind), large in by_log.items():
            if size == "1000" and (small := by_log.get(("100", kind))):
                growth[name, kind, "time"] = large.seconds / small.seconds
                growth[name, kind, "memory"] = large.megabytes / (small.megabytes or 1)
    for title, figures in (("ratio", ratios), ("growth for 10 times the input", growth)):
        for key in sorted(figures, key=figures.__getitem__, reverse=True)[:3]:
            print(f"worst {title}: {figures[key]:.1f}x {', '.join(key)}")


if __name__ == "__main__":
    main()
