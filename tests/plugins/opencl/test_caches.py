import re
import subprocess
import sys

import pytest

from dnntool.model import MemoryDesc, build
from dnntool.runtime import InvalidArguments, Recorder, primitive_cache
from dnntool.runtime.trial import Trial


def whole_map(batch, prop="forward_inference"):
    """A convolution that runs as a nested inner product."""
    shapes = MemoryDesc((batch, 3, 6, 6)), MemoryDesc((4, 3, 6, 6))
    return build.convolution(*shapes, bias=MemoryDesc((4,)), prop=prop)


@pytest.fixture
def forget(engine):
    from dnntool_opencl.device import kernel_cache

    def clear():
        primitive_cache.clear()
        kernel_cache.clear()

    clear()
    return clear


def test_all_five_create_states_occur(engine, forget):
    small, large = (build.eltwise(MemoryDesc.plain(dims), "abs") for dims in ((8,), (4, 9)))
    with Recorder() as recorder:
        for problem in small, small, large, whole_map(2), whole_map(3):
            blob = engine.create(problem).cache_blob()
        forget()
        engine.create(whole_map(3), blob=blob)
    assert re.findall(r",create:(\w*cache\w*)", recorder.text()) == [
        "cache_miss",
        "cache_hit",
        "kernel_cache_hit",
        "cache_miss",
        "nested_primitive_cache_hit",
        "persistent_cache_hit",
    ]
    nested = re.findall(r",create_nested:(\w+)", recorder.text())
    assert nested == ["cache_miss", "kernel_cache_hit", "persistent_cache_hit"]


CHILD = """
import sys, pyopencl
from dnntool.model import Problem
from dnntool.runtime import get_engine
from dnntool.runtime.trial import Trial

def from_binaries_only(context, devices, binaries, real=pyopencl.Program):
    return real(context, devices, binaries)

pyopencl.Program = from_binaries_only
engine = get_engine("opencl")
primitive = engine.create(Problem.parse(sys.argv[1]), blob=sys.stdin.buffer.read())
outputs = Trial(engine, primitive).run().outputs()
print(primitive.cache_state, {name: values.tolist() for name, values in outputs.items()})
"""


def test_another_process_runs_every_block_of_a_blob_without_source(engine):
    problem = whole_map(2, "backward_weights")
    trial = Trial(engine, problem).run()
    assert len(trial.primitive.impl.nested["ip"].kernels) == 2
    command = [sys.executable, "-c", CHILD, str(problem)]
    output = subprocess.check_output(command, input=trial.primitive.cache_blob()).decode()
    expected = {name: values.tolist() for name, values in trial.outputs().items()}
    assert output == f"persistent_cache_hit {expected}\n"


def test_bad_blobs_never_reach_the_driver(engine, forget, monkeypatch):
    problem = whole_map(2)
    blob, other = (engine.create(each).cache_blob() for each in (problem, whole_map(3)))
    foreign = {}
    for field in "name", "driver":
        with monkeypatch.context() as patch:
            patch.setattr(engine.cl, field, "something else")
            foreign[field] = engine.create(problem).cache_blob()
    forget()
    with monkeypatch.context() as patch:
        patch.setattr("pyopencl.Program", lambda *args: pytest.fail("the driver saw it"))
        for bad, message in (
            (b"", "empty"),
            ("text", "bytes, not str"),
            (b"\x7fELF" * 50, "not a cache blob"),
            (blob[:-1], "damaged"),
            (blob[:30], "damaged"),
            (blob[:-9] + bytes([blob[-9] ^ 1]) + blob[-8:], "damaged"),
            (other, "another problem"),
            (foreign["name"], "another device"),
            (foreign["driver"], "another driver"),
        ):
            with pytest.raises(InvalidArguments, match=message):
                engine.create(problem, blob=bad)
    restored = engine.create(problem, blob=blob)
    assert restored.cache_state == "persistent_cache_hit"
    again = restored.cache_blob()
    forget()
    assert engine.create(problem, blob=again).cache_state == "persistent_cache_hit"
    assert engine.create(whole_map(3)).cache_state == "nested_primitive_cache_hit"
