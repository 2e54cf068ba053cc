"""Score: a number for each value, by which the lowest become hot first.

The policy looks at each chunk's training samples, and notes a finding for each dictionary entry. Each partition then
merges the findings for its values. It adds up their loads likewise, from which the best possible follows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.excerpts import open_excerpt
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Array, Spills
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.vocab.count import Histograms
from hotset.pipeline.vocab.levels import samples_by_level
from hotset.pipeline.vocab.loads import BINS, Loads, bins_of
from hotset.pipeline.vocab.partitions import Partition
from hotset.pipeline.vocab.policies import Policy, Scoring, TrainingChunk
from hotset.pipeline.vocab.rows import Rows


@dataclass(frozen=True)
class _Found:
    """For each band, what a chunk found for its entries."""

    scores: Sequence[Array]
    loads: Sequence[Array]


@dataclass(frozen=True)
class _Scored:
    samples_by_level: NDArray[np.int64]
    free_samples: int


@dataclass(frozen=True)
class _Merged:
    scores: Array


@dataclass(frozen=True, kw_only=True)
class Scores:
    """`stored` is the policy's. `loads` is None unless the policy spreads any.

    `samples_by_level` counts the training samples at each level of frequency, for the report to compare with.
    """

    spills: Spills[_Merged]
    stored: bool
    loads: Loads | None
    samples_by_level: NDArray[np.int64]

    def of(self, partition: Partition, rows: Rows) -> NDArray[np.float64]:
        """The score of each of a partition's rows."""
        with self.spills.open(partition.index) as merged:
            scores: NDArray[np.float64] = merged.scores[:]
        return scores


@dataclass(frozen=True)
class _Scoring:
    histograms: Histograms
    policy: Scoring
    settings: DatasetSettings
    found: Spills[_Found]
    merged: Spills[_Merged]


def score(build: Build, histograms: Histograms, policy: Policy, settings: DatasetSettings) -> Scores | None:
    """None if the policy goes by counts alone."""
    if policy.scoring is None:
        return None
    exchange = histograms.exchange
    chunks = exchange.log.training_chunks
    scoring = _Scoring(
        histograms, policy.scoring, settings, build.spills("score", _Found), build.spills("merge", _Merged)
    )
    sizes = [exchange.log.chunks[index].samples for index in chunks]
    scored = build.map("score", partial(_score_chunk, scoring), chunks, weights=sizes, unit="samples")
    tallies = build.map("merge", partial(_merge, scoring), exchange.partitions, weights=exchange.weights)
    build.discard(scoring.found)
    return Scores(
        spills=scoring.merged,
        stored=policy.scoring.stored,
        loads=Loads.of(tallies, sum(each.free_samples for each in scored)) if policy.scoring.spreads_loads else None,
        samples_by_level=np.sum([each.samples_by_level for each in scored], axis=0),
    )


def _score_chunk(scoring: _Scoring, index: int) -> _Scored:
    exchange = scoring.histograms.exchange
    (counts,) = exchange.replies(scoring.histograms.spills, range(index, index + 1), missing=np.int64(0))
    with open_excerpt(exchange.log, exchange.log.chunks[index], "train") as excerpt:
        lookups = excerpt.lookups()
    found = scoring.policy.of_chunk(TrainingChunk(excerpt.row_numbers, lookups, counts), scoring.settings)
    scoring.found.write(index, _Found([own[1:] for own in found.scores], [own[1:] for own in found.loads]))
    return _Scored(samples_by_level(len(excerpt), lookups, counts), found.free_samples)


def _merge(scoring: _Scoring, partition: Partition) -> NDArray[np.int64]:
    """Returns a tally of the loads."""
    policy = scoring.policy
    with scoring.histograms.open(partition) as histogram:
        columns = histogram.rows.columns[:]
        links = histogram.links[:].astype(np.intp)
        bounds = histogram.bounds[:].tolist()
        firsts = histogram.firsts[:].tolist()
    scores = np.full(len(columns) + 1, policy.start)  # the last is for unlinked entries
    loads = np.zeros(len(columns), np.int64)
    for index in scoring.histograms.exchange.log.training_chunks:
        own = links[bounds[index] : bounds[index + 1]]
        entries = slice(firsts[index], firsts[index] + len(own))
        with scoring.found.open(index) as found:
            # A chunk has each value once, and `merge.at` would hold the GIL.
            scores[own] = policy.merge(scores.take(own), found.scores[partition.band][entries])
            if policy.spreads_loads:
                _add_loads(own, found.loads[partition.band][entries], loads)
    scoring.merged.write(partition.index, _Merged(_by_table(scoring, partition, columns, scores[:-1])))
    return tally_loads(loads)


def _by_table(
    scoring: _Scoring, partition: Partition, columns: NDArray[np.uint8], scores: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The scores after what the policy has to say of whole tables."""
    policy = scoring.policy
    if policy.factors:
        scores *= policy.factors(scoring.histograms.lookups)[partition.tables.start :].take(columns)
    if policy.of_table:
        table_rows = scoring.histograms.table_rows
        for column, table in enumerate(partition.tables):
            if (fixed := policy.of_table(table_rows[table], scoring.settings)) is not None:
                scores[columns == column] = fixed
    return scores


@kernel
def _add_loads(links: NDArray[np.intp], found: NDArray[np.int64], loads: NDArray[np.int64]) -> None:
    for entry, link in enumerate(links):
        if 0 <= link < len(loads):
            loads[np.uint32(link)] += found[entry]


def tally_loads(loads: NDArray[np.int64]) -> NDArray[np.int64]:
    """[0 or 1, bin]: how many of these rows are in each bin, or the sum of their loads. Unused rows are in none."""
    loads = loads[loads > 0]
    bins = bins_of(loads)
    return np.array([values.count_by(bins, BINS), values.sum_by(bins, loads, BINS)])
