"""Scores: a number for each value, by which the lowest become hot first. Chunks find them; partitions merge them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.runtime.spill import Spills


@dataclass(frozen=True, kw_only=True)
class Scores:
    """`spills` hold what each training chunk found for its entries. `merge`, `start` and `stored` are the policy's.

    `fixed` has for each table the one score of all its rows, if they have one, and `factors` what its merged findings
    are multiplied by. `samples_by_level` counts the training samples at each level of frequency, for the report to
    compare with.
    """

    histograms: Histograms
    spills: Spills
    merge: np.ufunc
    start: float
    stored: bool
    fixed: tuple[float | None, ...]
    factors: NDArray[np.float64] | None
    samples_by_level: NDArray[np.int64]

    def of(self, partition: Partition) -> NDArray[np.float64]:
        """The score of each of a partition's values."""
        with self.histograms.open(partition) as spill:
            columns = spill.read("columns")
            links = spill.read("links").astype(np.intp)
            bounds = spill.read("bounds")
            firsts = spill.read("firsts")
        scores = np.full(len(columns) + 1, self.start)  # the last is for unlinked entries
        for index in self.histograms.exchange.log.training_chunks:
            own = links[bounds[index] : bounds[index + 1]]
            with self.spills.open(index) as spill:
                found = spill.read(f"found{partition.band}", firsts[index], firsts[index] + len(own))
            scores[own] = self.merge(scores.take(own), found)  # a chunk has each value once, and `at` holds the GIL
        if self.factors is not None:
            scores[:-1] *= self.factors[partition.tables.start :].take(columns)
        for column, table in enumerate(partition.tables):
            if (fixed := self.fixed[table]) is not None:
                scores[:-1][columns == column] = fixed
        return scores[:-1]


@dataclass(frozen=True)
class UnusedLast:
    """Scores that leave the values which training uses to their counts, and put the others in their old order.

    So what last week used outlives what has been unused for longer.
    """

    histograms: Histograms
    stored = False

    def of(self, partition: Partition) -> NDArray[np.float64]:
        with self.histograms.open(partition) as spill:
            return np.where(spill.read("counts") > 0, 0.0, spill.read("parents"))
