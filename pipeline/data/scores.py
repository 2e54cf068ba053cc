"""Scores: a number for each value, by which the lowest become hot first. Chunks find them; partitions merge them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.spill import Spills


@dataclass(frozen=True, kw_only=True)
class Scores:
    """`spills` hold what each training chunk found for its entries. `merge`, `start` and `stored` are the policy's.

    `fixed` has for each table the one score of all its rows, if they have one, and `factors` what its merged findings
    are multiplied by. `samples_by_level` counts the training samples at each level of frequency, for the report to
    compare with. `free_samples` is None unless the spills also hold loads.
    """

    histograms: Histograms
    spills: Spills
    merge: np.ufunc
    start: float
    stored: bool
    fixed: tuple[float | None, ...]
    factors: NDArray[np.float64] | None
    samples_by_level: NDArray[np.int64]
    free_samples: int | None

    def of(self, partition: Partition) -> NDArray[np.float64]:
        """The score of each of a partition's values."""
        with self.histograms.open(partition) as spill:
            columns = spill.read("columns")
        scores = np.full(len(columns) + 1, self.start)  # the last is for unlinked entries
        for links, found in self._findings(partition, "found"):
            own = links.astype(np.intp)
            scores[own] = self.merge(scores.take(own), found)  # a chunk has each value once, and `at` holds the GIL
        if self.factors is not None:
            scores[:-1] *= self.factors[partition.tables.start :].take(columns)
        for column, table in enumerate(partition.tables):
            if (fixed := self.fixed[table]) is not None:
                scores[:-1][columns == column] = fixed
        return scores[:-1]

    def loads_of(self, partition: Partition) -> NDArray[np.int64]:
        """The load of each of a partition's values."""
        loads = np.zeros(self.histograms.counted[partition.index].values.sum(), np.int64)
        for links, found in self._findings(partition, "loads"):
            _add_loads(links, found, loads)
        return loads

    def _findings(self, partition: Partition, name: str) -> Iterator[tuple[NDArray[np.int32], NDArray[Any]]]:
        """For each training chunk: the links of its entries in the partition, and what it found for them."""
        with self.histograms.open(partition) as spill:
            links = spill.read("links")
            bounds = spill.read("bounds")
            firsts = spill.read("firsts")
        for index in self.histograms.exchange.log.training_chunks:
            own = links[bounds[index] : bounds[index + 1]]
            with self.spills.open(index) as spill:
                yield own, spill.read(f"{name}{partition.band}", firsts[index], firsts[index] + len(own))


@kernel
def _add_loads(links: NDArray[np.int32], found: NDArray[np.int64], loads: NDArray[np.int64]) -> None:
    for entry, link in enumerate(links):
        if 0 <= link < len(loads):
            loads[np.uint32(link)] += found[entry]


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
