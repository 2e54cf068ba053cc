"""Rank: all tables' rows in one order of merit.

A row's id is its place within its table, and its rank is its place overall. The hot set for any budget is
then the rows whose rank is below it. This is a sample sort on disk: partitions draw a few rows, those fix
the bounds of ranges, partitions route their rows to the ranges, and each range is sorted in memory.
"""

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data import merit
from hotset.pipeline.data.merit import Merit
from hotset.pipeline.data.partitions import Partition
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.resources import PROCESS_BYTES, THREAD_BYTES
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.pipeline.stages.count import Counted, Histograms, keep_values
from hotset.pipeline.stages.score import Scores
from hotset.pipeline.units import format_bytes
from hotset.schemas import layout
from hotset.schemas.errors import InputError

_DRAWS_PER_RANGE = 128
_BYTES_PER_DRAW = 1024
_COPIES_IN_A_SORT = 4
"""A task holds a range's text about this many times over."""


@dataclass(frozen=True)
class _Sorting:
    histograms: Histograms
    scores: Scores | None
    prefix: str

    def location(self, step: str, index: int) -> str:
        return self.histograms.exchange.location(self.prefix + step, index)


@dataclass(frozen=True)
class Ranking:
    """`starts[p, r]` is where range r starts among the routed rows of partition p."""

    sorting: _Sorting
    starts: NDArray[np.int64]
    tables: NDArray[np.int64]

    @property
    def histograms(self) -> Histograms:
        return self.sorting.histograms

    def first_ids(self, table: int) -> NDArray[np.int64]:
        """A table's first id in each range, and its number of rows."""
        return np.asarray(self.starts[self.tables == table].sum(axis=0) + layout.RESERVED_ROWS)

    def ids_of(self, partition: Partition) -> NDArray[np.int32]:
        """The id of each of a partition's values."""
        with Spill(self.sorting.location("route", partition.index)) as spill:
            order = spill.read("order")
        ids, starts = np.empty(len(order), np.int32), self.starts[partition.index]
        before = np.diff(self.starts[: partition.index].sum(axis=0))
        for index in np.flatnonzero(np.diff(starts)).tolist():
            own = order[starts[index] : starts[index + 1]]
            with Spill(self.sorting.location("sort", index)) as spill:
                ids[own] = spill.read("ids", before[index], before[index] + len(own))
        return ids

    def rows_of(self, table: int, first_id: int, end_id: int, names: list[str]) -> Iterator[list[values.Values]]:
        """Some of `values`, `counts`, `ranks` and `scores` for a range of a table's ids, a piece at a time."""
        firsts = self.first_ids(table)
        for index in range(len(firsts) - 1):
            start, stop = max(first_id, firsts[index]), min(end_id, firsts[index + 1])
            if start < stop:
                with Spill(self.sorting.location("sort", index)) as spill:
                    yield [spill.read(f"{name}{table}", start - firsts[index], stop - firsts[index]) for name in names]


