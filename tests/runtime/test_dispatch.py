import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dnntool.model import MemoryDesc, build
from dnntool.runtime import (
    BACKWARD,
    FORWARD,
    Engine,
    Implementation,
    InvalidArguments,
    Recorder,
    Rejection,
    Unimplemented,
    get_engine,
    primitive_cache,
)
from dnntool.runtime.cache import Cache
from tests.runtime.kernels import Picky, Relu, Staged, Wrapper, engine_of, relu


@pytest.fixture(autouse=True)
def empty_cache():
    primitive_cache.clear()


def test_the_list_is_tried_in_order_and_can_be_walked_filtered_and_forced():
    engine = engine_of(Picky, Relu, Staged)
    rejection, *accepted = engine.walk(relu())
    assert isinstance(rejection, Rejection)
    assert (rejection.impl, rejection.reason) == ("picky", "bad dimension: wants 7, and no other")
    assert rejection.location.startswith("runtime/kernels.py:")
    assert [impl.name for impl in accepted] == ["plain", "staged"]
    assert engine.create(relu()).name == "plain"
    assert engine.create(relu(7)).name == "picky"
    assert engine.create(relu(), impl="staged").name == "staged"
    assert engine.dispatch(relu(), skip=lambda i: i.name == "plain" and "no").name == "staged"
    assert Engine().create(relu(), impl=Staged).name == "staged"


def test_failures_give_the_reasons_or_the_alternatives():
    engine = engine_of(Picky, Relu)
    with pytest.raises(Unimplemented, match="picky: bad dimension"):
        engine.create(relu(), impl="picky")
    with pytest.raises(Unimplemented, match="it has picky, plain"):
        engine.create(relu(), impl="typo")
    with pytest.raises(Unimplemented, match="no implementation of softmax"):
        engine.create(build.softmax(MemoryDesc.plain((2, 3))))
    with pytest.raises(Unimplemented, match="unimplemented"):
        engine.create(relu()).cache_blob()
    with pytest.raises(Unimplemented, match="unimplemented"):
        engine.create(relu(), blob=b"anything")


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (relu(attrs="attr-post-ops:eltwise_tanh"), "unsupported attribute: post-ops"),
        (relu(attrs="attr-dropout"), "unsupported attribute: dropout"),
        (relu(prop="backward_data"), "bad propagation kind"),
        (relu(-1, 3), "runtime dimension"),
    ],
)
def test_what_a_kernel_does_not_declare_never_reaches_it(problem, reason):
    with pytest.raises(Unimplemented, match=reason):
        engine_of(Relu).create(problem)


def test_any_is_resolved_and_a_fixed_layout_is_kept():
    class ChannelsLast(Implementation):
        name, kind = "last", "binary"

        def setup(self):
            self.require_layout(src0="nhwc")

    engine, open_ = engine_of(ChannelsLast), MemoryDesc((2, 3, 4, 5))
    problem = engine.dispatch(build.binary("add", open_, open_.with_tag("nchw"))).problem
    assert [problem[name].tag for name in ("src0", "src1", "dst")] == ["acdb", "abcd", "acdb"]
    with pytest.raises(Unimplemented, match="src0 has 1, unlike nhwc"):
        engine.dispatch(build.binary("add", MemoryDesc((2,)), MemoryDesc((2,))))
    with pytest.raises(Unimplemented, match="src0 must be acdb"):
        engine.dispatch(build.binary("add", open_.with_tag("nchw"), open_))


def test_a_backward_pass_gets_its_forward_hint_and_workspace():
    class Pool(Implementation):
        name, kind, props = "pool", "pooling", FORWARD + BACKWARD

        def setup(self):
            self.workspace = self.hint.workspace if self.hint else MemoryDesc.plain((9,), "u8")

    problem = build.pooling(MemoryDesc.plain((1, 2, 4)), "max", 2, prop="backward_data")
    backward = engine_of(Pool).dispatch(problem)
    assert backward.hint.problem.prop == "forward_training"
    assert [impl.arguments["workspace"].role for impl in (backward.hint, backward)] == ["out", "in"]


def test_a_cached_problem_is_not_searched_and_engines_share_by_identity():
    assert engine_of(Picky, Relu).create(relu()).cache_state == "cache_miss"
    engine = engine_of(Picky, Relu)
    with Recorder() as recorder:
        assert engine.create(relu()).cache_state == "cache_hit"
    assert "dispatch" not in recorder.text()
    assert engine.create(engine.dispatch(relu())).cache_state == "cache_hit"
    engine.isa = "sse41"
    assert engine.create(relu()).cache_state == "cache_miss"
    engine.register(Staged)
    assert engine.create(relu()).name == "staged"


def test_resources_belong_to_each_primitive_and_its_nested_ones():
    class Owning(Staged):
        def create_resource(self, engine):
            return [engine]

    engines = engine_of(Wrapper, Owning), engine_of(Wrapper, Owning)
    first, second = (engine.create(relu()) for engine in engines)
    assert first.impl is second.impl
    assert [p.nested["inner"].resource for p in (first, second)] == [[e] for e in engines]


def test_concurrent_creates_build_once():
    builds, arrived = [], threading.Barrier(4)

    class Slow(Relu):
        def setup(self):
            arrived.wait(60)  # so every thread has missed the cache

        def build(self):
            builds.append(self)

    engine = engine_of(Slow)
    with ThreadPoolExecutor(4) as pool:
        states = sorted(pool.map(lambda _: engine.create(relu()).cache_state, range(4)))
    assert len(builds) == 1
    assert states == ["cache_hit"] * 3 + ["cache_miss"]


def test_a_waiter_takes_over_when_a_build_fails():
    cache, started = Cache(), threading.Event()

    def failing():
        started.set()
        raise ZeroDivisionError

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(cache.get, "key", failing)
        started.wait(60)
        assert cache.get("key", lambda: 5) == (5, False)
    assert isinstance(first.exception(), ZeroDivisionError)


@pytest.mark.parametrize(("capacity", "hits"), [("2", "..h.h."), ("0", "......"), ("x", "..h.hh")])
def test_capacity_comes_from_the_environment_and_the_oldest_goes(monkeypatch, capacity, hits):
    monkeypatch.setenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY", capacity)
    cache = Cache()
    assert "".join(".h"[cache.get(key, object)[1]] for key in "abacab") == hits


def test_a_spec_makes_an_equal_engine():
    engine = get_engine("numpy", isa="avx2")
    engine.register(Picky)
    twin = pickle.loads(pickle.dumps(engine.spec)).create()
    assert twin.identity == engine.identity != get_engine("numpy").identity
    assert twin.has_isa("avx") and not twin.has_isa("avx512_core")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nunpy", {}, "choose numpy"),
        ("numpy:1", {}, "has 1"),
        ("numpy", {"isa": "mmx"}, "known: sse41"),
        ("numpy", {"lib": "x"}, "'lib'"),
    ],
)
def test_a_wrong_engine_is_named(name, options, message):
    with pytest.raises(InvalidArguments, match=message):
        get_engine(name, **options)
