"""Turns the fixes that `why` proves for a fallback into variants that `tune` can time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event

import polars as pl

from dnntool.analysis.dispatch import SLOW_FAMILIES, why
from dnntool.analysis.dispatch.fixes import Fix
from dnntool.analysis.problems import LoggedProblem
from dnntool.execute.builds import fits
from dnntool.lab.probe import probed
from dnntool.lab.tune.options import Variant
from dnntool.model import Problem
from dnntool.runtime import Engine
from dnntool.trace import Trace

_PROBE_S = 0.3  # for each problem


def proven_variants(
    trace: Trace, problems: Sequence[LoggedProblem], engine: Engine, cancel: Event
) -> dict[int, tuple[Variant, ...]]:
    """Return the proven fixes of each problem that fell back, by signature."""
    by_sig = {each.sig: each.problem for each in problems if not each.is_mkl}
    if engine.name != "onednn" or not by_sig:
        return {}
    dispatch = why(trace)
    is_wanted = pl.col("id").is_in(list(by_sig)) & pl.col("family").is_in(SLOW_FAMILIES)
    slow = dispatch.table.filter(is_wanted)
    if slow.is_empty():
        return {}
    # On the default build, the probe may try the other installed ones too.
    lib = Path(engine.options["lib"])
    is_default = [fit.build.path for fit in fits(trace)[:1]] == [lib]
    asked = probed(
        trace,
        replace(dispatch, table=slow),
        lib=None if is_default else lib,
        budget=_PROBE_S * slow.height,
        cancel=cancel,
    )
    return {
        sig: tuple(_variant(fix, by_sig[sig], engine) for fix in probe.fixes)
        for sig, probe in asked.probes.items()
        if sig in by_sig
    }


def _variant(fix: Fix, logged: Problem, engine: Engine) -> Variant:
    spec = engine.spec
    if fix.needs:
        options = dict(spec.options) | {"lib": fix.lib}
        spec = replace(spec, options=tuple(sorted(options.items())), isa=fix.isa)
    tradeoff = None
    if fix.needs == "isa":
        tradeoff = "cpu"
    elif fix.effect != "same" or _tensors(fix.problem) != _tensors(logged):
        tradeoff = "problem"
    return Variant(fix.change, tradeoff, spec, fix.problem)


def _tensors(problem: Problem) -> dict[str, object]:
    return {name: (each.desc.dims, each.desc.dtype) for name, each in problem.arguments.items()}
