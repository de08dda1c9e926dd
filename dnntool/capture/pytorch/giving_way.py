"""Shares PyTorch's profiler and verbose switches with a program that uses them itself."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch

from dnntool.capture.pytorch import calls, mkl, onednn_lines, private
from dnntool.capture.pytorch.sampler import Sampler


@contextmanager
def giving_way(sampler: Sampler, *, owns_onednn: bool) -> Iterator[None]:
    """With `owns_onednn`, oneDNN goes on logging when the program's own verbose block ends."""

    def mkl_block_ended(*_: object) -> None:
        mkl.note_programs_level(0)
        if sampler.current:
            mkl.set_verbose(True)

    with ExitStack() as undo:

        def wrap(owner: Any, name: str, **actions: Callable[..., None]) -> None:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, _surrounded(getattr(owner, name), **actions))

        for module_name, names in private.PROFILER_STARTS.items():
            module = getattr(torch.autograd, module_name)
            for name in names:
                wrap(module, name, before=sampler.before_profiler)
            for name in private.PROFILER_STOPS[module_name]:
                wrap(module, name, before=sampler.after_profiler)
        wrap(threading.Thread, "join", before=sampler.before_join)
        block = torch.backends.mkl.verbose
        wrap(block, "__enter__", after=lambda entered: mkl.note_programs_level(entered.enable))
        wrap(block, "__exit__", after=mkl_block_ended)
        if owns_onednn:
            wrap(
                torch.backends.mkldnn.verbose, "__exit__", after=lambda *_: onednn_lines.set_level()
            )
        yield


def _surrounded(
    function: Callable[..., Any],
    before: Callable[[], None] = lambda: None,
    after: Callable[..., None] = lambda *_: None,
) -> Callable[..., Any]:
    @wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        with calls.harmless():
            before()
        result = function(*args, **kwargs)
        with calls.harmless():
            after(*args)
        return result

    return both
