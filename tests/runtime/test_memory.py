import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dnntool.model import MemoryDesc
from dnntool.runtime import Engine, InvalidArguments, OutOfMemory
from dnntool.runtime.arrays import convert

ENGINE = Engine()


@st.composite
def layouts(draw):
    dims = draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    axes = st.integers(0, len(dims) - 1)
    blocks = draw(st.lists(st.tuples(axes, st.integers(2, 4)), max_size=3))
    order = draw(st.permutations(range(len(dims))))
    blocked = {dim for dim, _ in blocks}
    tag = "".join(chr((65 if dim in blocked else 97) + dim) for dim in order)
    return dims, order, blocks, tag + "".join(f"{size}{chr(97 + dim)}" for dim, size in blocks)


def position(index, dims, order, blocks):
    """Mixed-radix digits, innermost first, as oneDNN's documentation defines a tag."""
    index, dims, offset, step = list(index), list(dims), 0, 1
    for dim, size in reversed(blocks):
        index[dim], digit = divmod(index[dim], size)
        dims[dim] = math.ceil(dims[dim] / size)
        offset, step = offset + digit * step, step * size
    for dim in reversed(order):
        offset, step = offset + index[dim] * step, step * dims[dim]
    return offset


@given(layouts(), st.sampled_from(["f32", "bf16", "f16", "f8_e4m3", "s32", "s8", "u8", "s4", "u4"]))
def test_each_value_lands_where_the_tag_says_and_padding_is_zero(layout, dtype):
    dims, order, blocks, tag = layout
    values = np.arange(math.prod(dims)).reshape(dims) % 7 + 1
    memory = ENGINE.memory(MemoryDesc(dims, dtype, tag))
    memory.raw[:] = 0xFF
    memory.write(values)
    count = math.prod(memory.desc.padded_dims)
    expected = np.zeros(count)
    for index in np.ndindex(*dims):
        expected[position(index, dims, order, blocks)] = values[index]
    flat = memory.view(MemoryDesc.plain((count,), dtype)).read()
    assert flat.astype(float).tolist() == expected.tolist()
    assert memory.read().astype(float).tolist() == values.tolist()


def test_four_bit_values_are_packed_low_nibble_first():
    memory = ENGINE.memory(MemoryDesc.plain((3,), "s4")).write([-1, 2, -100])
    assert memory.raw.tolist() == [0x2F, 0x08]
    assert memory.read().tolist() == [-1, 2, -8]


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("s8", [0.5, 1.5, 2.5, -2.5, 300, -np.inf, np.nan], [0, 2, 2, -2, 127, -128, 0]),
        ("u8", np.array([-5, 300], np.int32), [0, 255]),
        ("u4", np.array([-5, 100], np.int8), [0, 15]),
        ("s32", np.array([3e9, -3e9], np.float32), [2**31 - 1, -(2**31)]),
        ("s32", np.array([2**24 + 1]), [2**24 + 1]),
        ("bf16", np.array([1 + 2**-8, 1 + 3 * 2**-8], np.float32), [1, 1 + 2**-6]),
        ("f16", [1e6], [np.inf]),
    ],
)
def test_conversion_rounds_to_even_and_saturates(dtype, values, expected):
    assert convert(values, dtype).astype(float).tolist() == expected


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:, ::2], np.s_[:, 2:3]])
@pytest.mark.parametrize("transposed", [False, True])
def test_wrapping_copies_nothing_and_leaves_gaps_alone(view, transposed):
    whole = np.zeros((4, 6), np.float32)
    part = (whole.T if transposed else whole)[view]
    values = np.arange(part.size).reshape(part.shape) + 1
    ENGINE.wrap(part).write(values)
    assert part.tolist() == values.tolist()
    assert np.count_nonzero(whole) == part.size


def test_empty_tensors_work():
    assert ENGINE.memory(MemoryDesc((0, 3), "f32", "aB4b")).write(1).read().shape == (0, 3)
    assert ENGINE.wrap(np.zeros((0, 3), np.float32)).write(1).read().shape == (0, 3)


def test_misuse_is_named():
    plain = MemoryDesc.plain((2, 3))
    for message, action in {
        "definite": lambda: ENGINE.memory(MemoryDesc((2, 3))),
        "do not fit": lambda: ENGINE.memory(plain).write(np.zeros(4)),
        "needs 24 bytes": lambda: ENGINE.wrap(np.zeros(2, np.float32), plain),
        "negative": lambda: ENGINE.wrap(np.zeros(4, np.float32)[::-1]),
        "complex": lambda: ENGINE.wrap(np.zeros(4, complex)),
        "gaps": lambda: ENGINE.wrap(np.zeros(12, np.float32)[::2], plain),
        "no numpy view": lambda: ENGINE.memory(plain.with_tag("aB8b")).array,
    }.items():
        with pytest.raises(InvalidArguments, match=message):
            action()
    with pytest.raises(OutOfMemory):
        ENGINE.memory(MemoryDesc.plain((1 << 40, 1 << 20)))
