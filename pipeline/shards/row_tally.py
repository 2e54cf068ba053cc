"""A tally of the vocabulary: where the hot set ends in each table, and the rows and lookups by rank and by count."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.shards.choose import HotSet
from hotset.pipeline.values import sum_by
from hotset.pipeline.vocab.levels import LEVELS, levels_of
from hotset.pipeline.vocab.stored import Vocabulary, reserved_rows
from hotset.schemas.manifest import VocabularyPart

COUNT_BINS = 48


@dataclass(frozen=True)
class _PartTally:
    """Of one part of one table, so the fields of `RowTally` without their axis for the tables."""

    cuts: NDArray[np.int64]
    lookups: NDArray[np.int64]
    levels: NDArray[np.int64]
    histograms: NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class RowTally:
    """Of a whole vocabulary, against a hot set. `size` is an index into `hot_set.sizes`.

    cuts[table, size]: the rows of a table that are hot at a size, and so the first id that is not.
    lookups[size]: the lookups of all rows that are hot at a size.
    levels[0 or 1, level]: the rows, or their lookups, at a level of frequency.
    histograms[table, 0 or 1, n]: the rows, or their lookups, with a count from 2^n up to 2^(n + 1).
    """

    vocabulary: Vocabulary
    hot_set: HotSet
    cuts: NDArray[np.int64]
    lookups: NDArray[np.int64]
    levels: NDArray[np.int64]
    histograms: NDArray[np.int64]

    @property
    def hot_rows(self) -> NDArray[np.int64]:
        """How many of each table's rows are in the hot set."""
        return self.cuts[:, self.hot_set.sizes.searchsorted(self.hot_set.rows)]


def tally_rows(runner: Runner, vocabulary: Vocabulary, hot_set: HotSet) -> RowTally:
    tally_part = partial(_tally_part, vocabulary, hot_set.sizes)
    parts = runner.map("tally", tally_part, vocabulary.parts, weights=[part.rows for part in vocabulary.parts])
    tables = vocabulary.by_table(parts)
    return RowTally(
        vocabulary=vocabulary,
        hot_set=hot_set,
        cuts=np.array([sum(part.cuts for part in table) for table in tables]),
        lookups=np.sum([part.lookups for part in parts], axis=0),
        levels=np.sum([part.levels for part in parts], axis=0),
        histograms=np.array([sum(part.histograms for part in table) for table in tables]),
    )


def _tally_part(vocabulary: Vocabulary, sizes: NDArray[np.int64], part: VocabularyPart) -> _PartTally:
    counts, ranks = vocabulary.read(part, "count", "rank")
    cuts = ranks.searchsorted(sizes)
    reserved = reserved_rows(part)
    used = counts[reserved:][counts[reserved:] > 0]  # `--extends` keeps rows that training does not use
    distinct, rows = np.unique(used, return_counts=True)
    level = levels_of(distinct, vocabulary.table_of(part), len(vocabulary.tables))
    levels = np.array([sum_by(level, amounts, LEVELS) for amounts in (rows, rows * distinct)])
    levels[:, -1] += reserved, counts[:reserved].sum()
    bins = np.frexp(distinct)[1].astype(np.intp) - 1
    histograms = np.array([sum_by(bins, amounts, COUNT_BINS) for amounts in (rows, rows * distinct)])
    return _PartTally(cuts, np.concatenate([[0], np.cumsum(counts)])[cuts], levels, histograms)
