"""The tuned parser of JSON Lines: it checks each line, and lists its object's keys and their values as text.

Polars' and PyArrow's readers fail a whole block for one bad line, take no NaN, and show neither the keys that they
were not asked for nor a value's type. A test holds this one equal to Python's `json`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.parse.form import MAX_LINE_BYTES
from hotset.pipeline.parse.kernels import Bytes, Places, U

MAX_NESTING = 128

# What a line is. One that is no JSON has instead the number of its first wrong byte, from 1.
GOOD, BLANK, NO_OBJECT, TOO_DEEP = 0, -1, -2, -3
# What a value is. NaN is NULL, and NESTED is an object, or an array that holds more than single values.
NULL, STRING, WORD, FLOAT, ARRAY, NESTED = range(6)

_NEWLINE, _RETURN, _TAB, _SPACE, _QUOTE, _BACKSLASH, _COLON, _COMMA = b'\n\r\t "\\:,'
_PLUS, _MINUS, _POINT, _ZERO, _LOWER_E, _LOWER_U = b"+-.0eu"
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY = b"{}["
_BOM = tuple("\ufeff".encode())

_WORDS = {b"null": NULL, b"true": WORD, b"false": WORD, b"NaN": NULL, b"Infinity": FLOAT, b"-Infinity": FLOAT}
_WORD_BYTES = np.array([list(word.ljust(10, b"\0")) for word in _WORDS], np.uint8)
_WORD_KINDS = np.array(list(_WORDS.values()))
_HEX_DIGITS = np.array(["0123456789abcdef".find(chr(byte).lower()) for byte in range(256)])
_ESCAPED = np.zeros(256, np.uint8)
_ESCAPED[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')


class Texts(NamedTuple):
    """Strings laid end to end, as in Arrow."""

    offsets: Places
    text: Bytes


class Tape(NamedTuple):
    """Each *member*, which is a key of a line's object, has its line, its kind, and the first of its `values`.

    `bounds` has where each line starts and the last one ends. `closers` is room for the brackets that are open.
    """

    bounds: Places
    states: Places
    keys: Texts
    lines: NDArray[np.int32]
    kinds: NDArray[np.uint8]
    firsts: Places
    values: Texts
    value_kinds: NDArray[np.uint8]
    closers: Bytes


def new_tape(size: int) -> Tape:
    """With room for any text of that size. The system gives memory only to the pages that are used."""
    return Tape(
        bounds=np.empty(size + 1, np.int64),
        states=np.empty(size, np.int64),
        keys=Texts(np.zeros(size + 1, np.int64), np.empty(size, np.uint8)),
        lines=np.empty(size, np.int32),
        kinds=np.empty(size, np.uint8),
        firsts=np.empty(size + 1, np.int64),
        values=Texts(np.zeros(size + 1, np.int64), np.empty(size, np.uint8)),
        value_kinds=np.empty(size, np.uint8),
        closers=np.empty(MAX_NESTING, np.uint8),
    )


@inlined
def _skip_spaces(text: Bytes, at: int) -> int:
    while text[U(at)] in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inlined
def _skip_digits(text: Bytes, at: int) -> int:
    while _ZERO <= text[U(at)] <= _ZERO + 9:
        at += 1
    return at


@inlined
def _code_unit(text: Bytes, at: int) -> int:
    """Of the escape \\uXXXX at `at`, or a negative number."""
    unit = 0 if text[at] == _BACKSLASH and text[at + 1] == _LOWER_U else -1
    for offset in range(2, 6):
        unit = unit << 4 | _HEX_DIGITS[text[at + offset]]
    return unit


@inlined
def _string(text: Bytes, at: int, texts: Texts, index: int) -> int:
    """Copy the string at `at` to texts[index]. Returns where it ends, or the negative place of a wrong byte."""
    out = texts.text
    filled = texts.offsets[U(index)]
    at += 1
    while text[U(at)] != _QUOTE:
        byte = text[U(at)]
        if byte < _SPACE:
            return -at
        if byte != _BACKSLASH or _ESCAPED[text[at + 1]]:
            out[U(filled)] = byte if byte != _BACKSLASH else _ESCAPED[text[at + 1]]
            filled += 1
            at += 1 + (byte == _BACKSLASH)
            continue
        code = _code_unit(text, at)
        if code < 0:
            return -at
        at += 6
        low = _code_unit(text, at)
        if code >> 10 == 0xD800 >> 10 and low >> 10 == 0xDC00 >> 10:  # a pair of surrogates
            code = 0x10000 + ((code - 0xD800) << 10) + low - 0xDC00
            at += 6
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        out[filled] = ((0xFF80 >> more if more else 0) | code >> 6 * more) & 0xFF
        for offset in range(1, more + 1):
            out[filled + offset] = 0x80 | code >> 6 * (more - offset) & 0x3F
        filled += more + 1
    texts.offsets[U(index + 1)] = filled
    return at + 1


@inlined
def _number(text: Bytes, start: int) -> tuple[int, int]:
    """Where the number at `start` ends, which is there if it is none, and its kind."""
    first = start + (text[U(start)] == _MINUS)
    at = whole = first + 1 if text[U(first)] == _ZERO else _skip_digits(text, first)
    if text[U(at)] == _POINT and _skip_digits(text, at + 1) > at + 1:
        at = _skip_digits(text, at + 1)
    exponent = at + 1 + (text[at + 1] in (_PLUS, _MINUS))
    if text[U(at)] | 0x20 == _LOWER_E and _skip_digits(text, exponent) > exponent:
        at = _skip_digits(text, exponent)
    return at if whole > first else start, WORD if at == whole else FLOAT


@inlined
def _word(text: Bytes, start: int) -> tuple[int, int]:
    for index in range(len(_WORD_KINDS)):
        size = 0
        while _WORD_BYTES[index, size] and text[start + size] == _WORD_BYTES[index, size]:
            size += 1
        if not _WORD_BYTES[index, size]:
            return start + size, _WORD_KINDS[index]
    return start, NULL


@inlined
def _single_value(text: Bytes, start: int, tape: Tape, index: int) -> int:
    """Like `_string`, for any value but an array or an object."""
    if text[U(start)] == _QUOTE:
        tape.value_kinds[U(index)] = STRING
        return _string(text, start, tape.values, index)
    end, kind = _number(text, start)
    if end == start:
        end, kind = _word(text, start)
    filled = tape.values.offsets[U(index)]
    for offset in range(end - start):
        tape.values.text[U(filled + offset)] = text[U(start + offset)]
    tape.values.offsets[U(index + 1)] = filled + end - start
    tape.value_kinds[U(index)] = kind
    return end if end > start else -start


@inlined
def _object(text: Bytes, at: int, tape: Tape, line: int, members: int, values: int) -> tuple[int, int, int]:
    """Returns where the object at `at` ends, as `_string` does, or 0 if it is too deep, and the new counts."""
    depth = 0
    while True:
        is_opening = text[U(at)] in (_OPEN_OBJECT, _OPEN_ARRAY)
        if is_opening:
            if depth == MAX_NESTING:
                return 0, members, values
            if depth:
                tape.kinds[members - 1] = ARRAY if depth == 1 and text[at] == _OPEN_ARRAY else NESTED
            tape.closers[depth] = text[at] + 2
            depth += 1
            at += 1
        else:
            at = _single_value(text, at, tape, values)
            if at < 0:
                return at, members, values
            if depth == 1:
                tape.kinds[U(members - 1)] = tape.value_kinds[U(values)]
            values += 1
        at = _skip_spaces(text, at)
        while text[U(at)] == tape.closers[U(depth - 1)]:
            is_opening = False
            depth -= 1
            at = _skip_spaces(text, at + 1)
            if not depth:
                return at, members, values
        if not is_opening:
            if text[U(at)] != _COMMA:
                return -at, members, values
            at = _skip_spaces(text, at + 1)
        if tape.closers[U(depth - 1)] == _CLOSE_OBJECT:
            at = _string(text, at, tape.keys, members) if text[U(at)] == _QUOTE else -at
            if at < 0:
                return at, members, values
            at = _skip_spaces(text, at)
            if text[U(at)] != _COLON:
                return -at, members, values
            at = _skip_spaces(text, at + 1)
            if depth == 1:  # a key within a value is overwritten by the next
                tape.lines[U(members)] = line
                tape.firsts[U(members)] = values
                members += 1


@kernel
def scan(text: Bytes, stop: int, most_lines: int, tape: Tape) -> tuple[int, int]:
    """The lines that start from `bounds[0]` to before `stop`, up to one that is too long.

    Returns the numbers of lines and members. Only a good line has members.
    """
    start = tape.bounds[0]
    lines = members = values = 0
    while start < stop and lines < most_lines:
        at = start + 3 * (text[start] == _BOM[0] and text[start + 1] == _BOM[1] and text[start + 2] == _BOM[2])
        at = _skip_spaces(text, at)
        more_members, more_values = members, values
        if text[at] != _OPEN_OBJECT:
            state = BLANK if text[at] == _NEWLINE else NO_OBJECT
        else:
            end, more_members, more_values = _object(text, at, tape, lines, members, values)
            state = TOO_DEEP if not end else GOOD if end > 0 and text[end] == _NEWLINE else abs(end) - start + 1
            at = max(at, abs(end))
        while text[U(at)] != _NEWLINE:
            at += 1
        if at - start >= MAX_LINE_BYTES:
            break
        if state == GOOD:
            members, values = more_members, more_values
        tape.states[lines] = state
        lines += 1
        tape.bounds[lines] = start = at + 1
    tape.firsts[members] = values
    return lines, members
