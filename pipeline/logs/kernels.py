"""The tuned parser of fields: text to 64-bit keys.

It takes only what it is sure of. For anything else it answers DOUBT, and `plain` decides; tests hold the two
equal. Text must be followed by PADDING readable bytes, because fields are loaded eight bytes at a time.

A string, or a number too long to convert exactly here, is copied to a heap, and its key refers to the copy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.logs import plain
from hotset.pipeline.logs.intrinsics import load_word
from hotset.pipeline.values import MISSING_KEY, SIGN_BIT
from hotset.schemas.logs import LogColumn

Bytes = NDArray[np.uint8]
Keys = NDArray[np.uint64]
Places = NDArray[np.int64]
Word = Any  # a uint64; Numba turns one into a float if it meets a signed integer, hence the casts to U
U = np.uint64

PADDING = 64
MISSING = U(MISSING_KEY)
DOUBT = U(MISSING_KEY + 1)
LENGTH_BITS = 21
"""A heap reference is offset << LENGTH_BITS | length."""
LONG_NUMBER = U(0x7FF8 << 48)
LONG_LENGTH_BITS = 6
"""For a number it is LONG_NUMBER | offset << LONG_LENGTH_BITS | length, which is a NaN."""

# A field's kind is one of these, or for hex its number of digits.
LABEL, WHOLE, FLOAT, INTEGER, STRING, IGNORED, EMPTY = range(17, 24)

_RETURN, _PLUS, _MINUS, _POINT, _ZERO, _LOWER_E = b"\r+-.0e"
_EACH = 0x0101_0101_0101_0101
_HIGH = U(0x80 * _EACH)
_ZEROS = U(_ZERO * _EACH)
_MISSING_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in plain.MISSING_WORDS)
_POWERS_OF_TEN = 10.0 ** np.arange(16)
_MAX_LINE_BYTES = plain.MAX_LINE_BYTES
_SIGN_BIT = U(SIGN_BIT)


def kind_of(column: LogColumn) -> int:
    if plain.stays_text(column):
        return STRING
    if column.role == "dense" and column.type == "integer":
        return WHOLE
    kinds = {"label": LABEL, "ignore": IGNORED, "hex": column.digits, "integer": INTEGER, "float": FLOAT}
    return kinds[column.type or column.role]


@inlined
def _eight_digits(word: Word, size: int) -> Word:
    """A word's first `size` bytes, with "0"s in front. The shifts come in halves, as one of 64 is undefined."""
    unused = U(32 - 4 * size) & U(63)
    used = U(4 * size) & U(63)
    return word << unused << unused | _ZEROS >> used >> used


@inlined
def _bytes_between(word: Word, low: int, high: int) -> Word:
    """The high bit of each byte that is in the range."""
    return (word + U(0x80 - low) * U(_EACH)) & ~(word + U(0x7F - high) * U(_EACH)) & ~word & _HIGH


@inlined
def _combine(digits: Word, base: int) -> Word:
    """Eight digit values, one to a byte, as a number: in pairs, then fours, then all."""
    pairs = (digits * U(base) + (digits >> U(8))) & U(0x00FF_00FF_00FF_00FF)
    fours = (pairs * U(base * base) + (pairs >> U(16))) & U(0x0000_FFFF_0000_FFFF)
    return (fours * U(base * base * base * base) + (fours >> U(32))) & U(0xFFFF_FFFF)


@inlined
def _float_key(value: float) -> Word:
    return np.float64(value + 0.0).view(np.uint64)


@inlined
def _short_hex(word: Word, size: int, digits: int) -> Word:
    word = _eight_digits(word, size)
    letters = _bytes_between(word | U(0x20 * _EACH), 0x61, 0x66)
    value = _combine((word & U(0x0F * _EACH)) + (letters >> U(7)) * U(9), 16)
    sure = (_bytes_between(word, 0x30, 0x39) | letters == _HIGH) & (size <= min(digits, 8))
    return (value if size else MISSING) if sure else DOUBT


@inlined
def _short_integer(word: Word, size: int, kind: int) -> Word:
    negative = (size > 1) & (word & U(0xFF) == _MINUS)
    word = _eight_digits(word + U(negative * (_ZERO - _MINUS)), size)
    magnitude = np.int32(_combine(word & U(0x0F * _EACH), 10))
    value = np.int32(-magnitude if negative else magnitude)
    key = U(np.int64(value)) ^ _SIGN_BIT if kind == INTEGER else _float_key(float(value))
    sure = (_bytes_between(word, 0x30, 0x39) == _HIGH) & (size <= 8)
    return (key if size else MISSING) if sure & ((kind != LABEL) | (size == 1) & (value <= 1)) else DOUBT


