"""Lookups in, a slot for each distinct row out. It is a hash table, so it costs nothing for rows not in use."""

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
        """[2, rows]: the slots here, and those there, of the rows that both have."""
        ours = np.empty(len(other.rows), np.int64)
        _find(other.rows, self._buckets, self.rows, ours)
        theirs = np.flatnonzero(ours != _FREE)
        return np.stack([ours[theirs], theirs])


@compiled
def _first_bucket(row: np.int64, buckets: int) -> int:
    return int(np.uint64(row) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & np.uint64(buckets - 1))


@compiled
def _assign(
    lookups: NDArray[np.int64], buckets: NDArray[np.int32], rows: NDArray[np.int64], slots: NDArray[np.int32]
) -> int:
    count = 0
    for i, row in enumerate(lookups):
        bucket = np.int64(_first_bucket(row, len(buckets)))
        while buckets[bucket] != _FREE and rows[buckets[bucket]] != row:
            bucket = (bucket + 1) & (len(buckets) - 1)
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
        bucket = np.int64(_first_bucket(row, len(buckets)))
        while buckets[bucket] != _FREE and rows[buckets[bucket]] != row:
            bucket = (bucket + 1) & (len(buckets) - 1)
        slots[i] = buckets[bucket]
