"""Rank: all tables' rows in one order of merit.

A row's id is its place within its table, and its rank is its place overall. The hot set for any budget is then the
rows whose rank is below it.

This is a sample sort on disk: partitions draw a few rows, those fix the bounds of consecutive *ranges* of the order,
partitions route their rows to the ranges, and each range is sorted in memory.
"""

import collections
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.resources import PROCESS_BYTES, THREAD_BYTES
from hotset.pipeline.runtime.spill import Array, Spills
from hotset.pipeline.units import format_bytes
from hotset.pipeline.vocab import merit
from hotset.pipeline.vocab.count import Histograms
from hotset.pipeline.vocab.merit import Merit
from hotset.pipeline.vocab.partitions import Partition, sum_by_table
from hotset.pipeline.vocab.rows import Rows
from hotset.pipeline.vocab.score import Scores
from hotset.schemas import layout
from hotset.schemas.errors import InputError

_DRAWS_PER_RANGE = 128
_BYTES_PER_DRAW = 1024
_COPIES_IN_A_SORT = 4
"""A task holds a range's text about this many times over."""


class Scorer(Protocol):
    @property
    def stored(self) -> bool:
        """Whether the vocabulary is to keep the scores."""

    def of(self, partition: Partition, rows: Rows) -> NDArray[np.float64]: ...


@dataclass(frozen=True)
class _Routed:
    """A partition's `rows`, grouped by range; and in the histogram's order, the range of each."""

    rows: Rows
    ranges: Array


@dataclass(frozen=True)
class _Range:
    """The `ids` of its rows in the order in which they were routed, and each band's rows by table and id."""

    ids: Array
    bands: Mapping[int, Rows]


@dataclass(frozen=True, kw_only=True)
class Ranking:
    """`starts[p, r]` is where range r starts among the routed rows of partition p.

    `first_ids[t, r]` is the first id of table t in range r. Both go on to where the last range ends.
    """

    histograms: Histograms
    routed: Spills[_Routed]
    ranges: Spills[_Range]
    starts: NDArray[np.int64]
    first_ids: NDArray[np.int64]
    keeps_scores: bool

    def ids_of(self, partition: Partition) -> NDArray[np.int32]:
        """The id of each of a partition's values."""
        starts = self.starts[partition.index]
        with self.routed.open(partition.index) as routed:
            order = values.group_by(routed.ranges[:], len(starts) - 1)[0]
        ids = np.empty(len(order), np.int32)
        before = np.diff(self.starts[: partition.index].sum(axis=0))
        for index in np.flatnonzero(np.diff(starts)).tolist():
            own = order[starts[index] : starts[index + 1]]
            with self.ranges.open(index) as ranked:
                ids[own] = ranked.ids[before[index] : before[index] + len(own)]
        return ids

    def rows_of(self, band: int, tables: range, first_id: int, end_id: int) -> Rows | None:
        """Those of some of a band's tables, by table and id, if there are any.

        They go from `first_id` of the first table to `end_id` of the last, without the reserved rows.
        """
        firsts = self.first_ids[tables.start : tables.stop]
        wanted = firsts.copy()
        wanted[0] = wanted[0].clip(min=first_id)
        wanted[-1] = wanted[-1].clip(max=end_id)
        sizes = np.diff(wanted).sum(axis=0)
        band_tables = self.histograms.exchange.log.bands[band]
        starts = np.diff(self.first_ids[band_tables.start : tables.start].sum(axis=0)) + (wanted[0] - firsts[0])[:-1]
        pieces = []
        for index in np.flatnonzero(sizes).tolist():
            with self.ranges.open(index) as ranked:
                pieces.append(ranked.bands[band][starts[index] : starts[index] + sizes[index]])
        if not pieces:
            return None
        rows = Rows.concatenate(pieces)
        return rows if len(tables) == 1 else rows.take(values.group_by(rows.columns, len(band_tables))[0])


