"""Much of a step is in no operator, but in Python, data loading or waiting."""

from collections.abc import Iterator

import polars as pl

from dnntool.analysis.doctor.step_case import StepCase, is_training
from dnntool.analysis.recipes import try_recipe
from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.steps.parts import NO_MODULE, place
from dnntool.analysis.units import duration, percent
from dnntool.model import Evidence, Finding

_LEAST_SHARE = 0.25
_LEAST_MS = 0.2  # in a shorter step, the recording's own work would be judged
_TINY_OPERATOR_MS = 0.01  # where an operator's whole turn is shorter, overhead is much of it
_OVERHEAD_MS = 0.03  # Python takes less than this to get from one operator to the next
_OVERHEAD = (
    "Python's overhead between many small operators",
    "Trace and freeze the model, so that it runs without Python.\n" + try_recipe("graph-fusion"),
    "graph-fusion",
)
_LOADING = (
    "outside the model, where data is loaded",
    "Prepare batches while the model runs: DataLoader(..., num_workers=N), with a core to spare.\n"
    "If it is not data loading, a Python profiler such as py-spy names the lines.",
    None,
)
_OTHER = (
    "Python code, other libraries or waiting",
    "A Python profiler such as py-spy names the lines.",
    None,
)


def rule(steps: StepCase) -> Iterator[Finding]:
    times = {kind: ms for kind in steps.warm_kinds() if (ms := _outside_ms(kind)) >= _LEAST_MS}
    if steps.share(times) < _LEAST_SHARE:
        return
    kind = max(times, key=lambda each: times[each] * each.count)
    places = kind.outside_by_module.with_columns(ms=pl.col("ms") / pl.sum("ms") * times[kind])
    what, remedy, recipe = _cause(kind, times[kind], *places.row(0))
    evidence = (
        Evidence(f"{steps.named(kind)}{duration(ms)} a step {place(module)}")
        for module, ms in places.rows()
    )
    message = f"{percent(steps.share(times))} of the step is in no operator: {what}"
    yield steps.finding("outside-operators", message, remedy, times, evidence, {"recipe": recipe})


def _outside_ms(kind: StepKind) -> float:
    """Returns the time outside operators, less what sampling added, most of which lands there."""
    slowed_ms = max(float(kind.parts["sampled_ms"].sum()) / kind.sampled - kind.median_ms, 0)
    outside = kind.parts.filter(library="outside")
    scaled_ms = float(outside["ms"].sum())
    if kind.median_ms < _TINY_OPERATOR_MS * kind.calls_from_python:  # sampling slows those alike
        return scaled_ms
    return min(scaled_ms, float(outside["sampled_ms"].sum()) / kind.sampled - slowed_ms)


def _cause(kind: StepKind, ms: float, module: str, its_ms: float) -> tuple[str, str, str | None]:
    is_overhead = ms < _OVERHEAD_MS * kind.calls_from_python
    if is_overhead and kind.kind == "model" and not is_training(kind):
        return _OVERHEAD
    if not is_overhead and kind.kind == "training" and module == NO_MODULE and its_ms > ms / 2:
        return _LOADING
    return _OTHER
