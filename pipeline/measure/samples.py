"""A tally of samples: which are hot, at which sizes of the hot set, and because of which tables."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.hot_set import ColdLookups
from hotset.pipeline.data.samples import Block, Samples, main_split
from hotset.pipeline.jit import kernel
from hotset.schemas import layout

GROUP_FIELDS = ("samples", "hot", "hot_and_seen", "hot_clicks", "cold_clicks")
TABLE_FIELDS = ("missing", "unseen", "cold", "only_cold")


@dataclass(frozen=True, kw_only=True)
class SampleTally:
    """Of one window.

    groups: GROUP_FIELDS for each input, by its index. `hot_and_seen` samples are hot and have no unseen id.
    tables[table]: TABLE_FIELDS. `only_cold` counts the samples that no other table makes cold.
    cold_lookups[n]: the samples with n cold lookups.
    turning_hot[size]: the samples that are hot at a size, and at no smaller one. Only the main split has them.
    """

    split: str
    groups: dict[str, NDArray[np.int64]]
    tables: NDArray[np.int64]
    cold_lookups: NDArray[np.int64]
    turning_hot: NDArray[np.int64]


class SampleCounter:
    """Fills a window's `tally`, a block at a time. `cuts` is as in a `RowTally`."""

    def __init__(self, samples: Samples, split: str, cuts: NDArray[np.int64]) -> None:
        self._cuts = cuts
        self._is_main_split = split == main_split(samples)
        self._input_ends = np.array([source.first_row + source.rows for source in samples.inputs])
        tables, sizes = cuts.shape
        self.tally = SampleTally(
            split=split,
            groups={},
            tables=np.zeros((tables, len(TABLE_FIELDS)), np.int64),
            cold_lookups=np.zeros(tables + 1, np.int64),
            turning_hot=np.zeros(sizes, np.int64),
        )

    def add(self, block: Block, cold: ColdLookups) -> None:
        tally = self.tally
        missing = block.ids == layout.MISSING_ID
        unseen = block.ids == layout.UNSEEN_ID
        only_cold = cold.marks & (cold.per_sample == 1)
        for field, marks in enumerate((missing, unseen, cold.marks, only_cold)):
            tally.tables[:, field] += [np.count_nonzero(table) for table in marks]
        tally.cold_lookups[:] += np.bincount(cold.per_sample, minlength=len(tally.cold_lookups))
        if self._is_main_split:
            tally.turning_hot[:] += samples_turning_hot(block.ids, self._cuts)

        hot = cold.per_sample == 0
        clicked = np.zeros_like(hot) if block.labels is None else block.labels > 0
        flags = (np.ones_like(hot), hot, hot & ~unseen.any(axis=0), hot & clicked, ~hot & clicked)
        ends = block.row_numbers.searchsorted(self._input_ends)
        for index in np.flatnonzero(np.diff(ends, prepend=0)):
            own = slice(ends[index - 1] if index else 0, ends[index])
            sums = np.array([np.count_nonzero(flag[own]) for flag in flags])
            tally.groups[str(index)] = sums + tally.groups.get(str(index), 0)


def samples_turning_hot(ids: NDArray[np.int32], cuts: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many samples turn hot at each size of `cuts[table, size]`. Those still cold at the last are not counted."""
    needed = np.zeros(ids.shape[1], np.uint32)
    steps = 1 << cuts.shape[1].bit_length()
    for table in np.argsort(-cuts[:, -1]):  # the widest tables settle most samples
        padded = np.full(steps, np.iinfo(np.int32).max, np.int32)
        padded[: cuts.shape[1]] = cuts[table]
        _raise_needed_sizes(ids[table], padded, needed)
    return np.bincount(needed, minlength=steps)[: cuts.shape[1]]


@kernel
def _raise_needed_sizes(ids: NDArray[np.int32], cuts: NDArray[np.int32], needed: NDArray[np.uint32]) -> None:
    """Raise each sample's `needed` size to the first that holds its id. `cuts` is a power of two long."""
    for index, row in enumerate(ids):
        if row >= cuts[needed[index]]:
            size = 0
            step = len(cuts) // 2
            while step:
                size += step * (row >= cuts[np.uint32(size + step - 1)])
                step //= 2
            needed[index] = size
