"""How many reference fallbacks get a proven fix, and what probing adds to the time of `why`.

python benchmarks/probe.py              the time
python benchmarks/probe.py LOG [LIB...]  the share of fixes
"""

import math
import sys
import tempfile
from collections import Counter
from pathlib import Path

from measure import cost, dnntool, report

from dnntool import load
from dnntool.analysis.dispatch import Decision
from dnntool.lab.probe import probed

SAMPLE = Path(__file__).parent.parent / "sample_logs" / "cnn_int8_ref_fallback_avx2.log"


def direction(decision: Decision) -> tuple[str, bool]:
    return decision.kind, decision.prop.startswith("backward")


def coverage(log: Path, lib: str | None) -> None:
    trace = load(log)
    decisions = probed(trace, trace.why(probe=False), lib=lib, budget=math.inf).decisions
    references = [each for each in decisions if each.family == "reference"]
    statuses = Counter(each.probe.status if each.probe else "not probed" for each in references)
    reproduced = [d for d in references if d.probe and d.probe.status in ("fixed", "no-fix")]
    # Only changes to the program count, and only those that reach a generated kernel.
    fixed = [d for d in reproduced if any(fix.is_fast and not fix.needs for fix in d.fixes)]
    only_reference = {("group_normalization", True)}
    fixable = [each for each in reproduced if direction(each) not in only_reference]
    kept = sum(any(f.is_fast and f.effect != "maths" for f in each.fixes) for each in fixed)
    detail = f"{len(fixed)} of {len(fixable)}, {kept} with the same maths; {dict(statuses)}"
    share = len(fixed) / max(len(fixable), 1)
    report(f"proven fixes, {Path(lib or 'best fit').name}", share, at_least=0.9, detail=detail)
    for each in fixable:
        if each not in fixed:
            print(f"  no fast kernel: {trace.problem(each.id)}")


def with_fallbacks(count: int, folder: Path) -> Path:
    """Writes the sample's first fallback with `count` batch sizes."""
    lines = SAMPLE.read_text().splitlines()
    header = [line for line in lines if ",info," in line]
    slow = next(line for line in lines if ",exec," in line and ",ref:any," in line)
    log = folder / f"{count}.log"
    calls = (slow.replace("mb2_", f"mb{size + 1}_") for size in range(count))
    log.write_text("\n".join([*header, *calls, ""]))
    return log


def speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for log in SAMPLE, *(with_fallbacks(n, Path(folder)) for n in (40, 400, 4000)):
            for command in "why", "doctor":
                without = cost(dnntool(command, log, "--no-probe"), repeats=2).seconds
                added = cost(dnntool(command, log), repeats=2).seconds - without
                what = f"probing in {command} / 1 s, {log.name}"
                report(what, added, at_most=1.2, detail=f"{without:.2f} s without")


if __name__ == "__main__":
    for lib in (sys.argv[2:] or [None]) if sys.argv[1:] else ():
        coverage(Path(sys.argv[1]), lib)
    if not sys.argv[1:]:
        speed()
