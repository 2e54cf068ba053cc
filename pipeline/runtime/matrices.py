"""Integers as spills store them: each row of a matrix in as few bits as its range needs.

The matrix is cut into *tiles* of so many columns, and a tile has its part of each row in turn. So any range of columns
is one stretch of bytes, and one call unpacks it for all rows. An array of one dimension is a matrix of one row.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.packing import SLACK, Bytes, Numbers, pack_into, unpack_into

Ranges = NDArray[np.int64]
"""[rows, 2]: each row's least number, and the bits that hold the others' distance from it."""

TILE = 2048


def pack(matrix: NDArray[Any]) -> tuple[Ranges, Bytes] | None:
    """None if a row's numbers lie more than 32 bits apart."""
    rows, length = matrix.shape
    mosts = matrix.max(axis=1).tolist() if length else [0] * rows
    are_codes = matrix.dtype == np.uint32  # which start near 0 anyway
    leasts = matrix.min(axis=1).tolist() if length and not are_codes else [0] * rows
    bits = [(most - least).bit_length() for least, most in zip(leasts, mosts, strict=True)]
    if max(bits, default=0) > 32:
        return None
    ranges = np.array([(least % 2**64, own) for least, own in zip(leasts, bits, strict=True)], np.uint64).view(np.int64)
    packed = np.empty(span(0, length, length, sum(bits))[1] + SLACK, np.uint8)
    if any(bits):
        _pack(_unsigned(matrix), ranges, np.empty(TILE, np.uint32), packed)
    return ranges, packed[:-SLACK]


def span(start: int, stop: int, length: int, bits: int) -> tuple[int, int]:
    """The bytes of the tiles that hold a range of columns, where the rows have so many `bits` in all."""
    end = min(stop + -stop % TILE, length)
    return (start - start % TILE) // 8 * bits, (end + 7) // 8 * bits


def unpack(packed: Bytes, ranges: Ranges, start: int, stop: int, length: int, dtype: str) -> NDArray[Any]:
    """A range of the columns, given the bytes of its `span` with slack behind them."""
    matrix = np.empty((len(ranges), stop - start), dtype)
    _unpack(packed, ranges, start, length, _unsigned(matrix))
    return matrix


def _unsigned(matrix: NDArray[Any]) -> NDArray[Any]:
    """Differences and sums wrap alike with and without a sign, and kernels compile once for each size."""
    return matrix.view(f"u{matrix.itemsize}")


@kernel
def _pack(matrix: NDArray[Any], ranges: Ranges, tile: Numbers, packed: Bytes) -> None:
    at = 0
    for start in range(0, matrix.shape[1], TILE):
        size = min(matrix.shape[1] - start, TILE)
        tile[size:] = 0
        for row in range(len(matrix)):
            least, bits = ranges[row, 0], ranges[row, 1]
            numbers = matrix[row][start:]
            for index in range(size):
                tile[index] = numbers[index] - np.uint64(least) & np.uint64((1 << bits) - 1)
            at = pack_into(tile[: size + -size % 8], bits, packed, at)


@kernel
def _unpack(packed: Bytes, ranges: Ranges, first: int, length: int, matrix: NDArray[Any]) -> None:
    at = 0
    for tile in range(first - first % TILE, first + matrix.shape[1], TILE):
        start = max(tile, first)
        for row in range(len(matrix)):
            least, bits = ranges[row, 0], ranges[row, 1]
            numbers = matrix[row][start - first : tile + TILE - first]
            unpack_into(packed, 8 * at + (start - tile) * bits, least, bits, numbers)
            at += (min(TILE, length - tile) + 7) // 8 * bits
