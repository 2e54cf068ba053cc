"""Lookups in, their distinct rows out. It is a hash table, so it costs nothing for rows that are not in use."""

import functools

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics

_FREE = -1
_AHEAD = 32


class DistinctRows:
    def __init__(self, lookups: NDArray[np.integer]) -> None:
        self._buckets = np.full(4 << len(lookups).bit_length(), _FREE, np.int32)
        self.inverse = np.empty(len(lookups), np.int32)
        """Each lookup's index in `rows`."""
        rows = np.empty(len(lookups), np.int64)
        self.rows = rows[: _insert(lookups, self._buckets, rows, self.inverse)]

    def shared_with(self, other: "DistinctRows") -> NDArray[np.int64]:
        """[2, rows]: the indices here, and those there, of the rows that both have."""
        return _shared(self._buckets, self.rows, other.rows)


@functools.partial(compiled, inline="always")
def _hash(row: np.integer, bits: int) -> np.uint64:
    return np.uint64(row) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits)


@functools.partial(compiled, inline="always")
def _bucket_of(row: np.integer, buckets: NDArray[np.int32], bits: int, rows: NDArray[np.int64]) -> np.uint64:
    """The one that has the row, or else the free one where it belongs."""
    bucket = _hash(row, bits)
    while buckets[bucket] != _FREE and rows[buckets[bucket]] != row:
        bucket = (bucket + np.uint64(1)) & np.uint64(len(buckets) - 1)
    return bucket


@compiled
def _insert(
    lookups: NDArray[np.integer], buckets: NDArray[np.int32], rows: NDArray[np.int64], indices: NDArray[np.int32]
) -> int:
    bits = int(np.log2(len(buckets)))
    count = 0
    for i in range(len(lookups)):
        intrinsics.prefetch_row(buckets, np.int64(_hash(lookups[min(i + _AHEAD, len(lookups) - 1)], bits)))
        bucket = _bucket_of(lookups[i], buckets, bits, rows)
        is_new = buckets[bucket] == _FREE
        indices[i] = buckets[bucket] = count if is_new else buckets[bucket]
        rows[count] = lookups[i]
        count += is_new
    return count


@compiled
def _shared(buckets: NDArray[np.int32], rows: NDArray[np.int64], others: NDArray[np.int64]) -> NDArray[np.int64]:
    """Few rows are shared. A bitmap of the rows' hashes, which fits the cache, rules most of the others out."""
    bits = int(np.log2(len(buckets)))
    marks = np.zeros(len(buckets) // 2, np.uint8)
    for row in rows:
        mark = _hash(row, bits + 2)
        marks[mark >> np.uint64(3)] |= np.uint8(1 << (mark & np.uint64(7)))
    candidates = np.empty(len(others) + 1, np.int64)
    count = 0
    for i in range(len(others)):
        mark = _hash(others[i], bits + 2)
        candidates[count] = i
        count += marks[mark >> np.uint64(3)] >> (mark & np.uint64(7)) & 1
    theirs = candidates[:count]
    ours = np.array([np.int64(buckets[_bucket_of(others[i], buckets, bits, rows)]) for i in theirs])
    return np.stack((ours[ours != _FREE], theirs[ours != _FREE]))
