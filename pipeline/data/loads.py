"""Loads: the proof that no hot set of some size holds more than so many samples.

Each training sample spreads a load of 1 over its lookups, reserved ones aside. A hot sample's load lies wholly on hot
rows. So k rows make at most as many samples hot as the k largest row loads add up to, besides the *free* samples,
which use reserved rows alone. Any spread gives a true bound.

Loads are in fixed point and rounded up, so their sums do not depend on how the log is cut. Rows are then only counted
in narrow bins of load, which is small enough to keep in the report, and answers for every k.
"""

from dataclasses import dataclass

ONE_SAMPLE = 1 << 20
"""A load of 1, in fixed point."""

BIN_BITS = 4
"""A bin's loads agree in so many bits after their first, so there are 16 bins to each doubling."""


@dataclass(frozen=True)
class Loads:
    """Bins that have rows, by falling load: the `least` load of each, its `rows`, and the `sums` of their loads."""

    free_samples: int
    least: tuple[int, ...]
    rows: tuple[int, ...]
    sums: tuple[int, ...]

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
