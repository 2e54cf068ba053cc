"""Scattered splits: samples stand in order of a *key* and then of `row`, and the last of them are held out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.kept import Kept
from hotset.schemas import layout


@dataclass(frozen=True)
class Ordering:
    """By the kept column in `slot`, or without one by a seeded hash of `row`."""

    slot: int | None
    seed: int

    def keys(
        self, kept: Mapping[int, Kept], start: int, row_numbers: NDArray[np.int64]
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """For a chunk's samples from `start` on: their keys, and whether they have one."""
        if self.slot is None:
            # Not the hash by which `fae` draws, or the training split would have more than its share of that sample.
            hashes = values.hash_rows(row_numbers, [self.seed, 1])
            return hashes.view(np.int64), np.ones(len(row_numbers), np.bool_)
        part = slice(start, start + len(row_numbers))
        numbers = kept[self.slot].values[part]
        present = kept[self.slot].present[part]
        if numbers.dtype == np.float64:
            return values.sortable_bits(numbers + 0.0), present & ~np.isnan(numbers)  # the sum makes 0 of -0
        return numbers, present


@dataclass(frozen=True)
class Scatter:
    """`firsts` has the key and the `row` at which the validation split starts, and those of the test split."""

    ordering: Ordering
    firsts: tuple[tuple[int, int], ...]

    def is_in(
        self, split: str, kept: Mapping[int, Kept], start: int, row_numbers: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """A sample without a key is in the training split."""
        keys, present = self.ordering.keys(kept, start, row_numbers)
        splits = np.zeros(len(keys), np.int8)
        for key, row in self.firsts:
            splits += present & ((keys > key) | (keys == key) & (row_numbers >= row))
        return np.equal(splits, layout.SPLITS.index(split))
