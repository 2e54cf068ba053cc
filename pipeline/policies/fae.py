"""FAE's calibrator (Adnan et al., VLDB 2022, section 3): sample the inputs, then search for a threshold.

Every table has one access for each sample, so the paper's `t` is one least sampled count for all of them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.report.coverage import Calibration
from hotset.pipeline.settings import DatasetSettings

SAMPLING_RATE = 0.05
SMALL_TABLE_BYTES = 10**6
CHUNK_ROWS, DRAWN_CHUNKS = 1024, 35
STUDENT_T = 3.601
"""For a two-sided 99.9% interval from 35 chunks."""

ALWAYS = 1 << 62
"""The sampled count of rows that are hot at any threshold: the reserved ones, and those of small tables."""


def is_small(table_rows: int, settings: DatasetSettings) -> bool:
    return table_rows * settings.row_bytes < SMALL_TABLE_BYTES


def is_sampled(rows: NDArray[np.int64], seed: int) -> NDArray[np.bool_]:
    """Depends on the row and the seed alone, not on the chunk."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return values.scramble(rows.view(np.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15) + salt) < int(SAMPLING_RATE * 2**64)


class TableCounters:
    """A table's sampled counts, as runs: `counts` falls, and `rows[n]` consecutive ids have `counts[n]`."""

    def __init__(self, counts: NDArray[np.int64], rows: NDArray[np.int64], generator: np.random.Generator) -> None:
        self._counts, self._rows, self._size = counts, rows, int(rows.sum())
        self._chunks = None
        if self._size > DRAWN_CHUNKS * CHUNK_ROWS:
            # Ids are sorted by count. Chunks of a shuffled table are a fair sample, and these are such chunks.
            ids = generator.choice(self._size, (DRAWN_CHUNKS, CHUNK_ROWS), replace=False)
            self._chunks = counts[np.cumsum(rows).searchsorted(ids, side="right")]

    def exact(self, least_count: int) -> int:
        return int(self._rows[self._counts >= least_count].sum())

    def estimate(self, least_count: int) -> tuple[float, float]:
        """The hot rows as the drawn chunks suggest, and that estimate's variance."""
        if self._chunks is None:
            return self.exact(least_count), 0.0
        hot, chunks = (self._chunks >= least_count).sum(axis=1), self._size / CHUNK_ROWS
        # Where the chunks hold next to no hot row, their deviation is 0 and would claim certainty.
        variance = max(hot.var(ddof=1), 4 / DRAWN_CHUNKS)
        return chunks * hot.mean(), chunks * (chunks - DRAWN_CHUNKS) * variance / DRAWN_CHUNKS


def calibrate(tables: list[TableCounters], budget_rows: int, samples: int) -> Calibration:
    """Bisect for the lowest threshold whose estimated hot set fits the budget."""
    low, high = 0, samples + 1
    while low < high:
        middle = (low + high) // 2
        fits = round(sum(table.estimate(middle)[0] for table in tables)) <= budget_rows
        low, high = (low, middle) if fits else (middle + 1, high)
    size, variance = np.sum([table.estimate(low) for table in tables], axis=0)
    return Calibration(
        least_count=low,
        threshold=low / (samples * SAMPLING_RATE),
        estimate=round(size),
        margin=math.ceil(STUDENT_T * math.sqrt(variance)),
        exact=sum(table.exact(low) for table in tables),
    )
