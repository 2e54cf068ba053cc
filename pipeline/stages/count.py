"""Count: each partition merges its entries into an exact, 64-bit histogram of training accesses.

Values that are too rare, or occur only in held-out samples, are left out, and their entries link to nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import ParsedLog
from hotset.pipeline.data.excerpts import Excerpt
from hotset.pipeline.data.histograms import Counted, Histograms, save_histogram
from hotset.pipeline.data.partitions import Exchange, Partition, plan_partitions
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas.errors import SettingsError

_MAX_TABLE_ROWS = 2**31 - 1


@dataclass(frozen=True)
class _Counting:
    """A chunk has the counts of all its samples. For a `mixed` one, `recounted` has those of its training samples."""

    exchange: Exchange
    spills: Spills
    min_count: int
    mixed: frozenset[int]
    recounted: Spills


def count(build: Build, log: ParsedLog, min_count: int) -> Histograms:
    mixed = [index for index in log.training_chunks if log.scatter or log.chunks[index].end_row > log.train_end]
    recounted = build.spills("recount")
    lookups = build.map(recounted.step, _recount, (log, recounted), mixed)
    lookups += [np.array(log.chunks[index].lookups) for index in set(log.training_chunks) - set(mixed)]

    exchange = Exchange(log, plan_partitions(log, build.geometry.partition_entries))
    spills = build.spills("count")
    counting = _Counting(exchange, spills, min_count, frozenset(mixed), recounted)
    counted = build.map(spills.step, _count, counting, exchange.partitions, weights=exchange.weights, unit="entries")
    build.discard(recounted)
    histograms = Histograms(exchange, spills, tuple(counted), np.sum(lookups, axis=0))
    for table, rows in zip(log.schema.tables, histograms.table_rows, strict=True):
        if rows > _MAX_TABLE_ROWS:
            raise SettingsError(f"{table.name} has {rows:,} values, too many for 32-bit ids. Raise --min-count.")
    return histograms


def _recount(context: tuple[ParsedLog, Spills], index: int) -> NDArray[np.int64]:
    """Returns each table's training lookups in the chunk."""
    log, recounted = context
    chunk = log.chunks[index]
    excerpt = Excerpt.of(log, chunk, "train")
    lookups = np.zeros(len(chunk.lookups), np.int64)
    counts = {}
    with Spill(chunk.location) as spill:
        for band, entries in enumerate(chunk.entries):
            columns = excerpt.lookups(spill, band)
            codes = np.concatenate([column.codes for column in columns])
            counts[f"counts{band}"] = values.count_by(codes, entries + 1)[1:]
            for column in columns:
                lookups[column.table] += len(column.codes)
    recounted.write(index, counts)
    return lookups


def _count(counting: _Counting, partition: Partition) -> Counted:
    entries = []
    columns = []
    counts = []
    firsts = []
    for index, chunk in enumerate(counting.exchange.log.chunks):
        with Spill(chunk.location) as spill:
            first, end = partition.span(spill)
            entries.append(spill.read(f"values{partition.band}", first, end))
            columns.append(spill.read(f"columns{partition.band}", first, end))
            counts.append(_training_counts(counting, index, spill, partition.band, first, end))
            firsts.append(first)
    distinct, own_columns, codes = values.factorize_in_columns(values.concatenate(entries), np.concatenate(columns))
    links = codes.view(np.int32) - 1
    accesses = np.concatenate(counts, dtype=np.int64, casting="unsafe")
    totals = values.sum_by(links, accesses, len(distinct))
    arrays = {
        "values": distinct,
        "columns": own_columns,
        "counts": totals,
        "links": links,
        "firsts": np.array(firsts),
        "bounds": np.cumsum([0, *map(len, entries)]),
    }
    kept = totals >= counting.min_count
    return save_histogram(counting.spills, partition, arrays, kept, np.zeros(len(partition.tables), np.int64))


def _training_counts(counting: _Counting, index: int, spill: Spill, band: int, first: int, end: int) -> values.Values:
    log = counting.exchange.log
    if index in counting.mixed:
        with counting.recounted.open(index) as recounted:
            return recounted.read(f"counts{band}", first, end, widen=False)
    if log.chunks[index].first_row < log.train_end:
        return spill.read(f"counts{band}", first, end, widen=False)
    return np.zeros(end - first, np.uint8)
