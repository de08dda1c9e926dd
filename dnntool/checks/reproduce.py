"""The command that shows a finding again."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from dnntool.checks.results import CHECKS
from dnntool.checks.sanitizers.stack import DEFAULT_SIZE, DEFAULT_SOFT_LIMIT
from dnntool.checks.settings import Settings
from dnntool.checks.targets import ProblemTarget, Target
from dnntool.execute import libc
from dnntool.execute.journal import Journal
from dnntool.execute.kernels import user_code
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
