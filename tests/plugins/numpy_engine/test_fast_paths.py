"""Every fast path against the references, on random shapes, layouts and types."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dnntool.checks.conformance.results import check_problem, expect_outputs
from dnntool.model import MemoryDesc, Problem, Shape, build, layout
from dnntool.model.shape import Axis
from dnntool.runtime import Unimplemented, get_engine, primitive_cache
from dnntool.runtime.trial import Trial
from dnntool_numpy import convolution

PROPS = ["forward_training", "backward_data", "backward_weights"]


@pytest.fixture
def engine():
    engine = get_engine("numpy", isa="avx512_core")
    with engine.using_threads(1):
        yield engine


@pytest.fixture
def small_tiles(monkeypatch):
    monkeypatch.setattr(convolution, "_TILE_ELEMENTS", 1)
    monkeypatch.setattr(convolution, "_TILE_POINTS", 9)
    primitive_cache.clear()
    yield
    primitive_cache.clear()


def random_layouts(rng, problem):
    descs = {}
    for name, argument in problem.arguments.items():
        if argument.slot is not None:
            desc, rank = argument.desc, len(argument.desc.dims)
            shuffled = "".join(rng.sample(layout.plain(rank), rank))
            tags = ["any", layout.plain(rank), layout.channels_last(rank), shuffled]
            tags.append(shuffled.replace("a", "A") + "4a")
            gaps = [2 * stride for stride in desc.with_tag(shuffled).outer_strides]
            strided = MemoryDesc.strided(desc.dims, desc.dtype, gaps)
            descs[name] = rng.choice([*map(desc.with_tag, tags), strided])
    return problem.with_descs(**descs)


def random_types(rng, prop):
    if prop == "forward_training" and rng.random() < 0.5:
        return rng.choice(
            [
                ("f32", "f32", "f32", "attr-post-ops:sum+eltwise_relu"),
                ("f32", "f32", "f32", "attr-scales:wei:0 attr-post-ops:binary_add:f32:2"),
                ("s8", "s8", "s32", "attr-zero-points:src0:0"),
                ("u8", "s8", "u8", "attr-scales:src0:0+dst:0"),
            ]
        )
    return (*[rng.choice(["f32", "f32", "bf16"])] * 3, "")


def random_convolution(rng):
    kind, prop = rng.choice(["convolution", "deconvolution"]), rng.choice(PROPS)
    axes, pointwise = [], rng.random() < 0.2
    for _ in range(rng.randint(1, 3)):
        output, kernel, stride = rng.randint(1, 5), rng.randint(1, 3), rng.randint(1, 3)
        axis = Axis(0, output, kernel, stride, rng.randint(0, 1), rng.randint(-1, 3))
        axis = Axis(0, output) if pointwise else axis
        axis = axis._replace(input=max(axis.trailing_padding + rng.randint(-2, 1), 1))
        axes.append(axis.transposed() if kind == "deconvolution" else axis)
    groups, ic, oc = rng.choice([1, 1, 3]), rng.choice([1, 1, 2, 5]), rng.choice([1, 1, 3, 4])
    head = f"g{groups}" * (groups > 1) + f"mb{rng.randint(1, 3)}_ic{groups * ic}oc{groups * oc}"
    *types, attrs = random_types(rng, prop)
    names = zip(["src", "wei", "dst", "bia"], [*types, "f32"], strict=True)
    descs = " ".join(f"{name}:{dtype}:a:any:any::f0" for name, dtype in names)
    shape = Shape.of_windows(head, axes).text
    return Problem.from_fields(kind, prop, descs, attrs, f"alg:{kind}_direct", shape)


def random_inner_product(rng):
    prop = rng.choice(PROPS)
    src, weights, dst, attrs = random_types(rng, prop)
    features = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
    batch, outputs = rng.randint(1, 3), rng.choice([1, 5, 64, 70])
    return build.inner_product(
        MemoryDesc((batch, *features), src),
        MemoryDesc((outputs, *features), weights),
        MemoryDesc((batch, outputs), dst),
        MemoryDesc((outputs,)) if prop != "backward_data" else None,
        prop=prop,
        attrs=attrs,
    )


def random_matmul(rng):
    src, weights, dst, attrs = random_types(rng, "forward_training")
    m, k, n, *batch = (rng.randint(1, 4) for _ in range(rng.randint(3, 5)))
    left, right = ([rng.choice([1, size]) for size in batch] for _ in range(2))
    descs = MemoryDesc((*left, m, k), src), MemoryDesc((*right, k, n), weights)
    return build.matmul(*descs, MemoryDesc((), dst), attrs=attrs)


@pytest.mark.parametrize(
    ("make", "count", "names"),
    [
        (random_convolution, 400, {"im2col:gemm", "simple_dw:any"}),
        (random_inner_product, 150, {"gemm:blas", "blocked:any"}),
        (random_matmul, 100, {"gemm:blas"}),
    ],
)
def test_random_problems(engine, small_tiles, make, count, names):
    rng, seen = random.Random(1), set()
    for _ in range(count):
        problem = make(rng)
        problem = random_layouts(rng, problem) if rng.random() < 0.7 else problem
        try:
            seen.update(check_problem(engine, problem))
        except Exception as error:
            pytest.fail(f"{problem}: {error!r}")
    assert seen >= names


def test_tiles_run_on_the_users_pool(engine, small_tiles, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 3)
    problem = build.convolution(MemoryDesc((3, 4, 9, 9)), MemoryDesc((5, 4, 3, 3)), padding=1)
    trial, submitted = Trial(engine, problem), []

    class Pool(ThreadPoolExecutor):
        def submit(self, *args):
            submitted.append(args)
            return super().submit(*args)

    with Pool(3) as pool:
        trial.call = trial.primitive.bind(engine.stream(pool), **trial.memory)
        expect_outputs(trial.run(), problem)
    assert len(submitted) == 3


def test_large_integers_stay_exact(engine):
    src, weights = np.full((1, 4099), 255, np.uint8), np.full((4099, 1), 127, np.int8)
    descs = MemoryDesc.plain(src.shape, "u8"), MemoryDesc.plain(weights.shape, "s8")
    problem = build.matmul(*descs, MemoryDesc.plain((1, 1), "s32"))
    for offer in engine.offers(problem):
        dst = Trial(engine, offer, {"src": src, "weights": weights}).run().outputs()["dst"]
        assert dst.item() == 4099 * 255 * 127


@pytest.mark.parametrize("kind", ["eltwise", "softmax", "binary"])
def test_in_place(engine, kind):
    desc = MemoryDesc.plain((4, 5))
    problem = {
        "eltwise": build.eltwise(desc, "tanh"),
        "softmax": build.softmax(desc),
        "binary": build.binary("mul", desc, desc),
    }[kind]
    for offer in engine.offers(problem):
        trial = Trial(engine, offer)
        trial.memory["dst"] = trial.memory["src0" if kind == "binary" else "src"]
        trial.call = trial.primitive.bind(**trial.memory)
        expect_outputs(trial.run(), problem)


@pytest.mark.parametrize(
    "problem",
    [
        build.convolution(MemoryDesc((0, 3, 5, 5)), MemoryDesc((4, 3, 3, 3))),
        build.convolution(MemoryDesc((0, 3, 5)), MemoryDesc((4, 3, 3)), prop="backward_weights"),
        build.inner_product(MemoryDesc((0, 3)), MemoryDesc((4, 3))),
        build.matmul(MemoryDesc.plain((2, 0)), MemoryDesc.plain((0, 3))),
        build.matmul(MemoryDesc.plain((0, 2)), MemoryDesc.plain((2, 3))),
        build.softmax(MemoryDesc.plain((3, 0))),
        build.pooling(MemoryDesc.plain((0, 2, 4)), "max", 2, prop="backward_data"),
        build.batch_normalization(MemoryDesc.plain((0, 2, 4)), "CH", prop="backward"),
    ],
    ids=str,
)
def test_empty_tensors_give_zeros(engine, problem):
    for offer in engine.offers(problem):
        trial = Trial(engine, offer)
        for name in trial.outputs():
            trial.memory[name].write(5)
        assert not any(output.any() for output in trial.run().outputs().values())


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ("eltwise,forward_training,data:f32::blocked:a::f0,,alg:eltwise_new,3", "bad algorithm"),
        ("eltwise,backward_data,data:f32::blocked:a::f0,,alg:eltwise_round,3", "no backward_data"),
        ("softmax,forward_training,src:f32::blocked:a::f0,,alg:softmax_log axis:1,3", "bad axis"),
        ("shuffle,forward_training,data:f32::blocked:a::f0,,axis:0 group:2,3", "inconsistent"),
        ("matmul,undef,src:f32::blocked:ab::f0,,,2x3:4x5", "inconsistent"),
        ("binary,undef,src:f32::blocked:a::f0,,alg:binary_add,2:3", "inconsistent"),
        ("matmul,undef,src:f32::blocked:ab::f0,attr-post-ops:dw:k3s1p1,,2x3:3x5", "post-ops"),
        ("matmul,undef,src:f32::blocked:ab::f0,attr-scales:src7:0,,2x3:3x5", "scales"),
        ("reorder,undef,src:s8::blocked:a::f8:zpm1 dst:s8::blocked:a::f0,,,3", "compensation"),
    ],
)
def test_refusals(engine, fields, reason):
    with pytest.raises(Unimplemented, match=reason):
        engine.create(Problem.parse(fields))


@pytest.mark.parametrize(
    ("dst", "dims"),
    [
        ("ABcd2b8a4b::f8:zpm1", "19x5x3x3"),
        ("ABcd4b16a4b::f11:s8m1:zpm1:sa0.5", "19x5x3x3"),
        ("aBCde4b4c::f1:s8m3", "3x5x6x3x3"),
    ],
)
def test_compensated_weights_have_the_bytes_that_libdnnl_gives(engine, dst, dims):
    library = os.environ.get("DNNTOOL_TEST_LIBDNNL") or pytest.skip("DNNTOOL_TEST_LIBDNNL is unset")
    descs = f"src:f32::blocked:{layout.plain(dims.count('x') + 1)}::f0 dst:s8::blocked:{dst}"
    problem = Problem.parse(f"reorder,undef,{descs},attr-scales:dst:0,,{dims}")
    engines = engine, get_engine("onednn", lib=library, threads=1)
    ours, theirs = (Trial(each, problem).run().memory["dst"].raw for each in engines)
    assert np.array_equal(ours, theirs)
