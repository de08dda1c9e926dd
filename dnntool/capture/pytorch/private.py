"""Every private name of PyTorch that recording uses. Import it only after PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C._dynamo import eval_frame
from torch._C._profiler import (
    ProfilerActivity,
    ProfilerConfig,
    ProfilerState,
    RecordScope,
    _ExperimentalConfig,
)
from torch._guards import CompileContext
from torch.fx import _symbolic_trace
from torch.utils._pytree import tree_leaves as tree_leaves

# If this attribute of a module is not None, calling the module calls it in place of `plain_call`.
CALL_OVERRIDE = "_compiled_call_impl"
# The functions through which PyTorch's own profilers start and stop, by module.
PROFILER_STARTS = {
    "profiler": ("_prepare_profiler", "_enable_profiler"),
    "profiler_legacy": ("_enable_profiler_legacy",),
}
PROFILER_STOPS = {
    "profiler": ("_disable_profiler",),
    "profiler_legacy": ("_disable_profiler_legacy",),
}

compiler_callback = eval_frame.get_eval_frame_callback  # not None inside compiled code
next_node_number = torch.autograd._get_sequence_nr
is_profiling = torch.autograd._profiler_enabled
set_mkl_verbose = torch._C._verbose.mkl_set_verbose
_keep_lists = torch._C._profiler._set_record_concrete_inputs_enabled_val


def plain_call(module: Any) -> Callable[..., Any]:
    return module._call_impl


def never_compile(function: Callable[..., Any], *, nor_callees: bool = True) -> None:
    """Keeps torch.compile from compiling `function` as a frame of its own.

    With `nor_callees`, `compiler_callback` returns None inside it.
    """
    skip, usual = eval_frame._FrameAction.SKIP, eval_frame._FrameAction.DEFAULT
    strategy = eval_frame._FrameExecStrategy(skip, skip if nor_callees else usual)
    eval_frame.set_code_exec_strategy(function.__code__, strategy)


def is_building() -> bool:
    """Returns whether PyTorch is tracing, exporting or compiling, and so not running a model."""
    is_compiling = torch.compiler.is_compiling() or CompileContext.try_get() is not None
    return is_compiling or torch._C._is_tracing() or _symbolic_trace._is_fx_tracing_flag


def is_any_thread_profiling() -> bool:
    return is_profiling() or torch.autograd.profiler._is_profiler_enabled


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_in_custom_function() -> bool:
    """Returns whether the `forward` of an autograd function is running, as in checkpointing."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def after_backward(callback: Callable[[], None]) -> None:
    """Calls `callback` when the backward pass that is running ends."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def matmul_precision() -> str:
    """Returns `highest`, or the type in which oneDNN may do f32 matmuls."""
    matmul = getattr(torch.backends.mkldnn, "matmul", None)  # from 2.9
    if matmul is None:
        return {"medium": "bf16"}.get(torch.get_float32_matmul_precision(), "highest")
    return matmul.fp32_precision if matmul.fp32_precision in ("bf16", "tf32") else "highest"


def start_profiler(*, with_lists: bool) -> None:
    """Starts recording this thread's operators, without the costly layer of torch.profiler.

    `with_lists` keeps arguments such as strides. Their many small blocks scatter the program's
    heap, which costs ResNet-50 8,000 page faults and then 2% of every step.
    """
    config = ProfilerConfig(
        ProfilerState.KINETO, True, False, False, False, False, _ExperimentalConfig()
    )
    with _quiet_kineto():
        torch.autograd._prepare_profiler(config, {ProfilerActivity.CPU})
    # A region that begins under one profiler and ends under the next writes to freed memory. Those
    # of `record_function`, as around an optimizer's step, can span samples, so they are left out.
    kinds = set(RecordScope.__members__.values()) - {RecordScope.USER_SCOPE}
    torch.autograd._enable_profiler(config, {ProfilerActivity.CPU}, kinds)
    _keep_lists(with_lists)


def stop_profiler() -> list[Any]:
    _keep_lists(True)  # as PyTorch has it
    return torch.autograd._disable_profiler().events()


@contextmanager
def _quiet_kineto() -> Iterator[None]:
    """Kineto prints each start and stop to stderr. It reads this variable at its first start."""
    is_ours = "KINETO_LOG_LEVEL" not in os.environ
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    try:
        yield
    finally:
        if is_ours:
            del os.environ["KINETO_LOG_LEVEL"]
