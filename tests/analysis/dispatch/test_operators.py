"""Routes of operators, from lines written by hand and from PyTorch itself."""

import json
import random
import re

import pytest
from rich.console import Console

import dnntool
from dnntool.analysis.dispatch.operators import operator_routes
from dnntool.analysis.dispatch.pytorch_rules import OperatorCall, why_not_onednn
from dnntool.report.text.routes import render
from tests.analysis.steps import lines


def load(tmp_path, text):
    (tmp_path / "x.log").write_text(text)
    return dnntool.load(tmp_path / "x.log")


def test_a_route_has_its_library_time_modules_and_reason(tmp_path):
    routes = operator_routes(load(tmp_path, lines.run()))
    linear, gelu = (route for route in routes.routes if route.family)
    assert (linear.route, linear.cause) == ("linear → addmm → MKL", "f32-matmul")
    assert (linear.calls, linear.modules) == (1, ("fc",))
    assert linear.ms == pytest.approx(5, abs=0.01)
    assert linear.gflops == pytest.approx(2 * 8 * 16 * 32 / 5e6, rel=0.01)
    assert (gelu.route, gelu.reason) == ("gelu → oneDNN", None)
    assert json.loads(json.dumps(routes.to_json())) == routes.to_json()
    assert routes.table.height == len(routes.routes)


def test_what_the_rules_do_not_explain_is_not_known(tmp_path):
    routes = operator_routes(
        load(
            tmp_path,
            lines.run()
            .replace("matmul:highest", "matmul:bf16")
            .replace("f32:8x16 f32:16x32", "f32:80x16 f32:16x32"),
        )
    )
    assert routes.routes[0].cause == "unknown"
    console = Console(record=True, width=200)
    console.print(render(routes))
    assert "not known" in console.export_text()


def test_a_log_without_operators_has_no_routes(tmp_path):
    assert operator_routes(load(tmp_path, lines.gelu(0, 1))).routes == ()


def random_call(torch, rng):
    functional, pick = torch.nn.functional, rng.choice
    dtype = pick([torch.float32] * 4 + [torch.bfloat16] * 2 + [torch.float16, torch.float64])

    def ones(*dims):
        return torch.ones(dims, dtype=dtype)

    family = pick(["convolution"] * 4 + ["matmul"] * 3 + ["other"] * 2)
    if family == "convolution":
        rank, groups, window = pick([1, 2, 2, 3]), pick([1, 1, 1, 2]), pick([1, 1, 3, 5])
        side, channels = pick({1: [12, 3000], 2: [12, 40], 3: [10]}[rank]), pick([4, 16])
        image = ones(pick([1, 1, 2, 16]), channels, *[side] * rank)
        options = {"stride": pick([1, 1, 2]), "dilation": pick([1, 1, 2]), "groups": groups}
        if rng.random() < 0.2:
            weights, name = ones(channels, 2, *[window] * rank), f"conv_transpose{rank}d"
            options["output_padding"] = options["dilation"] - 1
        else:
            weights, name = ones(4, channels // groups, *[window] * rank), f"conv{rank}d"
        return lambda: getattr(functional, name)(image, weights, **options)
    m, k, n = (pick([1, 4, 16, 17, 80]) for _ in range(3))
    if family == "matmul":
        return pick(
            [
                lambda: ones(m, k) @ ones(k, n),
                lambda: functional.linear(ones(m, k), ones(n, k), ones(n)),
                lambda: torch.bmm(ones(3, m, k), ones(3, k, n)),
            ]
        )
    lstm, gru = torch.nn.LSTM(k, n).to(dtype), torch.nn.GRU(k, n).to(dtype)
    return pick(
        [
            lambda: functional.gelu(ones(m + 200, k + 200)),
            lambda: functional.max_pool2d(ones(2, k, 8, 8), 2),
            lambda: functional.batch_norm(ones(2, k, 8, 8), ones(k), ones(k)),
            lambda: functional.scaled_dot_product_attention(*[ones(1, 2, m, k)] * 3),
            lambda: lstm(ones(3, m, k)),
            lambda: gru(ones(3, m, k)),
        ]
    )


@pytest.mark.parametrize(("threads", "precision"), [(1, "highest"), (2, "highest"), (1, "medium")])
def test_the_rules_agree_with_pytorch(threads, precision):
    torch = pytest.importorskip("torch")
    rng = random.Random(f"{threads} {precision}")
    calls = [random_call(torch, rng) for _ in range(200)]

    class Grid(torch.nn.Module):
        def forward(self):
            return [call() for call in calls]

    was = torch.get_num_threads(), torch.get_float32_matmul_precision()
    try:
        torch.set_num_threads(threads)
        torch.set_float32_matmul_precision(precision)
        with dnntool.profile() as trace, torch.no_grad():
            Grid()()
    finally:
        torch.set_num_threads(was[0])
        torch.set_float32_matmul_precision(was[1])
    routes = [route for route in operator_routes(trace).routes if route.family]
    assert len(routes) > 120
    settings = f"threads:{threads} matmul:{'bf16' if precision == 'medium' else precision}"
    isa = trace.sources[0].header.isa or supported_isa(torch)
    wrong = []
    for route in routes:
        call = OperatorCall.parse(route.operator, route.tensors, f"{route.options} {settings}", isa)
        reason = why_not_onednn(call)
        is_sent = reason.cause == "unknown"
        if is_sent and threads > 1 and "transposed:1" in route.options:
            assert "unless its output padding" in reason.text
            continue
        # An operator that is kept from oneDNN may still make matrix products that go there.
        is_inner = route.family != "matmul" and re.search("slow_|mm →|attention", route.route)
        if is_sent != (route.library == "onednn" and not is_inner):
            wrong.append((route.route, route.tensors, route.options, reason.cause))
    assert not wrong, "\n".join(map(str, wrong))
    assert {"onednn", "mkl", "framework"} == {route.library for route in routes}


def supported_isa(torch):
    """oneDNN prints its header once in a process, so a later recording may have none."""
    supported = {
        "bfloat16": torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        "float16": torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }
    return " ".join(["AVX2", *(name for name, has in supported.items() if has)])
