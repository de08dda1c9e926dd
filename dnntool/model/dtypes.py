"""oneDNN's data types."""

from dnntool.errors import NotationError

ABSENT = "undef"
UNLOGGED = "unknown"  # 0.x prints no type for most tensors

BITS = {
    "f64": 64, "f32": 32, "tf32": 32, "bf16": 16, "f16": 16,
    "f8_e5m2": 8, "f8_e4m3": 8, "e8m0": 8, "f4_e2m1": 4, "f4_e3m0": 4,
    "s64": 64, "s32": 32, "s16": 16, "s8": 8, "u8": 8, "s4": 4, "u4": 4, "boolean": 8,
}  # fmt: skip


def bits(dtype: str) -> int:
    if dtype not in BITS:
        raise NotationError(f"unknown data type {dtype!r}; known: {', '.join(BITS)}")
    return BITS[dtype]


def is_integer(dtype: str) -> bool:
    return dtype in BITS and dtype[0] in "su"
