"""What the lines that `dnntool optimize` saves gain, timed without dnntool. Needs transformers.

usage: python benchmarks/optimize.py [WORKLOAD...] [--budget SECONDS] [--keep FOLDER]

Each workload is optimized at f32 and with a tolerance. Then eager PyTorch, torch.compile and each
saved file get a process of their own, and take turns. Whether a process has page faults is partly
chance, so this is done three times. With --keep, finished workloads are kept and not measured
again, so the benchmark can run in pieces. The means need all four inference models.
"""

import argparse
import inspect
import json
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from measure import dnntool, report
from workloads import NAMES, workload

INFERENCE = [name for name in NAMES if name != "training"]
TOLERANCES = {"f32": [], "tolerance": ["--tolerance", "0.02"]}
WARM_UP, PROCESSES, ROUNDS, STEPS_A_TURN = 4, 3, 4, 3
_SETTLE_SECONDS = 0.04  # OpenMP's threads spin for a while after a turn


def serve(name: str, way: str) -> None:
    """Answers each line with the median milliseconds of a few steps."""
    import torch

    step = workload(name)
    parts = inspect.getclosurevars(inspect.unwrap(step)).nonlocals
    model = parts["model"]
    if way == "compile":
        model.forward = torch.compile(model.forward)
    elif way != "eager":
        example = [parts[key] for key in ("optimizer", "given") if key in parts]
        assert runpy.run_path(way)["optimize"](model, *example) is model
    for _ in range(WARM_UP):
        step()
    print("ready", flush=True)
    for _ in sys.stdin:
        times = []
        for _ in range(STEPS_A_TURN):
            start = time.perf_counter()
            step()
            times.append(1e3 * (time.perf_counter() - start))
        print(statistics.median(times), flush=True)


def optimize(name: str, file: Path, options: list[str]) -> dict | None:
    """Runs the command, unless its answer was kept. Returns the best trial."""
    answer = file.with_suffix(".json")
    if not answer.exists():
        command = dnntool("optimize", "--json", "--force", "-o", file)
        script = [sys.executable, __file__, "--script", name]
        answer.write_bytes(subprocess.check_output([*command, *options, "--", *script]))
    return json.loads(answer.read_text())["best"]


def in_turns(name: str, ways: dict[str, str]) -> dict[str, float]:
    with ExitStack() as stack:
        processes = {}
        for label, way in ways.items():
            text = Path(way).read_text() if way.endswith(".py") else ""
            environment = os.environ | dict(re.findall(r"^# +export (\w+)=(\S+)$", text, re.M))
            command = [sys.executable, __file__, "--serve", name, way]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            assert process.stdout.readline() == "ready\n", f"{label} failed on {name}"
            processes[label] = process
        times = {label: [] for label in ways}
        for _ in range(ROUNDS):
            for label, process in processes.items():
                time.sleep(_SETTLE_SECONDS)
                print(file=process.stdin, flush=True)
                times[label].append(float(process.stdout.readline()))
    return {label: statistics.median(each) for label, each in times.items()}


def measure(name: str, folder: Path, budget: str, with_compile: bool) -> dict:
    ways, best = {"eager": "eager"}, {}
    if name in INFERENCE and with_compile:
        ways["compile"] = "compile"
    for label, options in TOLERANCES.items():
        if name in INFERENCE or not options:
            file = folder / f"{name}_{label}.py"
            best[label] = optimize(name, file, [*options, "--budget", budget])
            ways[label] = str(file) if best[label] else "eager"
    runs = [in_turns(name, ways) for _ in range(PROCESSES)]
    ms = {label: statistics.median(run[label] for run in runs) for label in ways}
    return {"ms": ms, "runs": runs, "best": best}


def show(results: dict[str, dict]) -> None:
    def gain(name: str, way: str, over: str = "eager") -> float:
        return results[name]["ms"][over] / results[name]["ms"][way]

    misses = []
    for name, result in results.items():
        compiled = f", compiled {gain(name, 'compile'):.2f}x" if "compile" in result["ms"] else ""
        print(f"{name}: eager {result['ms']['eager']:.1f} ms{compiled}")
        for label, best in result["best"].items():
            if best:
                misses.append(abs(best["speedup"] / gain(name, label) - 1))
                claim = f"claimed {best['speedup']:.2f}x, error {best['error']:.1e}"
                print(f"  {label}: {gain(name, label):.2f}x, {claim}, {best['name']}")
    if all(name in results for name in INFERENCE):
        means = [("f32", "eager", 2.2), ("f32", "compile", 2), ("tolerance", "eager", 2.7)]
        for way, over, target in means:
            if all(over in results[name]["ms"] for name in INFERENCE):
                mean = statistics.geometric_mean(gain(name, way, over) for name in INFERENCE)
                report(f"{way}, over {over}", mean, at_least=target)
    if "training" in results:
        report("training at f32", gain("training", "f32"), at_least=1.3)
    if misses:
        report("the claim farthest from its measurement", 1 + max(misses), at_most=1.15)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(NAMES))
    parser.add_argument("--budget", default="120")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--no-compile", action="store_true", help="Leave torch.compile out.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(exist_ok=True)
        files = {name: folder / f"{name}.json" for name in NAMES}
        for name in options.names or NAMES:
            if not files[name].exists():
                result = measure(name, folder, options.budget, not options.no_compile)
                files[name].write_text(json.dumps(result))
        show({name: json.loads(file.read_text()) for name, file in files.items() if file.exists()})


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(*sys.argv[2:])
    elif sys.argv[1:2] == ["--script"]:
        step = workload(sys.argv[2])
        for _ in range(WARM_UP):
            step()
    else:
        main()
