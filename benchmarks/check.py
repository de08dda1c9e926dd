"""How many small problems `check` does a second, and how its memory checks compare with valgrind.

The small problems are the conformance suite's, with every check, family and way of calling.

The memory checks run over a ResNet-50 log, against valgrind on a replay of the same problems.

Both are whole processes on libdnnl's AVX2 kernels, since valgrind cannot run AVX-512. valgrind
executes each problem once, and the checks five or six times.
"""

import argparse
import shutil
import sys
import time
from pathlib import Path

from measure import cost, dnntool, report

from dnntool.checks import check
from dnntool.execute.worker import Worker
from dnntool.model import kinds

LOG = Path(__file__).parent.parent / "sample_logs" / "resnet50_f32_nchw_avx2.log"


def small_problems(engine: str, lib: str | None) -> None:
    problems = list(kinds.examples().values())
    with Worker() as worker:
        check(problems[0], engine, lib=lib, worker=worker)  # starts the worker
        start = time.perf_counter()
        result = check(problems, engine, lib=lib, families="all", worker=worker)
        rate = (len(result.passed) + len(result.failed)) / (time.perf_counter() - start)
    report(f"small problems a second on {engine} / 50", rate / 50, at_least=1, detail=f"{rate:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", help="another build of libdnnl")
    options = parser.parse_args()
    small_problems("onednn", options.lib)
    small_problems("numpy", None)
    if not shutil.which("valgrind"):
        sys.exit("this benchmark needs valgrind")
    engine = [
        "--engine",
        "onednn",
        "--isa",
        "avx2",
        *(["--lib", options.lib] if options.lib else []),
    ]
    replay = dnntool("replay", LOG, *engine, "--warmup", 0, "--repeats", 1, "--in-process")
    memory = cost(dnntool("check", LOG, *engine, "--checks", "guard,stack,poison"), 2).seconds
    print(f"replay {cost(replay).seconds:.1f} s, memory checks {memory:.1f} s, ", end="")
    print(f"with the reference {cost(dnntool('check', LOG, *engine)).seconds:.1f} s", flush=True)
    valgrind = cost(["valgrind", "--log-file=/dev/null", *replay]).seconds
    report("valgrind / memory checks", valgrind / memory, at_least=30, detail=f"{valgrind:.0f} s")


if __name__ == "__main__":
    main()
