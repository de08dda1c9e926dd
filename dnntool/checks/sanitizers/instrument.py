"""The base class of GuardPages and Poison."""

from __future__ import annotations

from typing import Self

from dnntool.checks.results import CheckFailed
from dnntool.execute import journal
from dnntool.model import Finding
from dnntool.runtime import Allocation, Call, Engine, Memory, Observer
from dnntool.runtime.arrays import Array


class Instrument(Observer):
    """Takes over allocation and watches each execute, on every engine and thread inside `with`.

    A finding is added to `findings`, and raised as CheckFailed unless `halt` is false.
    """

    def __init__(self, *, halt: bool = True) -> None:
        self.halt = halt
        self.findings: list[Finding] = []

    def __enter__(self) -> Self:
        self.outer_allocator = Engine.allocator
        Engine.allocator = self.allocate
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        Engine.allocator = self.outer_allocator
        super().__exit__(*exception)

    def allocate(self, request: Allocation) -> Array:
        raise NotImplementedError

    def report(self, *findings: Finding) -> None:
        for finding in findings:
            self.findings.append(finding)
            journal.tell(finding)
        if findings and self.halt:
            raise CheckFailed(findings)


def inputs_of(call: Call) -> dict[str, Memory]:
    return {name: memory for name, memory in call.args.items() if call.impl.arguments[name].is_read}


def outputs_of(call: Call) -> dict[str, Memory]:
    written = (name for name in call.args if call.impl.arguments[name].is_written)
    return {name: call.args[name] for name in written if name != "scratchpad"}


def regions_of(call: Call) -> dict[str, Memory]:
    return {path: call.scratch(path) for path in call.impl.scratchpad.regions}


def overlap(one: Memory, other: Memory) -> bool:
    """Return whether two memories share bytes, as source and destination do in place."""
    if not (one.engine.is_host and other.engine.is_host):
        return one.buffer is other.buffer
    return one.address < other.address + other.nbytes and other.address < one.address + one.nbytes
