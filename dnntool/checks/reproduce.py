"""The commands that show a finding again: dnntool's own, and benchdnn's."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

from dnntool.checks.findings import CheckFinding, Origin
from dnntool.checks.results import CHECKS
from dnntool.checks.sanitizers.stack import DEFAULT_SIZE, DEFAULT_SOFT_LIMIT
from dnntool.checks.settings import Settings
from dnntool.checks.stress.families import FAMILIES
from dnntool.checks.targets import ProblemTarget, Target
from dnntool.errors import DnntoolError
from dnntool.execute import libc
from dnntool.execute.journal import Journal
from dnntool.execute.kernels import user_code
from dnntool.model import Problem
from dnntool.model.benchdnn import command_line
from dnntool.runtime import Engine, Implementation, engine_names, isa

_STEERING = ("OMP_NUM_THREADS", "ONEDNN_MAX_CPU_ISA")  # these change which code runs


def command_for(
    target: Target,
    impl: str,
    journal: Journal,
    engine: Engine,
    asked: str | type[Implementation] | None,
    settings: Settings,
    timeout: float | None,
) -> str:
    """Return the command, or "" if the engine is not installed or a snapshot cannot be saved."""
    if engine.name not in engine_names():
        return ""
    name = f"{engine.name}:{engine.index}" if engine.index else engine.name
    words = ["dnntool", "check", "--engine", name]
    if library := engine.options.get("lib"):
        words += ["--lib", str(Path(library).resolve())]
    if engine.isa != isa.host_isa():
        words += ["--isa", engine.isa]
    forced, picked = asked if isinstance(asked, type) else None, journal.impls
    if not (isinstance(target, ProblemTarget) and impl):
        impl, picked = forced.name if forced else str(asked or ""), set()
    try:
        for kernel in _kernels(engine, forced, picked):
            spec = user_code.snapshot_of if journal.has_altered_kernel else user_code.spec_of
            words += ["--kernels", spec(kernel)]
        words += ["--impl", impl] if impl else []
        if isinstance(target, ProblemTarget):
            what = ["--problem", str(target)]
        elif isinstance(target, Path):
            what = [str(target.resolve())]
        else:
            what = ["--function", user_code.spec_of(target)]
    except OSError:
        return ""
    words += ["--checks", ",".join(settings.checks)] if settings.checks != CHECKS else []
    words += settings.options
    words += ["--seed", str(settings.seed)] if settings.seed else []
    words += ["--timeout", f"{timeout:g}"] if timeout else []
    assignments = [f"{k}={shlex.quote(str(v))}" for k, v in _environment(engine, settings).items()]
    return " ".join([*assignments, shlex.join([*words, *what])])


def completed(
    origin: Origin, finding: CheckFinding, target: Target, engine: Engine, seed: int
) -> Origin:
    """Add the benchdnn command to an origin, and what a C program needs to know."""
    counted = re.search(r"(\d+) threads?\b", finding.way or "")
    origin = replace(
        origin,
        lib=str(engine.options.get("lib") or ""),
        isa=engine.isa,
        threads=int(counted[1]) if counted else engine.threads,
        seed=seed if isinstance(target, ProblemTarget) else None,
    )
    try:
        words, notes = _benchdnn(origin, finding, target)
    except DnntoolError as error:
        return replace(origin, benchdnn_notes=(str(error),))
    if origin.lib:  # the kernel is libdnnl's, so these decide which code runs
        settings = f"OMP_NUM_THREADS={origin.threads}", f"ONEDNN_MAX_CPU_ISA={origin.isa.upper()}"
        words = [*settings, *words]
    return replace(origin, benchdnn=shlex.join(words), benchdnn_notes=notes)


def _benchdnn(
    origin: Origin, finding: CheckFinding, target: Target
) -> tuple[list[str], tuple[str, ...]]:
    if isinstance(target, Path):
        return ["benchdnn", "--graph", f"--case={target.resolve()}"], ()
    problem = Problem.parse(origin.problem)
    if finding.rule == "scratchpad-overrun":  # so that the buffer is benchdnn's, of the exact size
        problem = problem.but(attrs=problem.attrs.but(scratchpad="user"))
    written = command_line(problem)
    words, notes = ["benchdnn", *written.options], written.notes
    if origin.lib and origin.impl:
        words.append(f"--impl={origin.impl}")
    if finding.rule == "mismatch":  # its usual reference is a kernel that may share the fault
        words.append("--fast-ref=false")
    if "in place" in (finding.way or ""):
        words.append("--inplace=true")
    if finding.family in FAMILIES:
        notes += (f"benchdnn's own inputs may miss what the family {finding.family} shows",)
    return [*words, written.descriptor], notes


def _kernels(
    engine: Engine, forced: type[Implementation] | None, picked: set[str]
) -> list[type[Implementation]]:
    """Return the user's kernels that were picked, or all of them if that is not known."""
    kernels = [k for k in engine.registered if not forced or k.name != forced.name or k is forced]
    kernels += [forced] if forced and forced not in kernels else []
    return [kernel for kernel in kernels if not picked or kernel.name in picked]


def _environment(engine: Engine, settings: Settings) -> dict[str, object]:
    found: dict[str, object] = {name: os.environ[name] for name in _STEERING if name in os.environ}
    if threads := engine.options.get("threads"):
        found["OMP_NUM_THREADS"] = threads
    soft, hard = settings.limits.soft, settings.limits.hard
    if hard != DEFAULT_SIZE:
        found["ONEDNN_SC_STACK_SIZE"] = max(hard, libc.PAGE)
    if soft != min(DEFAULT_SOFT_LIMIT, hard):
        found["ONEDNN_SC_SOFT_STACK_LIMIT"] = soft // libc.PAGE
    return found
