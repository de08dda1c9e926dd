"""What the runtime promises of any engine, whatever its kernels."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from dnntool.checks.conformance.problems import problems
from dnntool.checks.conformance.results import expect, expect_outputs
from dnntool.model import RUNTIME_DIM, Attributes, MemoryDesc, Problem, build
from dnntool.runtime import Engine, InvalidArguments, Unimplemented, primitive_cache
from dnntool.runtime.arrays import numpy_type
from dnntool.runtime.inputs import make_inputs
from dnntool.runtime.trial import Trial


def _any_problem(engine: Engine) -> Problem:
    """Return the first example that the engine takes; it need not have any particular kind."""
    for problem in problems().values():
        if next(engine.offers(problem), None):
            return problem
    raise Unimplemented("the engine takes none of the problems")


def _refusal(error: type[Exception], action: Callable[[], object]) -> str | None:
    try:
        action()
    except error as raised:
        return str(raised)
    return None


def identity(engine: Engine) -> None:
    twin = pickle.loads(pickle.dumps(engine.spec)).create()
    expect(twin.identity == engine.identity, "an engine made from `spec` has another identity")
    expect(hash(twin.identity) == hash(engine.identity), "equal identities hash differently")
    expect(engine.kind in ("cpu", "gpu"), f"the kind {engine.kind!r} is neither cpu nor gpu")
    expect(type(engine).count(**engine.options) > engine.index, "`count` leaves this engine out")


def memory(engine: Engine) -> None:
    values = np.arange(3 * 18 * 4).reshape(3, 18, 4) % 7
    for dtype in "f32", "bf16", "f16", "f8_e4m3", "s32", "s8", "u8", "s4", "u4":
        for tag in "abc", "cab", "aBc16b":
            read = engine.memory(MemoryDesc(values.shape, dtype, tag)).write(values).read()
            same = read.dtype == numpy_type(dtype) and np.array_equal(np.float32(read), values)
            expect(same, f"{dtype} {tag} memory does not give back what was written")


def cache(engine: Engine) -> None:
    problem = _any_problem(engine)
    first, second = engine.create(problem), engine.create(problem)
    if primitive_cache.capacity:
        expect(second.cache_state == "cache_hit", f"a second create is a {second.cache_state}")
    del first  # the cached parts must outlive the primitive that made them
    expect_outputs(Trial(engine, second).run(), problem)


def forcing(engine: Engine) -> None:
    problem = _any_problem(engine)
    for offer in engine.offers(problem):
        created = engine.create(problem, impl=offer.name).name
        expect(created == offer.name, f"asking for {offer.name} gave {created}")
    refused = _refusal(Unimplemented, lambda: engine.create(problem, impl="no such kernel"))
    expect(refused, "an implementation that does not exist was created")


def rejections(engine: Engine) -> None:
    problem = _any_problem(engine).but(attrs=Attributes.parse("attr-post-ops:no_such_op"))
    expect(_refusal(Unimplemented, lambda: engine.create(problem)), "an unknown post-op was taken")
    reasons = [getattr(outcome, "reason", "") for outcome in engine.walk(problem)]
    expect(reasons and all(reasons), "a rejection has no reason")


def arguments(engine: Engine) -> None:
    trial = Trial(engine, _any_problem(engine))
    name = next(iter(trial.memory))
    others = {key: value for key, value in trial.memory.items() if key != name}
    wrong = {**others, name: engine.memory(MemoryDesc.plain((1,), "s32"))}
    for fault, given in ("missing", others), ("mismatched", wrong):
        message = _refusal(InvalidArguments, lambda: trial.primitive.execute(**given))  # noqa: B023
        expect(message and name in message, f"a {fault} {name} is not refused by name")


def user_scratchpad(engine: Engine) -> None:
    problem = _any_problem(engine)
    for offer in engine.offers(problem.but(attrs=problem.attrs.but(scratchpad="user"))):
        trial = Trial(engine, offer)
        if "scratchpad" in trial.memory:
            trial.memory["scratchpad"].write(0xFF)  # NaN in every floating-point type
        expect_outputs(trial.run(), problem)


def stream_order(engine: Engine) -> None:
    """Run a chain of calls that each read the last one's output, without waiting in between."""
    desc = MemoryDesc.plain((64, 33))
    step, stream = engine.create(build.eltwise(desc, "linear", 2, 1)), engine.stream()
    ends = [engine.memory(desc).write(0), engine.memory(desc)]
    for turn in range(10):
        step.execute(stream, src=ends[turn % 2], dst=ends[1 - turn % 2])
    stream.wait()
    expect((ends[0].read() == 2**10 - 1).all(), "the stream did not run its work in order")


def threads(engine: Engine) -> None:
    problem = _any_problem(engine)
    primitive = engine.create(problem)

    def run(seed: int) -> None:
        trial = Trial(engine, engine.create(primitive.impl), seed=seed)
        for _ in range(5):
            expect_outputs(trial.run(), problem)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run, range(3)))


def runtime_dims(engine: Engine) -> None:
    def product(rows: int) -> Problem:
        return build.matmul(MemoryDesc.plain((rows, 7)), MemoryDesc.plain((7, 5)))

    primitive = engine.create(product(RUNTIME_DIM))
    for problem in product(3), product(20):
        expect_outputs(Trial(engine, primitive, make_inputs(problem)).run(), problem)


CHECKS: tuple[Callable[[Engine], None], ...] = (
    identity,
    memory,
    cache,
    forcing,
    rejections,
    arguments,
    user_scratchpad,
    stream_order,
    threads,
    runtime_dims,
)
