"""PyTorch keeps costly operators from oneDNN, where they would be faster."""

import re
from collections.abc import Iterator

from dnntool.analysis.dispatch.operators import Route
from dnntool.analysis.doctor.step_case import StepCase, is_training
from dnntool.analysis.recipes import try_recipe
from dnntool.analysis.steps.overview import StepKind
from dnntool.analysis.units import duration, percent
from dnntool.model import Evidence, Finding

_LEAST_SHARE = 0.1
_LEAST_CALL_MS = 0.02  # a call of oneDNN through PyTorch costs about this much in itself
# GFLOP/s a thread that leave little to gain. On an EPYC with AVX-512, MKL gets 85 and oneDNN 260.
_FAST_WITH_AVX512, _FAST_WITH_AVX2 = 150, 70
_AROUND_CONVOLUTIONS = ("convolution", "normalization", "pooling", "activation")

Found = list[tuple[StepKind, Route]]

# By case: what the time is in, the remedy, and its recipe.
_CASES = {
    "disabled": (
        "convolutions and matrix products that bypass oneDNN because it is switched off",
        "Leave torch.backends.mkldnn.enabled at True.",
        None,
    ),
    "f64": (
        "f64 convolutions and matrix products, which oneDNN does not run",
        "If f32 is accurate enough, call model.float() and pass f32 inputs. "
        "Arrays from NumPy are f64 by default.",
        None,
    ),
    "linear": (
        "f32 matrix products that PyTorch sends to MKL, which is slow on AMD CPUs",
        "Run the linear layers on oneDNN, with their weights packed once. It keeps f32 accuracy.",
        "packed-linear",
    ),
    "training": (
        "f32 matrix products that PyTorch sends to MKL, which is slow on AMD CPUs",
        'torch.set_float32_matmul_precision("medium") sends them to oneDNN on a CPU with '
        "AVX-512. It allows bf16 arithmetic, so check the loss.",
        "matmul-precision",
    ),
    "convolutions": (
        "convolutions, or the layers between them, that PyTorch runs outside oneDNN",
        "Freeze the model and fuse it, so that these run inside oneDNN's convolutions.",
        "graph-fusion",
    ),
}


def rule(steps: StepCase) -> Iterator[Finding]:
    cases: dict[str, Found] = {}
    isas = [source.header.isa for source in steps.trace.sources if source.header.isa]
    lacks_avx512 = any(re.search("AVX2|SSE", isa) for isa in isas)
    for kind, routes in steps.routes.items():
        trains = is_training(kind)
        has_convolutions = any(route.family == "convolution" for route in routes)
        fast = _threads(kind) * (_FAST_WITH_AVX2 if lacks_avx512 else _FAST_WITH_AVX512)
        for route in routes:
            if name := _case(route, trains, has_convolutions, fast):
                cases.setdefault(name, []).append((kind, route))
    vendors = {source.header.vendor for source in steps.trace.sources}
    for name, found in cases.items():
        times = dict.fromkeys(steps.kinds, 0.0)
        for kind, route in found:
            times[kind] += route.ms
        if steps.share(times) < _LEAST_SHARE:
            continue
        if name in ("linear", "training") and "AuthenticAMD" not in vendors:
            steps.case.notes.append(
                f"Not judged: {percent(steps.share(times))} of the step is f32 matrix products in "
                "MKL, which is known to be slow only on AMD CPUs. `dnntool optimize -- CMD` "
                "measures whether oneDNN is faster here."
            )
        elif name == "training" and lacks_avx512:
            steps.case.notes.append(
                f"{percent(steps.share(times))} of the step is f32 matrix products in MKL. "
                "Without AVX-512, PyTorch cannot send those of training to oneDNN."
            )
        else:
            yield _finding(steps, name, found, times)


def _threads(kind: StepKind) -> int:
    settings = kind.parts["settings"].unique(maintain_order=True)
    counts = settings.str.extract(r"threads:([0-9]{1,6})").drop_nulls()
    return max(int(counts[0]), 1) if len(counts) else 1


def _case(route: Route, trains: bool, has_convolutions: bool, fast_gflops: float) -> str | None:
    if route.cause in (None, "unknown") or route.ms < _LEAST_CALL_MS * route.calls:
        return None
    if route.family in ("convolution", "matmul") and route.tensors.startswith("f64"):
        return "f64"
    is_f32_product = route.family == "matmul" and route.tensors.startswith("f32")
    if route.cause == "disabled":
        return "disabled" if route.family != "gelu" and not is_f32_product else None
    if route.cause == "f32-matmul" and (route.gflops or 0) < fast_gflops:
        if trains:
            return "training"
        return None if "bmm" in route.operator else "linear"
    is_fusable = route.family in _AROUND_CONVOLUTIONS and route.cause not in ("type", "cpu")
    return "convolutions" if is_fusable and has_convolutions and not trains else None


def _finding(steps: StepCase, name: str, found: Found, times: dict[StepKind, float]) -> Finding:
    what, remedy, recipe = _CASES[name]
    found = sorted(found, key=lambda each: -each[1].ms * each[0].count)
    # The costliest of each route comes first, so that the evidence shows every cause.
    firsts = list({route.route: (kind, route) for kind, route in reversed(found)}.values())
    cited = sorted(found, key=lambda each: each not in firsts)
    modules = list(dict.fromkeys(module for _, route in found for module in route.modules))
    causes = list(dict.fromkeys(route.cause for _, route in found))
    return steps.finding(
        "framework-fallback",
        f"{percent(steps.share(times))} of the step is {what}",
        f"{remedy}\n{try_recipe(recipe)}" if recipe else remedy,
        times,
        (Evidence(steps.named(kind) + _described(route)) for kind, route in cited),
        {"recipe": recipe, "causes": causes, "modules": modules},
    )


def _described(route: Route) -> str:
    text = f"{route.route} of {route.tensors}: {duration(route.ms)} a step"
    text += f" at {route.gflops:,.3g} GFLOP/s" if route.gflops else f", since {route.reason}"
    return f"{text}; as in {route.modules[0]}" if route.modules else text
