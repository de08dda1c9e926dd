"""Each mistake that a kernel's author can make raises an error that names it."""

import ml_dtypes
import numpy as np
import pytest

from dnntool.model import MemoryDesc, build
from dnntool.runtime import Implementation, InvalidArguments, Recorder, get_engine

DESC = MemoryDesc.plain((2, 3))
RELU = build.eltwise(DESC, "relu")
VALUES = np.arange(-3, 3, dtype=np.float32).reshape(2, 3)


def run(*classes):
    engine, dst = get_engine("numpy"), np.zeros_like(VALUES)
    for cls in classes:
        engine.register(cls)
    primitive = engine.create(RELU)
    primitive.execute(src=VALUES, dst=dst)
    return primitive, dst


def kernel(**body):
    defaults = {"name": "mine", "kind": "eltwise", "execute": lambda self, call: None}
    return type("Mine", (Implementation,), defaults | body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"kind": "conv"}, "Mine.kind has 'conv'; choose from .* convolution"),
        ({"dtypes": ["float32"]}, "Mine.dtypes has 'float32'"),
        ({"dtypes": [np.float32]}, "Mine.dtypes has <class"),
        ({"dtypes": "bf16"}, "must be a list"),
        ({"props": ["forward"]}, "Mine.props has 'forward'"),
        ({"attributes": ["post-ops"]}, "choose from .*post_ops"),
        ({"setup": lambda self: self.require_layout(scr="ba")}, "an argument 'scr'"),
        ({"execute": lambda self, call: call.read("input")}, "'input', only src, dst"),
        ({"execute": lambda self, call: call.run("inner")}, "nested no primitive 'inner'"),
        ({"execute": lambda self, call: call.write("dst", None)}, "real numbers"),
        ({"execute": lambda self, call: call.write("dst", 1j)}, "real numbers"),
    ],
)
def test_a_slip_is_named(body, message):
    with pytest.raises(InvalidArguments, match=message):
        run(kernel(**body))


def test_an_argument_that_only_this_problem_lacks_is_no_slip():
    mine = kernel(dtypes=["f32"], setup=lambda self: self.require_layout(src="ab", bias="a"))
    assert run(mine)[0].name == "mine"


def test_kernels_can_wrap_the_next_in_the_list():
    def adding(amount):
        def setup(self):
            self.name = f"add+{self.nest('next', self.problem).name}"

        def execute(self, call):
            call.run("next", **call.args)
            call.write("dst", call.read("dst") + amount)

        return kernel(setup=setup, execute=execute)

    with Recorder() as recorder:
        primitive, dst = run(adding(1), adding(10))
    assert primitive.name == "add+add+simple:ufunc"
    assert (dst == np.maximum(VALUES, 0) + 11).all()
    refusals = [line for line in recorder.text().splitlines() if "it would nest itself" in line]
    assert refusals and all("primitive/test_mistakes.py:" in line for line in refusals)


@pytest.mark.parametrize(
    ("array", "desc", "message"),
    [
        (np.zeros((2, 3)), DESC, "holds float64"),
        (np.array([None] * 6), DESC, "holds object"),
        (np.array([None]), None, "no data type"),
        (np.zeros((3, 2), "f").T, DESC, "laid out as 2x3 f32 ba"),
        (np.zeros((1,) * 13, "f"), None, "12 dimensions"),
        (np.zeros(6, "f"), MemoryDesc((2, 3), tag="nchw"), "another number of dimensions"),
        (np.zeros(6, "f"), MemoryDesc.plain((-2, 3)), "definite dimensions"),
    ],
)
def test_an_array_is_not_read_as_something_else(array, desc, message):
    with pytest.raises(InvalidArguments, match=message):
        get_engine("numpy").wrap(array, desc)


def test_what_may_be_wrapped():
    wrap = get_engine("numpy").wrap
    bits = VALUES.astype(ml_dtypes.bfloat16).view(np.uint16)
    assert (wrap(bits, DESC.but(dtype="bf16")).read() == VALUES).all()
    assert (wrap(VALUES.T, MemoryDesc((3, 2), tag="ba")).read() == VALUES.T).all()
    assert (wrap(VALUES.ravel(), MemoryDesc((3, 2), tag="ba")).read() == VALUES.T).all()


def test_an_instruction_set_must_be_spelt_in_full():
    with pytest.raises(InvalidArguments, match=r"'avx512'; known: .*avx512_core"):
        get_engine("numpy", isa="avx512")
    assert get_engine("numpy", isa="AVX10_1_512_AMX").has_isa("avx512_core")


@pytest.mark.parametrize("option", ["lib", "threads", "colour"])
def test_an_option_that_the_engine_lacks_is_refused_unless_it_is_none(option):
    with pytest.raises(InvalidArguments, match=f"has no option '{option}'"):
        get_engine("numpy", **{option: 1})
    assert get_engine("numpy", **{option: None}).options == {}
