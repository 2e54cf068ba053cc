"""A ranking: all tables' rows in the order of merit, on disk in consecutive *ranges* of that order.

A row's id is its place within its table, and its rank is its place overall. The hot set for any budget is then the
rows whose rank is below it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.runtime.spill import Spills
from hotset.schemas import layout


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """`routed` has each partition's rows, grouped by range, and `ranges` each range's rows, sorted.

    `starts[p, r]` is where range r starts among the routed rows of partition p, and `tables[p]` is its table.
    """

    histograms: Histograms
    routed: Spills
    ranges: Spills
    starts: NDArray[np.int64]
    tables: NDArray[np.int64]
    has_scores: bool

    def first_ids(self, table: int) -> NDArray[np.int64]:
        """A table's first id in each range, and its number of rows."""
        return np.asarray(self.starts[self.tables == table].sum(axis=0) + layout.RESERVED_ROWS)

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

    def rows_of(self, table: int, first_id: int, end_id: int, names: list[str]) -> Iterator[list[values.Values]]:
        """Some of `values`, `counts`, `ranks` and `scores` for a range of a table's ids, a piece at a time."""
        firsts = self.first_ids(table)
        for index in range(len(firsts) - 1):
            start = max(first_id, firsts[index])
            stop = min(end_id, firsts[index + 1])
            if start < stop:
                with self.ranges.open(index) as spill:
                    yield [spill.read(f"{name}{table}", start - firsts[index], stop - firsts[index]) for name in names]
