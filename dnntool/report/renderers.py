"""The function that turns each type of result into text."""

from collections.abc import Callable
from typing import Any

from rich.console import RenderableType

from dnntool.analysis.diff import Diff
from dnntool.analysis.dispatch import Decision, Dispatch
from dnntool.analysis.doctor import Diagnosis
from dnntool.analysis.roofline import Roofline
from dnntool.analysis.summary import Summary
from dnntool.analysis.summary.breakdown import Breakdown
from dnntool.checks import CheckResult
from dnntool.checks.builds import BuildComparison
from dnntool.checks.conformance import Conformance
from dnntool.checks.fuzz import FuzzResult
from dnntool.lab.optimize.result import Optimization
from dnntool.lab.replay import Replay
from dnntool.lab.replay.compare import Comparison
from dnntool.lab.tune import Tuning
from dnntool.model import Finding, MemoryDesc, Problem
from dnntool.report.text import (
    builds,
    check,
    conformance,
    diff,
    doctor,
    fuzz,
    optimize,
    replay,
    roofline,
    summary,
    top,
    tune,
    values,
    why,
)
from dnntool.trace import Trace

RENDERERS: dict[type, Callable[[Any], RenderableType]] = {
    Breakdown: top.render,
    BuildComparison: builds.render,
    CheckResult: check.render,
    Comparison: replay.render,
    Conformance: conformance.render,
    Decision: why.render_decision,
    Diagnosis: doctor.render,
    Diff: diff.render,
    Dispatch: why.render,
    Finding: values.render_finding,
    FuzzResult: fuzz.render,
    MemoryDesc: values.render_memory_desc,
    Optimization: optimize.render,
    Problem: values.render_problem,
    Replay: replay.render,
    Roofline: roofline.render,
    Summary: summary.render,
    Trace: values.render_trace,
    Tuning: tune.render,
}