def rank(build: Build, histograms: Histograms, scores: Scorer | None, prefix: str = "") -> Ranking:
    """It uses up `scores`. Without any, rows go by falling count. `prefix` tells a build's rankings apart."""
    exchange = histograms.exchange
    rows_of = partial(_scored_rows, histograms, scores)
    stride = max(build.geometry.range_rows // _DRAWS_PER_RANGE, 1)
    drawn = build.map(f"{prefix}draw", partial(_draw, rows_of, stride), exchange.partitions, weights=exchange.weights)
    bounds = _bounds_of_ranges(build, histograms, drawn, stride)

    routed = build.spills(f"{prefix}route", _Routed)
    route = partial(_route, rows_of, bounds, routed)
    starts = build.map(routed.stage, route, exchange.partitions, weights=exchange.weights)
    if isinstance(scores, Scores):
        build.discard(scores.spills)

    ranking = Ranking(
        histograms=histograms,
        routed=routed,
        ranges=build.spills(f"{prefix}sort", _Range),
        starts=np.array([by_table.sum(axis=0) for by_table in starts]),
        first_ids=sum_by_table(exchange.partitions, starts) + layout.RESERVED_ROWS,
        keeps_scores=scores is not None and scores.stored,
    )
    sizes = np.diff(ranking.starts.sum(axis=0)).tolist()
    build.map(ranking.ranges.stage, partial(_sort, ranking), range(len(sizes)), weights=sizes, unit="rows")
    return ranking


def _scored_rows(histograms: Histograms, scores: Scorer | None, partition: Partition) -> Rows:
    with histograms.open(partition) as histogram:
        rows = histogram.rows[:]
    return replace(rows, scores=scores.of(partition, rows)) if scores else rows


def _bounds_of_ranges(build: Build, histograms: Histograms, drawn: list[list[Merit]], stride: int) -> list[Merit]:
    draws = sorted(row for rows in drawn for row in rows)
    worth = _worth(np.array([len(row.text.encode()) for row in draws], np.int64))
    _check_alike_texts_fit(build, histograms, draws, worth * stride)
    range_of_draw = (np.cumsum(worth) - worth) // _DRAWS_PER_RANGE
    return [draws[index + 1] for index in np.flatnonzero(np.diff(range_of_draw))]


def _worth(text_bytes: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many draws one of this length stands for. Long texts are drawn seldom, as all draws meet in memory."""
    kept_bytes: NDArray[np.int64] = text_bytes.clip(1, merit.BOUND_CHARACTERS)
    return (kept_bytes - 1) // _BYTES_PER_DRAW + 1


def _check_alike_texts_fit(
    build: Build, histograms: Histograms, draws: list[Merit], weights: NDArray[np.int64]
) -> None:
    """Equal draws stand for rows that no bound can part."""
    alike = collections.Counter[Merit]()
    for row, weight in zip(draws, weights.tolist(), strict=True):
        if len(row.text) == merit.BOUND_CHARACTERS:
            alike[row] += weight * values.TEXT_BYTES_PER_WEIGHT
    if build.options.scheduler:
        room = THREAD_BYTES * build.geometry.scale
    else:
        room = (build.options.memory_bytes - PROCESS_BYTES) // build.executor.threads
    for row, size in alike.most_common(1):
        if _COPIES_IN_A_SORT * size > room:
            column = histograms.exchange.log.schema.tables[row.table].name
            need_mib = math.ceil((PROCESS_BYTES + _COPIES_IN_A_SORT * size) / 2**20)
            raise InputError(
                f"The column {column} has about {format_bytes(size)} of values that share their first "
                f"{merit.BOUND_CHARACTERS:,} characters ({row.text[:40]!r}...), and one task must sort them all. "
                f"Shorten them, or run on one machine with --workers 1 --memory {need_mib}MiB."
            )


def _draw(rows_of: Callable[[Partition], Rows], stride: int, partition: Partition) -> list[Merit]:
    rows = rows_of(partition)
    # Drawing by weight, not by row, gives long strings shorter ranges.
    filled = values.running_weight(rows.values)
    if not isinstance(rows.values, np.ndarray):
        lengths = np.diff(values.text_buffers(rows.values)[0])
        filled[1:] = np.cumsum(np.diff(filled) // _worth(lengths))
    chosen = filled.searchsorted(np.arange(partition.index * 7919 % stride, filled[-1], stride), side="right") - 1
    return merit.merits(rows.take(chosen), partition.tables.start)


def _route(
    rows_of: Callable[[Partition], Rows], bounds: list[Merit], routed: Spills[_Routed], partition: Partition
) -> NDArray[np.int64]:
    """Returns [tables, ranges + 1]: how many of each table's rows come before each range."""
    rows = rows_of(partition)
    ranges = merit.ranges_of(rows, partition.tables.start, bounds)
    routed.write(partition.index, _Routed(rows.take(values.group_by(ranges, len(bounds) + 1)[0]), ranges))
    shape = (len(partition.tables), len(bounds) + 2)
    sizes = values.count_by(rows.columns * np.uint32(shape[1]) + ranges + 1, math.prod(shape))
    return sizes.reshape(shape).cumsum(axis=1)


def _sort(ranking: Ranking, index: int) -> None:
    exchange = ranking.histograms.exchange
    pieces = collections.defaultdict(list)
    for partition, starts in zip(exchange.partitions, ranking.starts, strict=True):
        if starts[index] < starts[index + 1]:
            with ranking.routed.open(partition.index) as routed:
                pieces[partition.band].append(routed.rows[starts[index] : starts[index + 1]])
    bands = {band: Rows.concatenate(pieces.pop(band)) for band in list(pieces)}
    if not bands:
        return

    order, table_of_row = merit.order_of({exchange.log.bands[band].start: rows for band, rows in bands.items()})
    first_ids = ranking.first_ids[:, index]
    places, table_starts = values.group_by(table_of_row.take(order), len(first_ids))
    by_table = order.take(places)
    ids = np.empty(len(order), np.int32)
    ids[by_table] = np.arange(len(order)) + (first_ids - table_starts[:-1]).repeat(np.diff(table_starts))

    for band, rows in bands.items():
        tables = exchange.log.bands[band]
        own = slice(table_starts[tables.start], table_starts[tables.stop])
        kept = rows if ranking.keeps_scores else replace(rows, scores=None)
        bands[band] = replace(kept.take(by_table[own] - own.start), ranks=places[own] + first_ids.sum())
    ranking.ranges.write(index, _Range(ids, bands))
