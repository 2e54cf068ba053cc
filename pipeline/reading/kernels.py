"""The tuned parser: text to 64-bit keys.

It takes only what it is sure of. For anything else it answers DOUBT, and `plain` decides; tests hold the two
equal. Text must be followed by PADDING readable bytes, because fields are loaded eight bytes at a time.

A string, or a number too long to convert exactly here, is copied to a heap, and its key refers to the copy.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.reading import plain
from hotset.pipeline.reading.intrinsics import load_word, match_bytes, scan_bits
from hotset.schemas.logs import LogColumn

Bytes = NDArray[np.uint8]
Keys = NDArray[np.uint64]
Word = Any  # a uint64; Numba turns one into a float if it meets a signed integer, hence the casts to U
U = np.uint64

PADDING = 64
MISSING, DOUBT = U(plain.MISSING_KEY), U(plain.MISSING_KEY + 1)
LENGTH_BITS = 21
"""A heap reference is offset << LENGTH_BITS | length."""
LONG_NUMBER, LONG_LENGTH_BITS = U(0x7FF8 << 48), 6
"""For a number it is LONG_NUMBER | offset << LONG_LENGTH_BITS | length, which is a NaN."""

# A field's kind is one of these, or for hex its number of digits.
LABEL, WHOLE, FLOAT, INTEGER, STRING, IGNORED, EMPTY = range(17, 24)

_NEWLINE, _RETURN, _QUOTE, _PLUS, _MINUS, _POINT, _ZERO, _LOWER_E = b'\n\r"+-.0e'
_EACH = 0x0101_0101_0101_0101
_HIGH, _ZEROS = U(0x80 * _EACH), U(_ZERO * _EACH)
_MISSING_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in plain.MISSING_WORDS)
_POWERS_OF_TEN = 10.0 ** np.arange(16)
_MAX_LINE_BYTES = plain.MAX_LINE_BYTES
_SIGN_BIT = U(plain.SIGN_BIT)


def kind_of(column: LogColumn) -> int:
    if column.role == "dense":
        return WHOLE if column.type == "integer" else FLOAT
    kinds = {"label": LABEL, "ignore": IGNORED, "hex": column.digits, "integer": INTEGER, "string": STRING}
    return kinds[column.type or column.role]


@inlined
def _eight_digits(text: Bytes, start: int, size: int) -> Word:
    """Up to eight bytes, with "0"s in front. The shifts come in halves, as one of 64 bits is undefined."""
    unused, used = U(32 - 4 * size), U(4 * size)
    return load_word(text, start) << unused << unused | _ZEROS >> used >> used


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
def _short_hex(text: Bytes, start: int, size: int) -> Word:
    word = _eight_digits(text, start, size)
    letters = _bytes_between(word | U(0x20 * _EACH), 0x61, 0x66)
    value = _combine((word & U(0x0F * _EACH)) + (letters >> U(7)) * U(9), 16)
    return value if _bytes_between(word, 0x30, 0x39) | letters == _HIGH else DOUBT


@inlined
def _float_key(value: float) -> Word:
    return np.float64(value + 0.0).view(np.uint64)


@inlined
def _common_field(text: Bytes, start: int, stop: int, kind: int) -> Word:
    """Short hex and short integers, nearly all of a click log, without a branch on their content."""
    size = stop - start
    if kind < LABEL and size <= min(kind, 8):
        key = _short_hex(text, start, size)
        return key if size else MISSING
    if LABEL <= kind <= INTEGER and size <= 8:
        negative = (size > 1) & (text[start] == _MINUS)
        word = _eight_digits(text, start + negative, size - negative)
        value = np.int64(_combine(word & U(0x0F * _EACH), 10)) * (1 - 2 * negative)
        key = U(value) ^ _SIGN_BIT if kind == INTEGER else _float_key(float(value))
        key = key if size else MISSING
        sure = (_bytes_between(word, 0x30, 0x39) == _HIGH) & ((kind != LABEL) | (size == 1) & (value <= 1))
        return key if sure else DOUBT
    return DOUBT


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
    end, mantissa, decimals = point, whole, 0
    if point < stop and text[point] == _POINT:
        end, mantissa = _digits(text, point + 1, stop, whole)
        decimals = end - point - 1
    if not 0 < point - first <= 18:
        return DOUBT
    if end == stop and kind == INTEGER and decimals <= 1 and (not decimals or text[end - 1] == _ZERO):
        return U(sign * whole) ^ _SIGN_BIT
    if end == stop and kind != INTEGER and point - first + decimals <= 15:
        value = sign * mantissa / _POWERS_OF_TEN[decimals]  # two exact floats, so correctly rounded
        fits = kind == FLOAT or (value == sign * whole and (kind == WHOLE or 0 <= value <= 1))
        return _float_key(value) if fits else DOUBT
    if end + 2 < stop <= end + 4 and text[end] | 0x20 == _LOWER_E and text[end + 1] in (_PLUS, _MINUS):
        after, exponent = _digits(text, end + 2, stop, 0)
        end = after if text[end + 1] == _MINUS or exponent <= 19 else end
    return LONG_NUMBER if kind == FLOAT and end == stop and stop - start < 1 << LONG_LENGTH_BITS else DOUBT


@kernel
def _other_field(text: Bytes, start: int, stop: int, kind: int, heap: Bytes, used: int) -> tuple[Word, int]:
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
        high, low = _short_hex(text, start, size - 8), _short_hex(text, stop - 8, 8)
        key = high << U(32) | low
        return DOUBT if high == DOUBT or low == DOUBT or key == MISSING else key, used
    else:
        key = _common_field(text, start, stop, kind)
        if key != DOUBT:
            return key, used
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
def find_ends(text: Bytes, size: int, delimiter: int, ends: NDArray[np.uint32]) -> int:
    """List where the fields of text[:size] end. `ends` needs room for size + PADDING positions."""
    count = 0
    for start in range(0, size, 64):
        mask = match_bytes(text, start, delimiter) | match_bytes(text, start, _NEWLINE)
        if size - start < 64:
            mask &= (U(1) << U(size - start)) - U(1)
        found = scan_bits(mask)[1]
        for done in range(0, found, 16):  # a few spare writes cost less than a mispredicted loop
            for step in range(16):
                ends[U(count + done + step)] = start + scan_bits(mask)[0]
                mask &= mask - U(1)
        count += found
    return count


@inlined
def _closing_quote(text: Bytes, at: int) -> int:
    """Where the first quote or line end is, from `at` on."""
    while text[at] != _QUOTE and text[at] != _NEWLINE:
        at += 1
    return at


@kernel
def parse_lines(
    text: Bytes,
    ends: NDArray[np.uint32],
    field: int,
    layout: NDArray[np.int64],
    quoted: bool,
    keys: Keys,
    sample: int,
    limit: int,
    heap: Bytes,
    used: int,
) -> tuple[int, int, int]:
    """Fill keys[:, sample:limit] from the line that starts with `field`, up to the first doubtful line.

    `layout` has a kind and a row of `keys` for each field. Returns the new `field`, `sample` and `used`.
    """
    last = len(layout) - 1
    while field < len(ends) and sample < limit:
        line = start = np.int64(ends[field - 1]) + 1 if field else 0
        at, filled = field, used
        for index in range(last + 1):
            kind, stop, quote = layout[index, 0], np.int64(ends[U(at)]), -1
            if quoted and text[U(start)] == _QUOTE:
                quote = _closing_quote(text, start + 1)  # type: ignore[arg-type]
                while stop < quote:
                    at += 1
                    stop = np.int64(ends[at])
            following = stop + 1
            if (text[U(stop)] == _NEWLINE) != (index == last):
                return field, sample, used
            if index == last:
                stop -= stop > start and text[stop - 1] == _RETURN
                if stop == line or following - line > _MAX_LINE_BYTES:
                    return field, sample, used
            if quote >= 0:
                if quote != stop - 1 or text[quote] != _QUOTE:
                    return field, sample, used
                start, stop = start + 1, stop - 1
            key = _common_field(text, start, stop, kind)  # type: ignore[arg-type]
            if key == DOUBT:
                key, filled = _other_field(text, start, stop, kind, heap, filled)  # type: ignore[arg-type]
                if key == DOUBT:
                    return field, sample, used
            keys[U(layout[index, 1]), U(sample)] = key
            start, at = following, at + 1
        field, sample, used = at, sample + 1, filled
    return field, sample, used


@kernel
def parse_column(text: Bytes, offsets: NDArray[Any], kind: int, keys: Keys, heap: Bytes, used: int) -> int:
    """The same for the buffers of an Arrow string array. Doubtful values get DOUBT. Returns `used`."""
    for index in range(len(keys)):
        start, stop = int(offsets[index]), int(offsets[index + 1])
        key = _common_field(text, start, stop, kind)
        if key == DOUBT:
            key, used = _other_field(text, start, stop, kind, heap, used)
        keys[index] = key
    return used
