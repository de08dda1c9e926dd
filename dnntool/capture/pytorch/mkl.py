"""Turns MKL's verbose lines on and off, unless the program or its user has turned them on."""

from __future__ import annotations

import os

import torch

from dnntool.capture.pytorch import mkl_clock
from dnntool.capture.pytorch.private import set_mkl_verbose

_programs_level = 0


def note_programs_level(level: int) -> None:
    """Notes what the program has asked for with `torch.backends.mkl.verbose`."""
    global _programs_level
    _programs_level = level


def set_verbose(is_on: bool) -> None:
    if torch.backends.mkl.is_available() and os.environ.get("MKL_VERBOSE", "0") == "0":
        mkl_clock.prepare()
        set_mkl_verbose(_programs_level or int(is_on))
