"""A tally of samples: which are hot, at which sizes of the hot set, and because of which tables."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.samples import Block, Samples, main_split
from hotset.pipeline.jit import kernel
from hotset.pipeline.values import count_by
from hotset.schemas.layout import MISSING_ID, UNSEEN_ID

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
    """Fills a window's `tally`, a block at a time. `cuts` and `hot_rows` are as in a `RowTally`."""

    def __init__(self, samples: Samples, split: str, cuts: NDArray[np.int64], hot_rows: NDArray[np.int64]) -> None:
        self._cuts = cuts
        self._hot_rows = hot_rows.astype(np.int32)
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

    def add(self, block: Block, cold_lookups: NDArray[np.uint16]) -> None:
        """`cold_lookups` has each sample's number of them."""
        tally = self.tally
        has_unseen = np.zeros(len(cold_lookups), np.bool_)
        _count_lookups(block.ids, self._hot_rows, cold_lookups, tally.tables, has_unseen)
        tally.cold_lookups[:] += count_by(cold_lookups, len(tally.cold_lookups))
        if self._is_main_split:
            tally.turning_hot[:] += samples_turning_hot(block.ids, self._cuts)

        hot = cold_lookups == 0
        clicked = np.zeros_like(hot) if block.labels is None else block.labels > 0
        flags = (np.ones_like(hot), hot, hot & ~has_unseen, hot & clicked, ~hot & clicked)
        ends = block.row_numbers.searchsorted(self._input_ends)
        for index in np.flatnonzero(np.diff(ends, prepend=0)):
            own = slice(ends[index - 1] if index else 0, ends[index])
            sums = np.array([np.count_nonzero(flag[own]) for flag in flags])
            tally.groups[str(index)] = sums + tally.groups.get(str(index), 0)


@kernel
def _count_lookups(
    ids: NDArray[np.int32],
    hot_rows: NDArray[np.int32],
    cold_lookups: NDArray[np.uint16],
    totals: NDArray[np.int64],
    has_unseen: NDArray[np.bool_],
) -> None:
    """Add each table's TABLE_FIELDS to `totals`. The sums stay in 32 bits, of which more fit in a vector."""
    for table in range(len(ids)):
        missing = unseen = cold = only_cold = np.int32(0)
        for sample in range(ids.shape[1]):
            id_ = ids[table, sample]
            missing = np.int32(missing + (id_ == MISSING_ID))
            unseen = np.int32(unseen + (id_ == UNSEEN_ID))
            cold = np.int32(cold + (id_ >= hot_rows[table]))
            only_cold = np.int32(only_cold + ((id_ >= hot_rows[table]) & (cold_lookups[sample] == 1)))
        for field, count in enumerate((missing, unseen, cold, only_cold)):
            totals[table, field] += count
        for sample in range(ids.shape[1] if unseen else 0):
            has_unseen[sample] |= ids[table, sample] == UNSEEN_ID


def samples_turning_hot(ids: NDArray[np.int32], cuts: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many samples turn hot at each size of `cuts[table, size]`. Those still cold at the last are not counted."""
    tables, sizes = cuts.shape
    padded = np.full((tables, 1 << sizes.bit_length()), np.iinfo(np.int32).max, np.int32)
    padded[:, :sizes] = cuts
    needed = np.zeros(ids.shape[1], np.uint32)
    widest_first = np.argsort(-cuts[:, -1])  # those settle most samples
    _raise_needed_sizes(ids, padded, widest_first, needed)
    return count_by(needed, padded.shape[1])[:sizes]


@kernel
def _raise_needed_sizes(
    ids: NDArray[np.int32], cuts: NDArray[np.int32], tables: NDArray[np.intp], needed: NDArray[np.uint32]
) -> None:
    """Raise each sample's `needed` size to the first that holds its ids. A table's `cuts` are a power of two long."""
    for table in tables:
        own = cuts[table]
        for index, row in enumerate(ids[table]):
            if row >= own[needed[index]]:
                size = 0
                step = len(own) // 2
                while step:
                    size += step * (row >= own[np.uint32(size + step - 1)])
                    step //= 2
                needed[index] = size
