"""Bit-packing, as scratch files and Parquet both have it: numbers of one width, laid end to end from the lowest bit.

A buffer of packed numbers needs SLACK spare bytes at its end, since it is read and written a word at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.intrinsics import load_word, store_word
from hotset.pipeline.jit import inlined, kernel

Bytes = NDArray[np.uint8]
Unsigned = NDArray[np.unsignedinteger[Any]]
U = np.uint64

SLACK = 8
MOST_BITS = 56
"""A word holds so many, wherever in its first byte they start."""


def packed_bytes(count: int, bits: int) -> int:
    return (count * bits + 7) // 8


@inlined
def pack_into(numbers: NDArray[Any], base: Any, bits: int, out: Bytes, at: int) -> None:
    """Write each number less `base` to out[at:]. Where two fit a word, they take one step."""
    mask = (U(1) << U(bits)) - U(1)
    pairs = len(numbers) // 2 if 2 * bits <= MOST_BITS else 0
    word = filled = U(0)
    for pair in range(pairs):
        first = U(numbers[U(2 * pair)]) - U(base) & mask
        second = U(numbers[U(2 * pair + 1)]) - U(base) & mask
        word, filled, at = _append(first | second << U(bits), 2 * bits, word, filled, out, at)
    for index in range(2 * pairs, len(numbers)):
        word, filled, at = _append(U(numbers[U(index)]) - U(base) & mask, bits, word, filled, out, at)


@inlined
def _append(number: Any, bits: int, word: Any, filled: Any, out: Bytes, at: int) -> tuple[Any, Any, Any]:
    """`word` has the `filled` bits of the byte at `at`, which is not yet whole."""
    word |= number << filled
    filled += U(bits)
    store_word(out, at, word)
    return word >> (filled & U(56)), filled & U(7), at + np.int64(filled >> U(3))


@kernel
def pack(numbers: Unsigned, base: np.uint64, bits: int, out: Bytes) -> None:
    pack_into(numbers, base, bits, out, 0)


@kernel
def unpack(packed: Bytes, first_bit: int, base: np.uint64, bits: int, numbers: Unsigned) -> None:
    """Fill `numbers` with those from `first_bit` on."""
    mask = (U(1) << U(bits)) - U(1)
    pairs = len(numbers) // 2 if 2 * bits <= MOST_BITS else 0
    for pair in range(pairs):
        word = _bits_from(packed, first_bit + 2 * bits * pair)
        numbers[U(2 * pair)] = (word & mask) + base
        numbers[U(2 * pair + 1)] = (word >> U(bits) & mask) + base
    for index in range(2 * pairs, len(numbers)):
        numbers[U(index)] = (_bits_from(packed, first_bit + bits * index) & mask) + base


@inlined
def _bits_from(packed: Bytes, bit: int) -> Any:
    return load_word(packed, bit >> 3) >> U(bit & 7)
