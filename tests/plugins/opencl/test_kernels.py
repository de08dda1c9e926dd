import numpy as np
import pytest

from dnntool.checks.conformance import case_names, run_case
from dnntool.model import MemoryDesc, build
from dnntool.runtime import InvalidArguments, OutOfMemory, Recorder, Unimplemented, get_engine
from dnntool.runtime.arrays import convert
from dnntool.runtime.trial import Trial

KINDS = ["matmul", "inner_product", "convolution", "eltwise", "binary", "reorder", "runtime"]
OPTIMISED = ("2d-any", "2d-int8", "large", "groups", "post1", "gelu_erf", "quantize")


@pytest.mark.parametrize("name", case_names(KINDS))
def test_conformance(engine, name, monkeypatch):
    if not name.endswith(OPTIMISED):  # PoCL then compiles in half the time
        monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    outcome = run_case(engine, name)
    expected = "skipped" if name == "runtime/runtime_dims" else "passed"
    assert outcome.status == expected, outcome.detail


@pytest.mark.parametrize("tags", [("ab", "ab"), ("ba", "ba")])
def test_the_largest_tile_with_ragged_edges(engine, tags):
    rows = 128 * engine.threads // 2 + 3
    problem = build.matmul(
        MemoryDesc((rows, 21), "f32", tags[0]), MemoryDesc((21, 131), "f32", tags[1])
    )
    trial = Trial(engine, problem, impl="ocl:tiled").run()
    assert "#define RM 8\n#define RN 8" in trial.primitive.impl.kernels[0].source
    np.testing.assert_array_equal(
        trial.outputs()["dst"], trial.inputs["src"] @ trial.inputs["weights"]
    )


@pytest.mark.parametrize("dtype", ["f8_e5m2", "f8_e4m3", "bf16", "s4"])
def test_conversions_agree_with_ml_dtypes_on_every_f16_value(engine, dtype):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    wide, narrow = MemoryDesc.plain(values.shape, "f16"), MemoryDesc.plain(values.shape, dtype)
    there = Trial(engine, build.reorder(wide, narrow), {"src": values}).run().outputs()["dst"]
    expected = convert(values, dtype).astype(np.float32)
    np.testing.assert_array_equal(there.astype(np.float32), expected)
    back = Trial(engine, build.reorder(narrow, wide.but(dtype="f32")), {"src": there}).run()
    np.testing.assert_array_equal(back.outputs()["dst"], expected)


def test_reorders_carry_data_to_the_device_and_back(engine):
    host, stream = get_engine("numpy"), engine.stream()
    values = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    whole = np.full((2, 3, 8), -1, np.float32)
    src, dst = host.wrap(values), host.wrap(whole[..., :5])
    device = engine.memory(MemoryDesc(values.shape, "bf16", "aBc4b"))
    calls = [
        engine.create(build.reorder(a.desc, b.desc)).bind(stream, src=a, dst=b)
        for a, b in ((src, device), (device, dst))
    ]
    for call in calls:
        call()
    stream.wait()
    assert (whole[..., :5] == values).all() and (whole[..., 5:] == -1).all()
    with Recorder() as recorder:
        for call in calls:
            call()
    assert ",exec,cpu2gpu,reorder," in recorder.text() and ",exec,gpu2cpu," in recorder.text()


def test_execute_returns_before_the_work_is_done(engine):
    import pyopencl as cl

    desc, stream = MemoryDesc.plain((8,)), engine.stream()
    src, dst = engine.memory(desc).write(-2), engine.memory(desc)
    call = engine.create(build.eltwise(desc, "abs")).bind(stream, src=src, dst=dst)
    gate = cl.UserEvent(engine.cl.context)
    cl.enqueue_barrier(stream.queue, [gate])
    try:
        call()
        after = cl.enqueue_marker(stream.queue)
        assert after.command_execution_status != cl.command_execution_status.COMPLETE
    finally:
        gate.set_status(cl.command_execution_status.COMPLETE)
    assert (dst.read() == 2).all()


def test_misuse_is_refused(engine):
    desc, host = MemoryDesc.plain((8,)), get_engine("numpy")
    primitive, memory = engine.create(build.eltwise(desc, "abs")), engine.memory(desc)
    with pytest.raises(InvalidArguments, match="'src' is on <Engine numpy"):
        primitive.execute(src=host.memory(desc), dst=memory)
    with pytest.raises(InvalidArguments, match="stream is on <Engine numpy"):
        primitive.execute(host.stream(), src=memory, dst=memory)
    with pytest.raises(OutOfMemory):
        engine.memory(MemoryDesc.plain((1 << 50,)))
    with pytest.raises(Unimplemented, match="f64"):
        engine.create(build.eltwise(desc.but(dtype="f64"), "abs"))
