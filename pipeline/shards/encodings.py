"""Parquet's encodings of a page's values, by the format's Encodings.md. Each gives the bytes as a NumPy array."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import packing, values
from hotset.pipeline.intrinsics import bit_length
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.packing import Bytes, pack_into
from hotset.pipeline.shards.thrift import varint

_BLOCK = 128
_MINIBLOCKS = 4
_MINIBLOCK = _BLOCK // _MINIBLOCKS
_MOST_HEADER_BYTES = 32


def deltas(numbers: NDArray[np.int32] | NDArray[np.int64]) -> Bytes:
    """DELTA_BINARY_PACKED, of numbers that differ from their neighbours by less than 2^30."""
    out = np.empty((len(numbers) // _BLOCK + 2) * (4 * _BLOCK + _MOST_HEADER_BYTES), np.uint8)
    return out[: _encode_deltas(numbers, np.empty(_BLOCK, np.int32), out)]


@kernel
def _encode_deltas(numbers: NDArray[Any], block: NDArray[np.int32], out: Bytes) -> int:
    """A block has its least difference, the width of each miniblock, and then the miniblocks. Returns the size."""
    at = _put_varint(_BLOCK, out, 0)
    at = _put_varint(_MINIBLOCKS, out, at)
    at = _put_varint(len(numbers), out, at)
    at = _put_zigzag(numbers[0] if len(numbers) else 0, out, at)
    for start in range(1, len(numbers), _BLOCK):
        size = min(len(numbers) - start, _BLOCK)
        least = np.int32(2**31 - 1)
        for index in range(size):
            block[index] = numbers[np.uint64(start + index)] - numbers[np.uint64(start + index - 1)]
            least = min(least, block[index])
        block[size:] = least
        widths = _put_zigzag(least, out, at)
        at = widths + _MINIBLOCKS
        for number in range(_MINIBLOCKS):
            miniblock = block[number * _MINIBLOCK : (number + 1) * _MINIBLOCK]
            most = least
            for index in range(_MINIBLOCK):
                most = max(most, miniblock[index])
            out[widths + number] = bits = bit_length(most - least)
            pack_into(miniblock, least, bits, out, at)
            at += bits * _MINIBLOCK // 8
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


def bit_packed(numbers: packing.Unsigned, base: int, bits: int) -> Bytes:
    """The hybrid of run lengths and bit-packing, as one packed run. Each number is stored less `base`."""
    groups = -(-len(numbers) // 8)
    header = np.frombuffer(varint(groups << 1 | 1), np.uint8)
    out = np.zeros(len(header) + groups * bits + packing.SLACK, np.uint8)
    out[: len(header)] = header
    packing.pack(numbers, np.uint64(base), bits, out[len(header) :])
    return out[: -packing.SLACK]


def levels(flags: NDArray[np.bool_]) -> Bytes:
    """Repetition or definition levels of 0 and 1, behind their size."""
    packed = bit_packed(flags.view(np.uint8), 0, 1)
    return np.concatenate([np.array([len(packed)], "<i4").view(np.uint8), packed])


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
