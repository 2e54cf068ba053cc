"""Score: a number for each value, by which the lowest become hot first.

The policy looks at each chunk's training samples, and notes a finding for each dictionary entry. A partition merges the
findings for its values when it needs their scores. It adds up their loads likewise, which give the best possible.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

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


@dataclass(frozen=True, kw_only=True)
class Scores:
    """`samples_by_level` counts the training samples at each level of frequency, for the report to compare with."""

    histograms: Histograms
    spills: Spills[_Found]
    scoring: Scoring
    settings: DatasetSettings
    samples_by_level: NDArray[np.int64]
    free_samples: int

    @property
    def stored(self) -> bool:
        return self.scoring.stored

    def of(self, partition: Partition, rows: Rows) -> NDArray[np.float64]:
        """The score of each of a partition's rows."""
        scoring = self.scoring
        scores = np.full(len(rows) + 1, scoring.start)  # the last is for unlinked entries
        for links, found, own in self.findings(partition):
            places = links.astype(np.intp)
            # A chunk has each value once, and `merge.at` would hold the GIL.
            scores[places] = scoring.merge(scores.take(places), found.scores[partition.band][own])
        scores = scores[:-1]
        if scoring.factors:
            scores *= scoring.factors(self.histograms.lookups)[partition.tables.start :].take(rows.columns)
        if scoring.of_table:
            table_rows = self.histograms.table_rows
            for column, table in enumerate(partition.tables):
                if (fixed := scoring.of_table(table_rows[table], self.settings)) is not None:
                    scores[rows.columns == column] = fixed
        return scores

    def findings(self, partition: Partition) -> Iterator[tuple[NDArray[np.int32], _Found, slice]]:
        """For each training chunk: the links of its entries in the partition, its findings, and which are for those."""
        with self.histograms.open(partition) as histogram:
            links = histogram.links[:]
            bounds = histogram.bounds[:].tolist()
            firsts = histogram.firsts[:].tolist()
        for index in self.histograms.exchange.log.training_chunks:
            own = links[bounds[index] : bounds[index + 1]]
            with self.spills.open(index) as found:
                yield own, found, slice(firsts[index], firsts[index] + len(own))


def score(build: Build, histograms: Histograms, policy: Policy, settings: DatasetSettings) -> Scores | None:
    """None if the policy goes by counts alone."""
    if policy.scoring is None:
        return None
    log = histograms.exchange.log
    spills = build.spills("score", _Found)
    score_chunk = partial(_score_chunk, histograms, spills, policy.scoring, settings)
    sizes = [log.chunks[index].samples for index in log.training_chunks]
    scored = build.map(spills.stage, score_chunk, log.training_chunks, weights=sizes, unit="samples")
    return Scores(
        histograms=histograms,
        spills=spills,
        scoring=policy.scoring,
        settings=settings,
        samples_by_level=np.sum([each.samples_by_level for each in scored], axis=0),
        free_samples=sum(each.free_samples for each in scored),
    )


def _score_chunk(
    histograms: Histograms, spills: Spills[_Found], scoring: Scoring, settings: DatasetSettings, index: int
) -> _Scored:
    log = histograms.exchange.log
    counts = histograms.exchange.replies(histograms.spills, index, missing=np.int64(0))
    with open_excerpt(log, log.chunks[index], "train") as excerpt:
        lookups = [excerpt.lookups(band) for band in range(len(log.bands))]
    found = scoring.of_chunk(TrainingChunk(excerpt.row_numbers, lookups, counts), settings)
    spills.write(index, _Found([own[1:] for own in found.scores], [own[1:] for own in found.loads]))
    return _Scored(samples_by_level(len(excerpt), lookups, counts), found.free_samples)


def bound(build: Build, scores: Scores | None) -> Loads | None:
    """None unless the policy spreads loads."""
    if scores is None or not scores.scoring.spreads_loads:
        return None
    exchange = scores.histograms.exchange
    tallies = build.map("bound", partial(_tally_partition, scores), exchange.partitions, weights=exchange.weights)
    return Loads.of(tallies, scores.free_samples)


def _tally_partition(scores: Scores, partition: Partition) -> NDArray[np.int64]:
    loads = np.zeros(scores.histograms.counted[partition.index].values.sum(), np.int64)
    for links, found, own in scores.findings(partition):
        _add_loads(links, found.loads[partition.band][own], loads)
    return tally_loads(loads)


@kernel
def _add_loads(links: NDArray[np.int32], found: NDArray[Any], loads: NDArray[np.int64]) -> None:
    for entry, link in enumerate(links):
        if 0 <= link < len(loads):
            loads[np.uint32(link)] += found[entry]


def tally_loads(loads: NDArray[np.int64]) -> NDArray[np.int64]:
    """[0 or 1, bin]: how many of these rows are in each bin, or the sum of their loads. Unused rows are in none."""
    loads = loads[loads > 0]
    bins = bins_of(loads)
    return np.array([values.count_by(bins, BINS), values.sum_by(bins, loads, BINS)])
