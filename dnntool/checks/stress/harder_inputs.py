"""Runs a kernel on one family of inputs after another, all at the same addresses."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from dnntool.checks.findings import CheckFinding
from dnntool.checks.job import CheckJob
from dnntool.checks.sanitizers.fills import Snapshot
from dnntool.checks.stress.families import Drawer
from dnntool.checks.stress.judge import Judge
from dnntool.checks.stress.rig import Rig
from dnntool.execute.verify.rounding import Roundings
from dnntool.model import Problem, kinds
from dnntool.runtime.arrays import Array

WITHOUT_VNNI = (
    "as oneDNN documents, int8 products without VNNI saturate in pairs or use halved weights; "
    "even weights from -64 to 62 were checked instead"
)
NARROWED = "narrowed weights"
LEFT_OUT = "too large for every family of inputs; `--families all` runs them"
_NAMES_NO_VNNI = re.compile(r"(sse41|avx2|avx512_core)(?!\w)")


@dataclass
class HarderInputs:
    job: CheckJob
    rig: Rig
    drawer: Drawer
    afresh: Callable[[Mapping[str, Array]], Rig]  # builds the kernel anew, on other buffers
    roundings: dict[str, Roundings] = field(default_factory=dict)

    def run(self, families: Iterable[str], most: int) -> None:
        """Try `most` of the families that apply. The first fault is reported, and raised."""
        job, problem, is_narrowed = self.job, self.drawer.problem, False
        for family in families:
            if not most:
                job.notes.append(LEFT_OUT)
                return
            with job.trying(family=family):
                job.begin("making the inputs", tested=False)
                if (inputs := self.drawer.inputs(family)) is None:
                    continue
                found = self._faults(family, narrowed(problem, inputs) if is_narrowed else inputs)
                if found and not is_narrowed and self._lacks_vnni():
                    found, is_narrowed = self._faults(family, narrowed(problem, inputs)), True
                    if not found:
                        job.notes.append(WITHOUT_VNNI)
                if found:
                    with job.trying(way=NARROWED if is_narrowed else ""):
                        self._explain(found)
            job.families.append(family)
            most -= 1

    def _faults(self, family: str, inputs: Mapping[str, Array]) -> list[CheckFinding]:
        self._judge = judge = Judge(self.job, self.drawer.problem, inputs, family)
        self._outputs: Snapshot = self.rig.load(inputs).run()
        found = judge.faults(self.rig, self._outputs)
        return found or judge.biases(self.rig, self._outputs, self.roundings)

    def _lacks_vnni(self) -> bool:
        problem, engine = self.rig.problem, self.job.engine
        if not kinds.of(problem.kind).multiplies_weights or "weights" not in problem.arguments:
            return False
        source = problem["src" if problem.is_forward else "diff_dst"]
        if not (source.dtype in ("s8", "u8") and problem["weights"].dtype == "s8"):
            return False
        has_vnni = engine.has_isa("avx2_vnni") or engine.has_isa("avx512_core_vnni")
        is_x86 = engine.has_isa("sse41")
        return is_x86 and (not has_vnni or bool(_NAMES_NO_VNNI.search(self.rig.primitive.name)))

    def _explain(self, found: list[CheckFinding]) -> None:
        """Report the cause of wrong outputs, which need not be the family's values."""
        job, judge, probe = self.job, self._judge, self.rig.probe
        if race := probe.instability(self._outputs, self.rig.run):
            job.fail([race])
        if job.wants("poison") and (causes := probe.examine().findings):
            job.fail(causes)
        fresh = self.afresh(judge.inputs)
        is_stale = not judge.faults(fresh, fresh.run()) and judge.faults(self.rig, self._outputs)
        with job.trying(way="new data at the same addresses" if is_stale else ""):
            job.fail(found)


def narrowed(problem: Problem, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """Return the inputs with int8 weights that are safe without VNNI."""
    names = ["weights"]
    if problem.is_forward and problem["src"].dtype == "s8":
        # For a single output channel, gemm swaps its operands, and the source takes their role.
        channels = problem["dst"].dims[1 if kinds.of(problem.kind).has_channels else -1]
        names += ["src"] if channels == 1 else []
    return {**inputs, **{name: (inputs[name] >> 2 << 1).astype(np.int8) for name in names}}
