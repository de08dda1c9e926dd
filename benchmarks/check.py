"""The memory checks over a ResNet-50 log, against valgrind on a replay of the same problems.

Both are whole processes on libdnnl's AVX2 kernels, since valgrind cannot run AVX-512. valgrind
executes each problem once, and the checks five or six times.
"""

import argparse
import shutil
import sys
from pathlib import Path

from measure import cost, dnntool, report

LOG = Path(__file__).parent.parent / "sample_logs" / "resnet50_f32_nchw_avx2.log"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lib", help="another build of libdnnl")
    options = parser.parse_args()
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
    report("valgrind / memory checks", valgrind / memory, at_least=10, detail=f"{valgrind:.0f} s")


if __name__ == "__main__":
    main()
