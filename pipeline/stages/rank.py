"""Rank: all tables' rows in one order of merit.

This is a sample sort on disk: partitions draw a few rows, those fix the bounds of ranges, partitions route their rows
to the ranges, and each range is sorted in memory.
"""

import collections
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data import merit
from hotset.pipeline.data.histograms import OF_VALUES, Histograms
from hotset.pipeline.data.merit import Merit
from hotset.pipeline.data.partitions import Partition, sum_by_table
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.data.scores import Scores, UnusedLast
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.resources import PROCESS_BYTES, THREAD_BYTES
from hotset.pipeline.runtime.spill import Spills
from hotset.pipeline.units import format_bytes
from hotset.schemas import layout
from hotset.schemas.errors import InputError

_DRAWS_PER_RANGE = 128
_BYTES_PER_DRAW = 1024
_COPIES_IN_A_SORT = 4
"""A task holds a range's text about this many times over."""


@dataclass(frozen=True)
class _Sorting:
    """`merged` holds each partition's scores, from when it draws until it routes."""

    histograms: Histograms
    scores: Scores | UnusedLast | None
    merged: Spills
    routed: Spills


def rank(build: Build, histograms: Histograms, scores: Scores | UnusedLast | None, prefix: str = "") -> Ranking:
    """It uses up `scores`, whose spills go as soon as they are merged. `prefix` tells a build's rankings apart."""
    exchange = histograms.exchange
    sorting = _Sorting(histograms, scores, build.spills(f"{prefix}draw"), build.spills(f"{prefix}route"))
    stride = max(build.geometry.range_rows // _DRAWS_PER_RANGE, 1)
    drawn = build.map(sorting.merged.step, _draw, (sorting, stride), exchange.partitions, weights=exchange.weights)
    if isinstance(scores, Scores):
        build.discard(scores.spills)
    bounds = _bounds_of_ranges(build, histograms, drawn, stride)

    sizes = [counted.values.sum() for counted in histograms.counted]
    routed = build.map(sorting.routed.step, _route, (sorting, bounds), exchange.partitions, weights=sizes)
    build.discard(sorting.merged)

    ranking = Ranking(
        histograms=histograms,
        routed=sorting.routed,
        ranges=build.spills(f"{prefix}sort"),
        starts=np.array([starts.sum(axis=0) for starts in routed]),
        first_ids=sum_by_table(exchange.partitions, routed) + layout.RESERVED_ROWS,
        has_scores=scores is not None and scores.stored,
    )
    sizes = np.diff(ranking.starts.sum(axis=0)).tolist()
    build.map(ranking.ranges.step, _sort, (sorting, ranking), range(len(sizes)), weights=sizes, unit="rows")
    return ranking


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


def _draw(context: tuple[_Sorting, int], partition: Partition) -> list[Merit]:
    sorting, stride = context
    with sorting.histograms.open(partition) as spill:
        rows = {name: spill.read(name) for name in OF_VALUES}
    if sorting.scores:
        rows["scores"] = sorting.scores.of(partition)
        sorting.merged.write(partition.index, {"scores": rows["scores"]})
    # Drawing by weight, not by row, gives long strings shorter ranges.
    filled = values.running_weight(rows["values"])
    if not isinstance(rows["values"], np.ndarray):
        lengths = np.diff(values.text_buffers(rows["values"])[0])
        filled[1:] = np.cumsum(np.diff(filled) // _worth(lengths))
    chosen = filled.searchsorted(np.arange(partition.index * 7919 % stride, filled[-1], stride), side="right") - 1
    return merit.merits({name: array.take(chosen) for name, array in rows.items()}, partition.tables.start)


def _route(context: tuple[_Sorting, list[Merit]], partition: Partition) -> NDArray[np.int64]:
    """Returns [tables, ranges + 1]: how many of each table's rows come before each range."""
    sorting, bounds = context
    with sorting.histograms.open(partition) as spill:
        rows = {name: spill.read(name) for name in sorting.histograms.of_values}
    if sorting.scores:
        with sorting.merged.open(partition.index) as spill:
            rows["scores"] = spill.read("scores")
    ranges = merit.ranges_of(rows, partition.tables.start, bounds)
    order = values.group_by(ranges, len(bounds) + 1)[0]
    routed = {name: array.take(order) for name, array in rows.items()}
    sorting.routed.write(partition.index, routed | {"order": order.astype(np.int32)})
    shape = (len(partition.tables), len(bounds) + 2)
    sizes = values.count_by(rows["columns"] * np.uint32(shape[1]) + ranges + 1, math.prod(shape))
    return sizes.reshape(shape).cumsum(axis=1)


def _sort(context: tuple[_Sorting, Ranking], index: int) -> bool:
    sorting, ranking = context
    exchange = sorting.histograms.exchange
    names = [*sorting.histograms.of_values, *(["scores"] if sorting.scores else [])]
    pieces: dict[int, list[list[Any]]] = {}
    for partition, starts in zip(exchange.partitions, ranking.starts, strict=True):
        if starts[index] < starts[index + 1]:
            with sorting.routed.open(partition.index) as spill:
                piece = [spill.read(name, starts[index], starts[index + 1]) for name in names]
            pieces.setdefault(partition.band, []).append(piece)
    bands = {
        band: dict(zip(names, map(values.concatenate, zip(*pieces.pop(band), strict=True)), strict=True))
        for band in list(pieces)
    }
    if not bands:
        return True

    order, table_of_row = merit.order_of({exchange.log.bands[band].start: rows for band, rows in bands.items()})
    first_ids = ranking.first_ids[:, index]
    places, table_starts = values.group_by(table_of_row.take(order), len(first_ids))
    by_table = order.take(places)
    ids = np.empty(len(order), np.int32)
    ids[by_table] = np.arange(len(order)) + (first_ids - table_starts[:-1]).take(table_of_row.take(by_table))

    arrays: dict[str, values.Values] = {"ids": ids}
    kept = [name for name in names if name != "columns" and (name != "scores" or ranking.has_scores)]
    for band, rows in bands.items():
        tables = exchange.log.bands[band]
        start = table_starts[tables.start]
        stop = table_starts[tables.stop]
        arrays[f"ranks{band}"] = places[start:stop] + first_ids.sum()
        own = by_table[start:stop] - start
        arrays |= {f"{name}{band}": rows[name].take(own) for name in kept}
    ranking.ranges.write(index, arrays)
    return True
