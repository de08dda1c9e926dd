"""Turns a function with a `bug` switch into a broken kernel and its clean twin."""

from dataclasses import dataclass

import numpy as np

from dnntool.model import MemoryDesc
from dnntool.runtime import BACKWARD, FORWARD, Implementation
from dnntool.runtime.arrays import convert

F = np.float32


@dataclass
class Planted:
    problem: object
    body: object
    rule: str

    def kernel(self, bug):
        body = self.body

        class Kernel(Implementation):
            name, kind = f"test:{body.__name__}", self.problem.kind
            props, attributes = (*FORWARD, *BACKWARD), ("scales", "zero_points", "post_ops")

            def setup(self):
                self.state = {}

            def execute(self, call):
                with np.errstate(all="ignore"):
                    result = body(Arguments(call), bug)
                if result is not None:
                    call.write("dst" if self.problem.is_forward else "diff_src", result)

        return Kernel


class Arguments:
    """Gives each input as an f32 attribute."""

    def __init__(self, call):
        self.call, self.state = call, call.impl.state

    def __getattr__(self, name):
        return self.call.read(name).astype(F)


def planter(planted):
    def plant(problem, rule="mismatch"):
        def add(body):
            planted[body.__name__] = Planted(problem, body, rule)
            return body

        return add

    return plant


def t(*dims, dtype="f32"):
    return MemoryDesc.plain(dims, dtype)


def through(values, dtype):
    return convert(values, dtype).astype(F)


def truncated(values, bits=16):
    return (np.ascontiguousarray(values, F).view(np.uint32) >> bits << bits).view(F)


def windows(values):
    """Return the 2x2 windows of an image along a new last axis."""
    return np.stack([values[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], -1)
