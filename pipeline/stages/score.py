"""Score: a number for each value, by which the lowest become hot first.

`samples`: a sample's cost is the sum of 1 / count over its rows, and a row's score is the lowest cost of a
sample that uses it. Reserved rows are hot anyway, so they cost nothing.
`fae`: minus the row's count in a sample of the inputs, or minus infinity in a small table.
`frequency` needs no score, since ties go by falling count.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.chunks import Codes
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.jit import kernel
from hotset.pipeline.measure import levels as frequency
from hotset.pipeline.policies import fae
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.stages.count import Histograms


@dataclass(frozen=True)
class Scores:
    """`levels` counts the training samples at each level of `frequency`, for the report to compare with."""

    histograms: Histograms
    settings: DatasetSettings
    levels: NDArray[np.int64] | None = None

    def of(self, partition: Partition) -> NDArray[np.float64]:
        """Reduce what the chunks found to a score for each of a partition's values."""
        exchange, size = self.histograms.exchange, self.histograms.counted[partition.index].values
        by_samples = self.settings.selection == "samples"
        if not by_samples and fae.is_small(self.histograms.table_rows[partition.table], self.settings):
            return np.full(size, -np.inf)
        with self.histograms.open(partition) as spill:
            links, bounds, firsts = spill.read("links"), spill.read("bounds"), spill.read("firsts")
        scores = np.full(size + 1, np.inf if by_samples else 0.0)  # the last is for unlinked entries
        for index in _training_chunks(self.histograms):
            own = links[bounds[index] : bounds[index + 1]]
            with Spill(exchange.location("score", index)) as spill:
                found = spill.read(f"found{partition.table}", firsts[index], firsts[index] + len(own))
            (np.minimum if by_samples else np.subtract).at(scores, own, found)
        return scores[:-1]


def score(build: Build, histograms: Histograms, settings: DatasetSettings) -> Scores | None:
    if settings.selection == "frequency":
        return None
    chunks = _training_chunks(histograms)
    sizes = [histograms.exchange.log.chunks[index].samples for index in chunks]
    levels = build.map("score", _score_chunk, Scores(histograms, settings), chunks, weights=sizes, unit="samples")
    return Scores(histograms, settings, np.sum(levels, axis=0))


def _training_chunks(histograms: Histograms) -> list[int]:
    log = histograms.exchange.log
    return [index for index, chunk in enumerate(log.chunks) if chunk.first_row < log.train_end]


def _score_chunk(scores: Scores, index: int) -> NDArray[np.int64]:
    exchange = scores.histograms.exchange
    chunk = exchange.log.chunks[index]
    counts = exchange.replies(scores.histograms.stage, index, missing=np.int64(0))
    with Spill(chunk.location) as spill:
        _, samples, rows = chunk.select(spill, 0, exchange.log.train_end)
        codes = [spill.read(f"codes{table}", 0, samples) for table in range(len(counts))]
    if scores.settings.selection == "samples":
        found = lowest_costs(codes, counts)
    else:
        drawn = fae.is_sampled(rows, scores.settings.seed)
        found = [np.bincount(own[drawn], minlength=len(c)).astype(float) for own, c in zip(codes, counts, strict=True)]
    write_spill(exchange.location("score", index), {f"found{table}": own[1:] for table, own in enumerate(found)})
    return frequency.samples_by_level(codes, counts)


def lowest_costs(codes: list[Codes], counts: list[NDArray[np.int64]]) -> list[NDArray[np.float64]]:
    """For each table and code, the lowest cost of a sample that has it. A count of 0 marks a reserved row."""
    costs = np.zeros(len(codes[0]))
    for own_codes, own_counts in zip(codes, counts, strict=True):
        _add_costs(own_codes, (own_counts > 0) / np.maximum(own_counts, 1), costs)
    lowest = [np.full(len(own_counts), np.inf) for own_counts in counts]
    for own_codes, own_lowest in zip(codes, lowest, strict=True):
        # Floats that are not negative order as their bits do, and integers compare without a branch.
        _lower(own_codes, costs.view(np.int64), own_lowest.view(np.int64))
    return lowest


@kernel
def _add_costs(codes: Codes, cost_of_code: NDArray[np.float64], costs: NDArray[np.float64]) -> None:
    for index, code in enumerate(codes):
        costs[index] += cost_of_code[code]


@kernel
def _lower(codes: Codes, costs: NDArray[np.int64], lowest: NDArray[np.int64]) -> None:
    for index, code in enumerate(codes):
        lowest[code] = min(lowest[code], costs[index])
