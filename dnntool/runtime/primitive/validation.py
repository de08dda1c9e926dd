"""Checks the arguments that a primitive is called with."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from dnntool.model import RUNTIME_DIM, Argument, MemoryDesc, Problem, Shape, kinds
from dnntool.runtime.errors import InvalidArguments
from dnntool.runtime.memory import Device, Memory
from dnntool.runtime.primitive.descriptor import Descriptor


def validate(
    engine: Device, impl: Descriptor, given: Mapping[str, object], *, has_scratchpad: bool
) -> tuple[dict[str, Memory], Problem]:
    """Returns the arguments as Memory, and the problem with its runtime dimensions filled in."""
    expected = impl.arguments
    if extra := [name for name in given if name not in expected and name != "scratchpad"]:
        raise InvalidArguments(f"unexpected argument {extra[0]!r}; it takes {', '.join(expected)}")
    memories = {}
    for name, argument in expected.items():
        if name in given:
            memories[name] = _as_memory(engine, impl, argument, given[name])
        elif name != "scratchpad" or not has_scratchpad:
            raise InvalidArguments(f"missing argument {name!r} ({argument.desc})")
    problem = impl.problem
    if any(argument.desc.has_runtime_dims for argument in expected.values()):
        problem = _with_real_sizes(problem, memories)
    for name, memory in memories.items():
        want = expected[name].desc
        if want.has_runtime_dims:
            want = problem[name]
            needed = engine.size_of(want)
        else:
            needed = impl.size_of(name)
        if name != "scratchpad" and not _fits(memory.desc, want):
            raise InvalidArguments(f"argument {name!r} is {memory.desc}, but must be {want}")
        if memory.nbytes < needed:
            raise InvalidArguments(f"argument {name!r} has {memory.nbytes} bytes, not {needed}")
        if memory.desc.dims != want.dims and name != "scratchpad":
            memories[name] = memory.view(want)
    return memories, problem


def _as_memory(engine: Device, impl: Descriptor, argument: Argument, value: object) -> Memory:
    name = argument.name
    if isinstance(value, np.ndarray):
        try:
            value = engine.wrap(value, name=name)
        except InvalidArguments as error:
            raise InvalidArguments(f"argument {name!r}: {error}") from None
    if not isinstance(value, Memory):
        raise InvalidArguments(
            f"argument {name!r} is a {type(value).__name__}, not Memory or array"
        )
    on_host = value.engine.is_host
    reachable = on_host and (engine.is_host or impl.host_arguments)
    if not (reachable or engine.same_device(value.engine)):
        raise InvalidArguments(f"argument {name!r} is on {value.engine!r}, not on {engine!r}")
    if on_host and argument.is_written and not value.buffer.flags.writeable:
        raise InvalidArguments(f"argument {name!r} is written, but its array is read-only")
    return value


def _fits(have: MemoryDesc, want: MemoryDesc) -> bool:
    if have.same_layout(want):
        return True
    # A flat vector may stand for scales or a bias whose other dimensions are all 1.
    sizes = [size for size in want.dims if size != 1] or [1]
    flat = MemoryDesc.plain(tuple(sizes), want.dtype)
    is_vector = len(sizes) == 1 and want.has_layout and want.nbytes == flat.nbytes
    return is_vector and not want.flags and have.same_layout(flat)


def _with_real_sizes(problem: Problem, memories: dict[str, Memory]) -> Problem:
    real = {}
    for name, argument in problem.arguments.items():
        want, have = argument.desc, memories[name].desc
        if argument.slot is None or not want.has_runtime_dims:
            continue
        if len(have.dims) != len(want.dims) or any(
            size not in (RUNTIME_DIM, given)
            for size, given in zip(want.dims, have.dims, strict=True)
        ):
            raise InvalidArguments(f"argument {name!r} is {have}, but must be {want}")
        free = want.tag == "*" or RUNTIME_DIM in want.strides
        real[name] = have.but(dtype=want.dtype) if free else want.but(dims=have.dims)
    names = [n for n in kinds.of(problem.kind).sized_by if n in problem.arguments]
    tensors = [real.get(name, problem[name]).dims for name in names]
    if problem.kind == "matmul" and tensors[0][-1] != tensors[1][-2]:
        raise InvalidArguments(
            f"argument 'weights' has {tensors[1][-2]} rows, but 'src' {tensors[0][-1]} columns"
        )
    return problem.but(shape=Shape.of_tensors(*tensors)).with_descs(**real)
