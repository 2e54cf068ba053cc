"""Loads: the proof that no hot set of some size holds more than so many samples.

Each training sample spreads a load of 1 over its lookups, reserved ones aside. A hot sample's load lies wholly on hot
rows. So k rows make at most as many samples hot as the k largest row loads add up to, besides the *free* samples,
which use reserved rows alone. Any spread gives a true bound.

Loads are in fixed point and rounded up, so their sums do not depend on how the log is cut. Rows are then only counted
in narrow bins of load, which is small enough to keep in the report, and answers for every k.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

ONE_SAMPLE = 1 << 20
"""A load of 1, in fixed point."""

BIN_BITS = 4
"""A bin's loads agree in so many bits after their first, so there are 16 bins to each doubling."""

BINS = 64 << BIN_BITS


def bins_of(loads: NDArray[np.int64]) -> NDArray[np.int64]:
    """A float starts with its exponent, which is 1023 for 1.0, and goes on with the bits after the number's first."""
    return (loads.astype(np.float64).view(np.int64) >> (52 - BIN_BITS)) - (1023 << BIN_BITS)


def _least_load(bin_number: int) -> int:
    exponent, step = divmod(bin_number, 1 << BIN_BITS)
    return (((1 << BIN_BITS) + step) << exponent) >> BIN_BITS


@dataclass(frozen=True)
class Loads:
    """Bins that have rows, by falling load: the `least` load of each, its `rows`, and the `sums` of their loads."""

    free_samples: int
    least: tuple[int, ...]
    rows: tuple[int, ...]
    sums: tuple[int, ...]

    @classmethod
    def of(cls, tallies: Iterable[NDArray[np.int64]], free_samples: int) -> "Loads":
        """A tally has the rows in each bin, and the sums of their loads."""
        rows, sums = sum(tallies, np.zeros((2, BINS), np.int64))
        bins = np.flatnonzero(rows)[::-1]
        least = tuple(map(_least_load, bins.tolist()))
        return cls(free_samples, least, tuple(rows[bins].tolist()), tuple(sums[bins].tolist()))

    def most_hot_samples(self, room: int) -> int:
        """For any hot set with `room` for so many rows besides the reserved ones."""
        total = 0
        for least, rows, load in zip(self.least, self.rows, self.sums, strict=False):
            if room < rows:
                # The rows that fit are each below the next bin, and those that do not are each in this one.
                greatest = least + (least >> BIN_BITS)
                total += min(room * greatest, load - (rows - room) * least)
                break
            total += load
            room -= rows
        return self.free_samples + total // ONE_SAMPLE
