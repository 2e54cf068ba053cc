"""A tally of samples: which are hot, at which budgets, and because of which tables."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.samples import Block
from hotset.pipeline.jit import kernel
from hotset.schemas import layout

GROUP_FIELDS = ("samples", "hot", "hot_and_seen", "hot_clicks", "cold_clicks")
TABLE_FIELDS = ("missing", "unseen", "cold", "only_cold")


@dataclass(frozen=True)
class Tally:
    """Of one window.

    groups: GROUP_FIELDS for each input, by its index. `hot_and_seen` samples are hot and have no unseen id.
    tables[table]: TABLE_FIELDS. `only_cold` counts the samples that no other table makes cold.
    cold_lookups[n]: the samples with n cold lookups.
    rungs[rung]: the samples that turn hot at a rung. Only the main split has them.
    """

    split: str
    groups: dict[str, NDArray[np.int64]]
    tables: NDArray[np.int64]
    cold_lookups: NDArray[np.int64]
    rungs: NDArray[np.int64]


@dataclass(frozen=True)
class Yardstick:
    """What samples are measured against. `cuts` is as in the census, and `input_ends` are rows."""

    hot_rows: NDArray[np.int64]
    cuts: NDArray[np.int64]
    input_ends: NDArray[np.int64]
    main_split: str

    def blank(self, split: str) -> Tally:
        tables, rungs = self.cuts.shape
        shapes = ((tables, len(TABLE_FIELDS)), tables + 1, rungs)
        return Tally(split, {}, *(np.zeros(shape, np.int64) for shape in shapes))

    def measure(self, block: Block, tally: Tally) -> NDArray[np.bool_]:
        """Add a block to a tally, and return which of its samples are hot."""
        cold = block.ids >= self.hot_rows.astype(np.int32)[:, None]
        cold_lookups, unseen = cold.sum(axis=0, dtype=np.uint16), block.ids == layout.UNSEEN_ID
        for field, marks in enumerate((block.ids == layout.MISSING_ID, unseen, cold, cold & (cold_lookups == 1))):
            tally.tables[:, field] += [np.count_nonzero(table) for table in marks]
        hot = cold_lookups == 0
        tally.cold_lookups[:] += np.bincount(cold_lookups, minlength=len(tally.cold_lookups))
        if tally.split == self.main_split:
            tally.rungs[:] += samples_by_rung(block.ids, self.cuts)

        clicked = np.zeros_like(hot) if block.labels is None else block.labels > 0
        flags = (np.ones_like(hot), hot, hot & ~unseen.any(axis=0), hot & clicked, ~hot & clicked)
        ends = block.rows.searchsorted(self.input_ends)
        for index in np.flatnonzero(np.diff(ends, prepend=0)):
            own = slice(ends[index - 1] if index else 0, ends[index])
            sums = np.array([np.count_nonzero(flag[own]) for flag in flags])
            tally.groups[str(index)] = sums + tally.groups.get(str(index), 0)
        return hot  # type: ignore[no-any-return]


def samples_by_rung(ids: NDArray[np.int32], cuts: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many samples turn hot at each rung. Those that are cold at the last are not counted."""
    rungs = np.zeros(ids.shape[1], np.uint32)
    steps = 1 << cuts.shape[1].bit_length()
    for table in np.argsort(-cuts[:, -1]):  # the widest tables settle most samples
        padded = np.full(steps, np.iinfo(np.int32).max, np.int32)
        padded[: cuts.shape[1]] = cuts[table]
        _climb(ids[table], padded, rungs)
    return np.bincount(rungs, minlength=steps)[: cuts.shape[1]]


@kernel
def _climb(ids: NDArray[np.int32], cuts: NDArray[np.int32], rungs: NDArray[np.uint32]) -> None:
    """Raise each sample to the first rung that holds its id. `cuts` is a power of two long."""
    for index, row in enumerate(ids):
        if row >= cuts[rungs[index]]:
            rung, step = 0, len(cuts) // 2
            while step:
                rung += step * (row >= cuts[np.uint32(rung + step - 1)])
                step //= 2
            rungs[index] = rung
