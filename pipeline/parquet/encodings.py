"""Parquet's encodings of a page's values, by the format's Encodings.md. Each gives the bytes as a NumPy array."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.intrinsics import bit_length
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.packing import SLACK, Bytes, Numbers, pack_into
from hotset.pipeline.parquet.thrift import varint

_BLOCK = 128
_MINIBLOCKS = 4
_MINIBLOCK = _BLOCK // _MINIBLOCKS
_MOST_HEADER_BYTES = 32
_MOST_BITS = 28
"""fastparquet misreads wider differences, without a word."""


def deltas(numbers: NDArray[np.int32] | NDArray[np.int64]) -> Bytes | None:
    """DELTA_BINARY_PACKED, or None if the differences need more bits than all readers take."""
    out = np.empty((len(numbers) // _BLOCK + 2) * (4 * _BLOCK + _MOST_HEADER_BYTES), np.uint8)
    size = _encode_deltas(numbers, np.empty(_BLOCK, numbers.dtype), np.empty(_BLOCK, np.uint32), out)
    out.resize(size, refcheck=False)
    return out if size else None


@kernel
def _encode_deltas(numbers: NDArray[Any], differences: NDArray[Any], block: Numbers, out: Bytes) -> int:
    """A block has its least difference, the width of each miniblock, and then the miniblocks. Returns the size, or 0.

    The numbers are not negative, so their differences fit their type.
    """
    at = _put_varint(_BLOCK, out, 0)
    at = _put_varint(_MINIBLOCKS, out, at)
    at = _put_varint(len(numbers), out, at)
    at = _put_zigzag(numbers[0] if len(numbers) else 0, out, at)
    for start in range(1, len(numbers), _BLOCK):
        size = min(len(numbers) - start, _BLOCK)
        for index in range(size):
            differences[index] = numbers[np.uint64(start + index)] - numbers[np.uint64(start + index - 1)]
        least = most = differences[0]
        for index in range(size):
            least = min(least, differences[index])
            most = max(most, differences[index])
        if bit_length(np.int64(most) - np.int64(least)) > _MOST_BITS:
            return 0
        for index in range(size):
            block[index] = differences[index] - least
        block[size:] = 0
        widths = _put_zigzag(least, out, at)
        at = widths + _MINIBLOCKS
        for number in range(_MINIBLOCKS):
            miniblock = block[number * _MINIBLOCK : (number + 1) * _MINIBLOCK]
            used = np.uint32(0)
            for index in range(len(miniblock)):
                used = np.uint32(used | miniblock[index])
            out[widths + number] = bits = bit_length(np.int64(used))
            at = pack_into(miniblock, bits, out, at)
    return at


@inlined
def _put_varint(number: int, out: Bytes, at: int) -> int:
    while number > 127:
        out[at] = number & 127 | 128
        number >>= 7
        at += 1
    out[at] = number
    return at + 1


@inlined
def _put_zigzag(number: Any, out: Bytes, at: int) -> int:
    wide = int(number)
    return _put_varint(wide << 1 ^ wide >> 63, out, at)


def dictionary_indices(codes: Numbers, bits: int) -> Bytes:
    """Their width, and one run of the hybrid of run lengths and bit-packing. The `codes` count from 1."""
    eights = (len(codes) + 7) // 8
    indices = np.zeros(8 * eights, np.uint32)
    np.subtract(codes, 1, out=indices[: len(codes)])
    header = bytes([bits]) + varint(eights << 1 | 1)
    out = np.empty(len(header) + eights * bits + SLACK, np.uint8)
    out.data[: len(header)] = header
    return out[: pack_into(indices, bits, out, len(header))]


def levels(flags: NDArray[np.bool_]) -> Bytes:
    """Repetition or definition levels of 0 and 1, as one run of that hybrid behind its size."""
    if flags.all():
        runs = varint(len(flags) << 1) + b"\1"
    else:
        bits = np.packbits(flags, bitorder="little")
        runs = varint(len(bits) << 1 | 1) + bits.tobytes()
    return np.frombuffer(len(runs).to_bytes(4, "little") + runs, np.uint8)


def plain_texts(texts: pa.Array) -> Bytes:
    """PLAIN: each string behind its length."""
    offsets, text = values.text_buffers(texts)
    out = np.empty(len(text) + 4 * len(texts), np.uint8)
    _put_texts(offsets, text, out)
    return out


@kernel
def _put_texts(offsets: NDArray[np.int64], text: Bytes, out: Bytes) -> None:
    for index in range(len(offsets) - 1):
        start = offsets[index]
        size = offsets[index + 1] - start
        at = start + 4 * index
        for byte in range(4):
            out[at + byte] = size >> 8 * byte
        for offset in range(size):
            out[np.uint64(at + 4 + offset)] = text[np.uint64(start + offset)]
