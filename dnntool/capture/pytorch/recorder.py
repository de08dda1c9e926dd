"""Records the steps, layers and operators of the PyTorch code in this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch.nn.modules.module import register_module_module_registration_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dnntool.capture import own_lines, scopes
from dnntool.capture.pytorch import calls, compiled, onednn_lines
from dnntool.capture.pytorch.giving_way import giving_way
from dnntool.capture.pytorch.names import Names
from dnntool.capture.pytorch.sampler import Sampler, finish_samples
from dnntool.capture.pytorch.steps import StepFinder


@contextmanager
def recording(
    after_import: compiled.ImportHook,
    model: Any = None,
    *,
    samples_at_once: bool = False,
    may_thin_out: bool = True,
    ends_at_exit: bool = False,
    entry: int | None = None,
) -> Iterator[None]:
    """Records until the block ends. The layers of `model` get the short names.

    With `samples_at_once`, operators are recorded even if no step ever begins. Without
    `may_thin_out`, oneDNN goes on logging however long the run is. With `ends_at_exit`, a line
    says so, for `run` to begin its report. `entry` is that of `own_lines.kept_to_this_output`.
    """
    names, sampler = Names(), Sampler(may_thin_out=may_thin_out)
    finder = StepFinder(names, sampler)
    if model is not None:
        names.add(model)
    finish_samples()
    onednn_lines.restore()
    with ExitStack() as undo:
        undo.enter_context(own_lines.kept_to_this_output(entry))
        if ends_at_exit:
            undo.callback(_announce_exit, sampler)
        undo.callback(onednn_lines.restore)
        undo.enter_context(register_module_module_registration_hook(names.note_parent))
        undo.enter_context(calls.observing(finder.observe))
        undo.enter_context(compiled.observing(finder.observe_compiled, after_import))
        undo.enter_context(giving_way(sampler, owns_onednn=may_thin_out))
        undo.enter_context(scopes.sampled_by(sampler))
        undo.enter_context(register_optimizer_step_pre_hook(finder.before_update))
        undo.enter_context(register_optimizer_step_post_hook(finder.after_update))
        undo.callback(sampler.finish)
        undo.callback(finder.end_parts)
        if samples_at_once:
            sampler.begin_without_step()
        yield


def _announce_exit(sampler: Sampler) -> None:
    if sampler.has_steps:  # unlike a launcher, or a worker that loads data
        own_lines.mark("exiting")
