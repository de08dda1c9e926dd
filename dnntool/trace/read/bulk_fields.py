"""Reading the two ends of many lines at once, eight bytes at a time."""

import re
from typing import NamedTuple

import numpy as np

from dnntool.trace.read.text_views import Array

HEAD_BYTES = 48  # holds the marker, the version and a timestamp
TAIL_BYTES = 16  # holds a time
_FEW = 0.05  # the share of lines whose time may be left in their key
_HEAD = re.compile(rb"((?:onednn|mkldnn|dnnl)_verbose,(?:v1,)?)([0-9]{3,16}[.,][0-9]{6},)?")
_DECIMAL_COMMA = re.compile(rb",[0-9]+,[0-9]+\r?\n")
_STARTS_WORD = np.array(
    [bool(re.match("[a-uw-z]", chr(byte))) for byte in range(256)]
)  # v1 is none
_EPOCH_STAMP = b"0000000000000.000000,"


class Form(NamedTuple):
    """How the usual line of a block starts."""

    opening: bytes
    stamp: bytes  # with its comma, and zeros for digits; a line need not have it
    has_prefix: bool
    has_decimal_comma: bool = False

    @property
    def marker(self) -> str:
        return self.opening.decode().removesuffix("v1,")

    @classmethod
    def of(cls, sample: bytes) -> "Form":
        found = _HEAD.search(sample)
        if not found:
            return cls(b"onednn_verbose,v1,", _EPOCH_STAMP, False)
        stamp = re.sub(rb"\d", b"0", found[2] or _EPOCH_STAMP)
        before = sample[max(found.start() - 1, 0) : found.start()]
        has_comma = len(_DECIMAL_COMMA.findall(sample)) > sample.count(b"\n") // 4
        return cls(found[1], stamp, before not in (b"", b"\n"), has_comma)


def _words(heads: Array, offset: int) -> Array:
    return np.ndarray(len(heads), "<u8", heads, offset, (HEAD_BYTES,))


def opens(heads: Array, form: Form) -> Array:
    """Tells whether each row of `heads` starts with the form's opening."""
    matches = np.ones(len(heads), bool)
    for at in {0, min(7, len(form.opening) - 8), len(form.opening) - 8}:
        matches &= _words(heads, at) == int.from_bytes(form.opening[at : at + 8], "little")
    return matches


def bodies(heads: Array, form: Form) -> tuple[Array, Array, Array]:
    """Returns where each key starts, its timestamp or NaN, and whether the head has the form."""

    def starts_word(at: int) -> Array:
        return np.asarray(_STARTS_WORD.take(heads[:, at]))

    size = len(form.opening)
    if not (heads[:, size] - np.uint8(ord("0")) < 10).any():
        return np.full(len(heads), size), np.full(len(heads), np.nan), starts_word(size)
    start, is_stamped = _timestamps(heads, form)
    is_stamped &= starts_word(size + len(form.stamp))
    start[~is_stamped] = np.nan
    return size + len(form.stamp) * is_stamped, start, is_stamped | starts_word(size)


def _timestamps(heads: Array, form: Form) -> tuple[Array, Array]:
    """Parses the three words that end the timestamp: two of whole milliseconds, and `.123456,`."""
    pattern = (form.opening + form.stamp)[-24:]
    end = len(form.opening + form.stamp)
    # Without the pattern, a digit is its value and any other byte must be 0.
    digits = np.stack([_words(heads, at) for at in range(end - 24, end, 8)])
    digits ^= np.frombuffer(pattern, "<u8")[:, None]
    margins = np.frombuffer(bytes(127 - 9 * (byte == ord("0")) for byte in pattern), "<u8")
    too_large = np.bitwise_or.reduce((digits + margins[:, None]) | digits)
    # Each step combines neighbouring groups of digits into one number.
    for bits, scale, kept in (8, 10, 0x00FF00FF00FF00FF), (16, 100, 0x0000FFFF0000FFFF):
        digits *= np.uint64(scale << bits | 1)
        digits >>= np.uint64(bits)
        digits &= np.uint64(kept)
    digits *= np.uint64(10_000 << 32 | 1)
    high, low, fraction = (digits >> np.uint64(32)).view(np.int64)
    return high * 10**8 + low + fraction / 1e7, too_large & np.uint64(0x8080808080808080) == 0


def time_sizes(tails: Array, wanted: Array, form: Form) -> tuple[Array, Array]:
    """Returns the length of each time (0 leaves it in the key), and whether the cut is certain.

    Where the form has a decimal comma, only the digits after it are cut.
    """

    def bits(found: Array) -> Array:
        """Packs the 16 flags of each line into a number, whose lowest bit is the last byte."""
        return np.packbits(found).view(">u2").astype(np.uint16)

    commas, points = bits(tails == ord(",")), bits(tails == ord("."))
    digits, letters = bits(tails - np.uint8(ord("0")) < 10), bits(tails >= ord("a"))
    field = (commas & -commas) - np.uint16(1)
    first = field ^ (field >> 1)
    points &= field
    # A whole number is a time only after a field with a letter: 0,25 has a decimal comma.
    earlier = commas & (commas - np.uint16(1))
    follows_text = letters & ((earlier & -earlier) - np.uint16(1)) > 0
    is_time = (commas > 0) & ((digits | points) & field == field)
    if form.has_decimal_comma:
        is_time &= points == 0
    else:
        is_time &= np.bitwise_count(points) + (follows_text & (points == 0)) == 1
    is_time &= (digits & first > 0) & (digits & 1 > 0)
    # After a word or a source location nothing is cut. The parser also finds a time that is
    # left in, but then the key is one of its own, which is slow for more than a few lines.
    last = tails[TAIL_BYTES - 1 :: TAIL_BYTES]
    ends_plainly = (digits & 1 > 0) | (last - np.uint8(ord("a")) < 26) | (last == ord(")"))
    is_text = (letters & first > 0) | (commas == 0)
    if np.count_nonzero(wanted & ~is_time & ~is_text) > _FEW * len(wanted):
        ends_plainly &= is_text
    return np.bitwise_count(field) * is_time, is_time | ends_plainly
