"""A ranking: all tables' rows in the order of merit, on disk in consecutive *ranges* of that order.

A row's id is its place within its table, and its rank is its place overall. The hot set for any budget is then the
rows whose rank is below it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.runtime.spill import Spills


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """`routed` has each partition's rows, grouped by range. `ranges` has each range's rows, by band, table and id.

    `starts[p, r]` is where range r starts among the routed rows of partition p, and `first_ids[t, r]` is the first id
    of table t in it. Both go on to where the last range ends.
    """

    histograms: Histograms
    routed: Spills
    ranges: Spills
    starts: NDArray[np.int64]
    first_ids: NDArray[np.int64]
    has_scores: bool

    def ids_of(self, partition: Partition) -> NDArray[np.int32]:
        """The id of each of a partition's values."""
        with self.routed.open(partition.index) as spill:
            order = spill.read("order")
        ids = np.empty(len(order), np.int32)
        starts = self.starts[partition.index]
        before = np.diff(self.starts[: partition.index].sum(axis=0))
        for index in np.flatnonzero(np.diff(starts)).tolist():
            own = order[starts[index] : starts[index + 1]]
            with self.ranges.open(index) as spill:
                ids[own] = spill.read("ids", before[index], before[index] + len(own))
        return ids

    def rows_of(self, band: int, tables: range, first_id: int, end_id: int, names: list[str]) -> list[values.Values]:
        """Some of `values`, `counts`, `ranks`, `scores` and `parents`, by table and id, for some of a band's tables.

        They go from `first_id` of the first table to `end_id` of the last, without the reserved rows. If that leaves
        none, the list is empty.
        """
        firsts = self.first_ids[tables.start : tables.stop]
        wanted = firsts.copy()
        wanted[0] = wanted[0].clip(min=first_id)
        wanted[-1] = wanted[-1].clip(max=end_id)
        sizes = np.diff(wanted)
        before = np.diff(self.first_ids[self.histograms.exchange.log.bands[band].start : tables.start].sum(axis=0))
        starts = before + (wanted[0] - firsts[0])[:-1]
        pieces = []
        for index in np.flatnonzero(sizes.any(axis=0)).tolist():
            stop = starts[index] + sizes[:, index].sum()
            with self.ranges.open(index) as spill:
                pieces.append([spill.read(f"{name}{band}", starts[index], stop) for name in names])
        arrays = [values.concatenate(parts) for parts in zip(*pieces, strict=True)]
        if len(tables) == 1:
            return arrays
        table_of_row = np.tile(np.arange(len(tables)), sizes.shape[1]).repeat(sizes.T.ravel())
        order = values.group_by(table_of_row, len(tables))[0]
        return [array.take(order) for array in arrays]
