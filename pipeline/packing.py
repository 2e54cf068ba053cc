"""Bit-packing, as spills and Parquet both have it: 32-bit numbers of one width, laid end to end from the lowest bit.

A buffer of packed numbers needs SLACK spare bytes at its end, since it is read and written a word at a time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.intrinsics import load_word, store_word
from hotset.pipeline.jit import inlined, kernel

Bytes = NDArray[np.uint8]
Numbers = NDArray[np.uint32]
U = np.uint64

SLACK = 8
_WORD_BITS = 56
"""A word holds so many, wherever in its first byte they start."""


@kernel
def pack_into(numbers: Numbers, bits: int, out: Bytes, at: int) -> int:
    """Write the numbers, of which there are a multiple of eight, to out[at:]. Returns where they end.

    Eight take whole bytes, so no eight wait for those before. They are joined two by two as far as a word holds them.
    """
    width = U(bits)
    for first in range(0, len(numbers), 8):
        eight = numbers[first:]
        word = U(0)
        if 4 * bits <= _WORD_BITS:
            for place in range(0, 8, 4):
                four = _pair(eight, place, width) | _pair(eight, place + 2, width) << U(2) * width
                word = _put(four, U(place) * width, U(4) * width, word, out, at)
        elif 2 * bits <= _WORD_BITS:
            for place in range(0, 8, 2):
                word = _put(_pair(eight, place, width), U(place) * width, U(2) * width, word, out, at)
        else:
            for place in range(8):
                word = _put(U(eight[place]), U(place) * width, width, word, out, at)
        at += bits
    return at


@inlined
def _pair(numbers: Numbers, place: int, bits: Any) -> Any:
    return U(numbers[place]) | U(numbers[place + 1]) << bits


@inlined
def _put(number: Any, first_bit: Any, bits: Any, word: Any, out: Bytes, at: int) -> Any:
    """`word` has the earlier bits of the byte that the number starts in. Returns the same for the next number."""
    word |= number << (first_bit & U(7))
    store_word(out, at + np.int64(first_bit >> U(3)), word)
    return word >> ((first_bit & U(7)) + bits & U(56))


@inlined
def unpack_into(packed: Bytes, first_bit: int, least: Any, bits: int, numbers: NDArray[Any]) -> None:
    """Fill `numbers` with those from `first_bit` on, each plus `least`."""
    mask = (U(1) << U(bits)) - U(1)
    pairs = len(numbers) // 2 if 2 * bits <= _WORD_BITS else 0
    for pair in range(pairs):
        word = _bits_from(packed, first_bit + 2 * bits * pair)
        numbers[U(2 * pair)] = (word & mask) + U(least)
        numbers[U(2 * pair + 1)] = (word >> U(bits) & mask) + U(least)
    for index in range(2 * pairs, len(numbers)):
        numbers[U(index)] = (_bits_from(packed, first_bit + bits * index) & mask) + U(least)


@inlined
def _bits_from(packed: Bytes, bit: int) -> Any:
    return load_word(packed, bit >> 3) >> U(bit & 7)
