import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from dnntool.model import RUNTIME_DIM, MemoryDesc, build
from dnntool.runtime import Engine, Implementation, InvalidArguments, Observer, Recorder, Stream
from tests.runtime.kernels import Failing, Relu, Staged, Wrapper, engine_of, relu, tensors

USER = "attr-scratchpad:user"


class Elsewhere(Engine):
    name, is_host = "elsewhere", False


def read_only():
    array = np.zeros((2, 3), np.float32)
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": np.zeros(1)}, "unexpected argument 'weights'"),
        ({"src": np.zeros((3, 2), np.float32)}, "'src' is 3x2 f32 ab, but must be 2x3"),
        ({"src": np.zeros((2, 3))}, "'src' is 2x3 f64"),
        ({"dst": np.zeros((3, 2), np.float32).T}, "'dst' is 2x3 f32 ba"),
        ({"dst": [1, 2]}, "'dst' is a list"),
        ({"dst": read_only()}, "'dst' is written, but its array is read-only"),
        ({"src": Elsewhere().memory(MemoryDesc.plain((2, 3)))}, "'src' is on <Engine elsewhere"),
        ({"src": Engine().memory(MemoryDesc.plain((2, 3)), nbytes=8)}, "'src' has 8 bytes"),
    ],
)
def test_a_bad_argument_is_named(changes, message):
    with pytest.raises(InvalidArguments, match=message):
        engine_of(Relu).create(relu()).execute(**tensors() | changes)


def test_missing_arguments_and_foreign_streams_are_refused():
    engine = engine_of(Staged)
    with pytest.raises(InvalidArguments, match="missing argument 'scratchpad'"):
        engine.create(relu(attrs=USER)).execute(**tensors())
    with pytest.raises(InvalidArguments, match="stream is on <Engine elsewhere"):
        engine.create(relu()).execute(Elsewhere().stream(), **tensors())


@pytest.mark.parametrize("mode", ["shared", "private", "user"])
def test_nested_regions_are_aligned_and_apart(mode):
    engine, arguments = engine_of(Wrapper, Relu, Staged), tensors()
    engine.share_scratchpad = mode == "shared"
    primitive = engine.create(relu(attrs=USER * (mode == "user")))
    if mode == "user":
        size = primitive.arguments["scratchpad"].desc.nbytes
        arguments["scratchpad"] = np.zeros(size + 1, np.uint8)[1:]
    call = primitive.bind(**arguments)
    call()
    assert primitive.name == "wrap+staged"
    assert arguments["dst"].tolist() == [[0, 0, 0], [0, 1, 2]]
    own, odd, copy = map(call.scratch, ["own", "inner/odd", "inner/copy"])
    assert own.address % 64 == copy.address % 256 == 0
    assert not np.shares_memory(own.raw, odd.raw) and not np.shares_memory(odd.raw, copy.raw)
    assert copy.array.tolist() == [-3, -2, -1, 0, 1, 2]
    if mode == "user":
        assert np.shares_memory(copy.raw, arguments["scratchpad"])


def test_the_library_scratchpad_is_shared_within_a_thread_and_goes_with_its_primitives():
    def in_new_thread(function, *args):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(function, *args).result()

    def share():
        large, small = (engine_of(Staged).create(relu(n)).bind(**tensors(n)) for n in (900, 5))
        small(), large(), small()
        mine = large.scratch("copy").raw
        assert np.shares_memory(mine, small.scratch("copy").raw)
        assert not np.shares_memory(mine, in_new_thread(large.scratch, "copy").raw)
        buffer = weakref.ref(mine.base)
        del large, small, mine
        assert buffer() is None

    in_new_thread(share)


def test_an_allocator_serves_each_region_and_is_released_with_the_primitive():
    served = {}

    def allocator(request):
        buffer = np.zeros(request.nbytes, np.uint8)
        served[request.name, request.nbytes] = weakref.ref(buffer)
        return buffer

    engine = engine_of(Wrapper, Staged)
    engine.allocator = allocator
    primitive = engine.create(relu(attrs=USER))
    with Recorder():
        primitive.execute(**tensors())
    assert list(served) == [("own", 10), ("inner/odd", 3), ("inner/copy", 24)]
    assert all(buffer() is not None for buffer in served.values())
    del primitive
    assert all(buffer() is None for buffer in served.values())


def test_a_pool_stream_runs_on_the_users_threads_with_the_callers_scratchpad():
    threads = set()

    class Rows(Staged):
        def execute(self, call):
            call.parallel(self.row, range(2))
            call.write("dst", call.scratch("copy").array)

        def row(self, call, row):
            threads.add(threading.current_thread().name)
            call.scratch("copy").array[row] = call.read("src")[row] * 2

    engine, arguments = engine_of(Rows), tensors()
    with ThreadPoolExecutor(2, "users") as pool:
        engine.create(relu()).execute(engine.stream(pool), **arguments)
    assert arguments["dst"].tolist() == (arguments["src"] * 2).tolist()
    assert {name.partition("_")[0] for name in threads} == {"users"}


def test_hooks_surround_execution_even_when_it_fails():
    seen = []

    class Watcher(Observer):
        def before_execute(self, call):
            seen.append(sorted(call.args))

        def after_execute(self, call, error):
            seen.append(type(error))

    engine = engine_of(Failing)
    stream = engine.stream()
    stream.before_execute.append(lambda call: seen.append("before"))
    stream.after_execute.append(lambda call: seen.append("after"))
    with Watcher(), pytest.raises(ZeroDivisionError):
        engine.create(relu()).execute(stream, **tensors())
    assert seen == [["dst", "src"], "before", "after", ZeroDivisionError]


def test_only_a_timed_execute_waits_on_the_stream():
    steps = []

    class Queue(Stream):
        is_asynchronous = True

        def wait(self):
            steps.append("wait")

    class Noting(Relu):
        def execute(self, call):
            steps.append("execute")

    engine = engine_of(Noting)
    call = engine.create(relu()).bind(Queue(engine), **tensors())
    call()
    with Recorder():
        call()
    assert steps == ["execute", "wait", "execute", "wait"]


def test_runtime_dimensions_are_stars_on_create_and_real_on_exec():
    class Product(Implementation):
        name, kind, runtime_dims = "product", "matmul", True

        def execute(self, call):
            call.write("dst", call.read("src") @ call.read("weights"))

    def ones(*dims):
        return np.ones(dims, np.float32)

    open_ = MemoryDesc.plain((RUNTIME_DIM, RUNTIME_DIM))
    with Recorder() as recorder:
        primitive = engine_of(Product).create(build.matmul(open_, open_))
        dst = ones(2, 4)
        primitive.execute(src=ones(2, 3), weights=ones(3, 4), dst=dst)
    assert (dst == 3).all()
    assert recorder.trace().signatures["problem"].sort().to_list() == ["*x*:*x*", "2x3:3x4"]
    with pytest.raises(InvalidArguments, match="'weights' has 5 rows"):
        primitive.execute(src=ones(2, 3), weights=ones(5, 4), dst=dst)
    with pytest.raises(InvalidArguments, match="'dst' is 2x5"):
        primitive.execute(src=ones(2, 3), weights=ones(3, 4), dst=ones(2, 5))
