"""What the lines that `dnntool optimize` saves gain, timed without dnntool. Needs transformers.

usage: python benchmarks/optimize.py [WORKLOAD...] [--budget SECONDS] [--keep FOLDER]

Each workload is optimized at f32 and with a tolerance. Then eager PyTorch, torch.compile and each
saved file run alone in a new process, three times in turns, since a process's page faults are
partly chance. With --keep, finished workloads are kept and not measured again, so the benchmark
can run in pieces. The means need all four inference models.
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
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import dnntool, report
from workloads import NAMES, workload

INFERENCE = [name for name in NAMES if name != "training"]
TOLERANCES = {"f32": [], "tolerance": ["--tolerance", "0.02"]}
WARM_UP, ROUNDS, SECONDS = 4, 3, 3.0


def time_steps(name: str, way: str) -> None:
    """Prints the median milliseconds of a step."""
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
    print(1e3 * statistics.median(_times(step)))


def _times(step: Callable[[], object]) -> Iterator[float]:
    end = time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        step()
        yield time.perf_counter() - start


def optimize(name: str, file: Path, options: list[str]) -> dict | None:
    """Runs the command, unless its answer was kept. Returns the best trial."""
    answer = file.with_suffix(".json")
    if not answer.exists():
        command = dnntool("optimize", "--json", "--force", "-o", file)
        script = [sys.executable, __file__, "--script", name]
        answer.write_bytes(subprocess.check_output([*command, *options, "--", *script]))
    return json.loads(answer.read_text())["best"]


def alone(name: str, way: str) -> float:
    """Beside other copies that are alive, a step with page faults takes up to 40% longer."""
    text = Path(way).read_text() if way.endswith(".py") else ""
    environment = os.environ | dict(re.findall(r"^# +export (\w+)=(\S+)$", text, re.M))
    command = [sys.executable, __file__, "--time", name, way]
    return float(subprocess.check_output(command, env=environment))


def measure(name: str, folder: Path, budget: str, with_compile: bool) -> dict:
    ways, best = {"eager": "eager"}, {}
    if name in INFERENCE and with_compile:
        ways["compile"] = "compile"
    for label, options in TOLERANCES.items():
        if name in INFERENCE or not options:
            file = folder / f"{name}_{label}.py"
            best[label] = optimize(name, file, [*options, "--budget", budget])
            ways[label] = str(file) if best[label] else "eager"
    runs = [{label: alone(name, way) for label, way in ways.items()} for _ in range(ROUNDS)]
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
    if sys.argv[1:2] == ["--time"]:
        time_steps(*sys.argv[2:])
    elif sys.argv[1:2] == ["--script"]:
        step = workload(sys.argv[2])
        for _ in range(WARM_UP):
            step()
    else:
        main()
