"""A census of the vocabulary: its rows and their training lookups, by rank and by count."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.measure import levels as frequency
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.stages.vocabulary import Vocabulary, reserved_rows
from hotset.schemas.manifest import VocabularyPart

COUNT_BINS = 48


@dataclass(frozen=True)
class Census:
    """Of one part, or added up. Only in the sum do `cuts` and `histograms` have an axis for the tables.

    cuts[table, rung]: the rows of a table that are hot at a rung, and so the first id that is not.
    lookups[rung]: the lookups of all rows that are hot at a rung.
    levels[0 or 1, level]: the rows, or their lookups, at a level of `frequency`.
    histograms[table, 0 or 1, n]: the rows, or their lookups, with a count from 2^n up to 2^(n + 1).
    """

    cuts: NDArray[np.int64]
    lookups: NDArray[np.int64]
    levels: NDArray[np.int64]
    histograms: NDArray[np.int64]


def take_census(run: Runner, vocabulary: Vocabulary, ladder: NDArray[np.int64], name: str = "census") -> Census:
    sizes = [part.rows for part in vocabulary.parts]
    found = run.map(name, _census_of_part, (vocabulary, ladder), vocabulary.parts, weights=sizes)
    by_table: dict[str, list[Census]] = {table: [] for table in vocabulary.tables}
    for part, census in zip(vocabulary.parts, found, strict=True):
        by_table[part.table].append(census)
    return Census(
        cuts=np.array([sum(census.cuts for census in parts) for parts in by_table.values()]),
        lookups=np.sum([census.lookups for census in found], axis=0),
        levels=np.sum([census.levels for census in found], axis=0),
        histograms=np.array([sum(census.histograms for census in parts) for parts in by_table.values()]),
    )


def _census_of_part(context: tuple[Vocabulary, NDArray[np.int64]], part: VocabularyPart) -> Census:
    vocabulary, ladder = context
    counts, ranks = vocabulary.read(part, "count", "rank")
    cuts = ranks.searchsorted(ladder)
    reserved = reserved_rows(part)
    distinct, rows = np.unique(counts[reserved:], return_counts=True)
    level = frequency.levels_of(distinct, vocabulary.tables.index(part.table), len(vocabulary.tables))
    levels = np.array([frequency.sum_by(level, amounts, frequency.LEVELS) for amounts in (rows, rows * distinct)])
    levels[:, -1] += reserved, counts[:reserved].sum()
    bins = np.frexp(distinct)[1].astype(np.intp) - 1
    histograms = np.array([frequency.sum_by(bins, amounts, COUNT_BINS) for amounts in (rows, rows * distinct)])
    return Census(cuts, np.concatenate([[0], np.cumsum(counts)])[cuts], levels, histograms)