def rank(build: Build, histograms: Histograms, scores: Scores | None, prefix: str = "") -> Ranking:
    sorting, partitions = _Sorting(histograms, scores, prefix), histograms.exchange.partitions
    sizes = [counted.values for counted in histograms.counted]
    stride = max(build.geometry.range_rows // _DRAWS_PER_RANGE, 1)
    drawn = build.map(f"{prefix}draw", _draw, (sorting, stride), partitions, weights=histograms.exchange.weights)
    if scores:
        build.discard("score")
    draws = sorted(row for rows in drawn for row in rows)
    worth = _worth(np.array([len(row.text.encode()) for row in draws], np.int64))
    _check_alike_texts_fit(build, histograms, draws, worth * stride)
    range_of_draw = (np.cumsum(worth) - worth) // _DRAWS_PER_RANGE
    ranges = [draws[index + 1] for index in np.flatnonzero(np.diff(range_of_draw))]
    starts = build.map(f"{prefix}route", _route, (sorting, ranges), partitions, weights=sizes)
    build.discard(f"{prefix}draw")
    ranking = Ranking(sorting, np.array(starts), np.array([partition.table for partition in partitions]))
    range_sizes = np.diff(ranking.starts.sum(axis=0)).tolist()
    build.map(f"{prefix}sort", _sort, ranking, range(len(range_sizes)), weights=range_sizes, unit="rows")
    return ranking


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


def limit_tables(build: Build, histograms: Histograms, max_rows: int | None) -> Histograms:
    """Keep each table's most frequent values, for at most `max_rows` rows with the reserved ones."""
    if max_rows is None or max(histograms.table_rows) <= max_rows:
        return histograms
    exchange, ranking = histograms.exchange, rank(build, histograms, None, prefix="limit-")
    counted = build.map("limit", _limit, (ranking, max_rows), exchange.partitions, weights=exchange.weights)
    build.discard("count", "limit-route", "limit-sort")
    return Histograms(exchange, "limit", tuple(counted))


def _limit(context: tuple[Ranking, int], partition: Partition) -> Counted:
    ranking, max_rows = context
    return keep_values(ranking.histograms, "limit", partition, ranking.ids_of(partition) < max_rows)


def _draw(context: tuple[_Sorting, int], partition: Partition) -> list[Merit]:
    sorting, stride = context
    with sorting.histograms.open(partition) as spill:
        rows = {name: spill.read(name) for name in ("values", "counts")}
    if sorting.scores:
        rows["scores"] = sorting.scores.of(partition)
        write_spill(sorting.location("draw", partition.index), {"scores": rows["scores"]})
    # Drawing by weight, not by row, gives long strings shorter ranges.
    filled = values.running_weight(rows["values"])
    if not isinstance(rows["values"], np.ndarray):
        lengths = np.diff(values.text_buffers(rows["values"])[0])
        filled[1:] = np.cumsum(np.diff(filled) // _worth(lengths))
    chosen = filled.searchsorted(np.arange(partition.index * 7919 % stride, filled[-1], stride), side="right") - 1
    return merit.merits({name: array.take(chosen) for name, array in rows.items()}, partition.table)


def _route(context: tuple[_Sorting, list[Merit]], partition: Partition) -> NDArray[np.int64]:
    sorting, bounds = context
    with sorting.histograms.open(partition) as spill:
        rows = {name: spill.read(name) for name in ("values", "counts")}
    if sorting.scores:
        with Spill(sorting.location("draw", partition.index)) as spill:
            rows["scores"] = spill.read("scores")
    order, starts = values.group_by(merit.ranges_of(rows, partition.table, bounds), len(bounds) + 1)
    routed = {name: array.take(order) for name, array in rows.items()}
    write_spill(sorting.location("route", partition.index), routed | {"order": order.astype(np.int32)})
    return starts


def _sort(ranking: Ranking, index: int) -> bool:
    sorting = ranking.sorting
    names = ["values", "counts", *(["scores"] if sorting.scores else [])]
    pieces: dict[int, list[list[Any]]] = {}
    for partition, starts in zip(sorting.histograms.exchange.partitions, ranking.starts, strict=True):
        if starts[index] < starts[index + 1]:
            with Spill(sorting.location("route", partition.index)) as spill:
                piece = [spill.read(name, starts[index], starts[index + 1]) for name in names]
            pieces.setdefault(partition.table, []).append(piece)
    tables = {
        table: dict(zip(names, map(values.concatenate, zip(*pieces.pop(table), strict=True)), strict=True))
        for table in list(pieces)
    }
    if not tables:
        return True

    order, table_of_row = merit.order_of(tables)
    places, table_starts = values.group_by(table_of_row[order], max(tables) + 1)
    first_rank = int(ranking.starts[:, index].sum()) + layout.RESERVED_ROWS * len(sorting.histograms.table_rows)

    arrays: dict[str, values.Values] = {"ids": np.empty(len(order), np.int32)}
    for table, rows in tables.items():
        start, stop = table_starts[table : table + 2]
        own = order[places[start:stop]]
        arrays["ids"][own] = np.arange(*ranking.first_ids(table)[index : index + 2])
        arrays[f"ranks{table}"] = places[start:stop] + first_rank
        kept = names if sorting.scores and sorting.scores.settings.selection == "fae" else names[:2]
        arrays |= {f"{name}{table}": rows[name].take(own - start) for name in kept}
    write_spill(sorting.location("sort", index), arrays)
    return True
