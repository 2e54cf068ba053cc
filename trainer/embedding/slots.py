"""Lookups in, a slot for each distinct row out. It is a hash table, so it costs nothing for rows not in use."""

import functools

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled

_FREE = -1


class Slots:
    def __init__(self, lookups: NDArray[np.int64]) -> None:
        self._buckets = np.full(4 << len(lookups).bit_length(), _FREE, np.int32)
        self.of_lookups = np.empty(len(lookups), np.int32)
        rows = np.empty(len(lookups), np.int64)
        self.rows = rows[: _assign(lookups, self._buckets, rows, self.of_lookups)]
        """The row in each slot."""

    def shared_with(self, other: "Slots") -> NDArray[np.int64]:
        """[rows, 2]: the slots here, and those there, of the rows that both have."""
        ours = np.empty(len(other.rows), np.int64)
        _find(other.rows, self._buckets, self.rows, ours)
        theirs = np.flatnonzero(ours != _FREE)
        return np.stack([ours[theirs], theirs], axis=1)


@compiled
def distinct_by_batch(
    lookups: NDArray[np.integer], bounds: NDArray[np.int64], distinct: NDArray[np.int32], numbers: NDArray[np.int32]
) -> NDArray[np.int64]:
    """For the batches between `bounds`: their `distinct` values end to end, and each lookup's number in its batch's.

    Returns the batches' bounds in `distinct`.
    """
    size = 2
    for batch in range(len(bounds) - 1):
        while size < 2 * (bounds[batch + 1] - bounds[batch]):
            size *= 2
    buckets = np.empty(size, np.int32)
    starts = np.zeros(len(bounds), np.int64)
    for batch in range(len(bounds) - 1):
        ours = slice(bounds[batch], bounds[batch + 1])
        buckets[:] = _FREE
        starts[batch + 1] = starts[batch] + _assign(lookups[ours], buckets, distinct[starts[batch] :], numbers[ours])
    return starts


@functools.partial(compiled, inline="always")
def _bucket_of(row: np.integer, buckets: NDArray[np.int32], rows: NDArray[np.integer]) -> np.int64:
    """The one that has the row, or else the free one where it belongs."""
    last = len(buckets) - 1
    bucket = np.int64(np.uint64(row) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)) & last
    while buckets[bucket] != _FREE and rows[buckets[bucket]] != row:
        bucket = (bucket + 1) & last
    return bucket


@compiled
def _assign(
    lookups: NDArray[np.integer], buckets: NDArray[np.int32], rows: NDArray[np.integer], slots: NDArray[np.int32]
) -> int:
    count = 0
    for i, row in enumerate(lookups):
        bucket = _bucket_of(row, buckets, rows)
        if buckets[bucket] == _FREE:
            buckets[bucket] = count
            rows[count] = row
            count += 1
        slots[i] = buckets[bucket]
    return count


@compiled
def _find(
    wanted: NDArray[np.int64], buckets: NDArray[np.int32], rows: NDArray[np.int64], slots: NDArray[np.int64]
) -> None:
    for i, row in enumerate(wanted):
        slots[i] = buckets[_bucket_of(row, buckets, rows)]
