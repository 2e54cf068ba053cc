"""A tally of the vocabulary: its rows and their training lookups, by rank and by count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.hot_set import HotSet
from hotset.pipeline.data.vocabulary import Vocabulary, reserved_rows
from hotset.pipeline.measure.levels import LEVELS, levels_of
from hotset.pipeline.values import sum_by
from hotset.schemas.manifest import VocabularyPart

COUNT_BINS = 48


@dataclass(frozen=True)
class PartTally:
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


def tally_part(vocabulary: Vocabulary, part: VocabularyPart, sizes: NDArray[np.int64]) -> PartTally:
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
    return PartTally(cuts, np.concatenate([[0], np.cumsum(counts)])[cuts], levels, histograms)


def add_up(vocabulary: Vocabulary, hot_set: HotSet, parts: Sequence[PartTally]) -> RowTally:
    tables = vocabulary.by_table(parts)
    return RowTally(
        vocabulary=vocabulary,
        hot_set=hot_set,
        cuts=np.array([sum(part.cuts for part in table) for table in tables]),
        lookups=np.sum([part.lookups for part in parts], axis=0),
        levels=np.sum([part.levels for part in parts], axis=0),
        histograms=np.array([sum(part.histograms for part in table) for table in tables]),
    )