@inlined
def _digits(text: Bytes, at: int, stop: int, value: int) -> tuple[int, int]:
    while at < stop and _ZERO <= text[at] <= _ZERO + 9:
        value = value * 10 + (np.int64(text[at]) - _ZERO)  # type: ignore[assignment]
        at += 1
    return at, value


@inlined
def _number(text: Bytes, start: int, stop: int, kind: int) -> Word:
    sign = -1 if text[start] == _MINUS else 1
    first = start + (sign < 0)
    point, whole = _digits(text, first, stop, 0)
    end = point
    mantissa = whole
    decimals = 0
    if point < stop and text[point] == _POINT:
        end, mantissa = _digits(text, point + 1, stop, whole)
        decimals = end - point - 1
    if not 0 < point - first <= 18:
        return DOUBT
    if end == stop and kind == INTEGER and decimals <= 1 and (not decimals or text[end - 1] == _ZERO):
        return U(sign * whole) ^ _SIGN_BIT if point == stop or point - first <= 15 else DOUBT
    if end == stop and kind != INTEGER and point - first + decimals <= 15:
        value = sign * mantissa / _POWERS_OF_TEN[decimals]  # two exact floats, so correctly rounded
        fits = kind == FLOAT or (value == sign * whole and (kind == WHOLE or 0 <= value <= 1))
        return _float_key(value) if fits else DOUBT
    if end + 2 < stop <= end + 4 and text[end] | 0x20 == _LOWER_E and text[end + 1] in (_PLUS, _MINUS):
        after, exponent = _digits(text, end + 2, stop, 0)
        end = after if text[end + 1] == _MINUS or exponent <= 19 else end
    return LONG_NUMBER if kind == FLOAT and end == stop and stop - start < 1 << LONG_LENGTH_BITS else DOUBT


@inlined
def _any_field(text: Bytes, start: int, stop: int, kind: int, heap: Bytes, used: int) -> tuple[Word, int]:
    size = stop - start
    if kind == IGNORED or not size:
        return DOUBT if kind == LABEL else MISSING, used
    if kind == EMPTY or size > _MAX_LINE_BYTES:
        return DOUBT, used
    if kind == STRING:
        key = U(used << LENGTH_BITS | size)
    elif kind >= LABEL:
        key = _number(text, start, stop, kind)
        if key == LONG_NUMBER:
            key |= U(used << LONG_LENGTH_BITS | size)
        elif key != DOUBT:
            return key, used
    elif 8 < size <= kind:
        high = _short_hex(load_word(text, start), size - 8, 8)
        low = _short_hex(load_word(text, stop - 8), 8, 8)
        key = high << U(32) | low
        return DOUBT if high == DOUBT or low == DOUBT or key == MISSING else key, used
    else:
        key = DOUBT
    if key == DOUBT:
        word = 0
        for byte in text[start : min(stop, start + 5)]:
            word = word << 8 | (byte | 0x20 if 0x41 <= byte <= 0x5A else byte if byte else 1)
        return MISSING if kind != LABEL and word in _MISSING_WORDS else DOUBT, used
    for offset in range(size):
        byte = heap[used + offset] = text[start + offset]
        if byte == 0 or byte == _RETURN:
            return DOUBT, used
    return key, used + size


@kernel
def parse_fields(
    text: Bytes, starts: Places, stops: Places, kind: int, keys: Keys, heap: Bytes, used: int
) -> tuple[int, int]:
    """Fill `keys` from fields of one kind. Returns the first with DOUBT, or len(keys), and the heap's `used`.

    Short hex and short integers are nearly all of a click log. Their loops have no branch, and vectorise.
    """
    for index in range(len(keys)):
        keys[index] = load_word(text, np.int64(starts[index]))
    doubts = False
    if kind < LABEL:
        for index in range(len(keys)):
            keys[index] = _short_hex(keys[index], stops[index] - starts[index], kind)
            doubts |= keys[index] == DOUBT
    elif kind <= INTEGER:
        for index in range(len(keys)):
            keys[index] = _short_integer(keys[index], stops[index] - starts[index], kind)
            doubts |= keys[index] == DOUBT
    else:
        keys[:] = DOUBT
        doubts = True
    first = len(keys)
    for index in range(len(keys) if doubts else 0):
        if keys[index] == DOUBT:
            keys[index], used = _any_field(text, starts[index], stops[index], kind, heap, used)
            first = min(first, index) if keys[index] == DOUBT else first
    return first, used
