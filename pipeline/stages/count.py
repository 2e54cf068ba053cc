"""Count: each partition merges its entries into an exact, 64-bit histogram of training accesses.

Values that are too rare, or occur only in held-out samples, are left out, and their entries link to nothing. The values
of a vocabulary that is extended all stay, with a count of 0 if need be.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import ParsedLog
from hotset.pipeline.data.entries import Entries
from hotset.pipeline.data.excerpts import Excerpt
from hotset.pipeline.data.histograms import Counted, Histograms, save_histogram
from hotset.pipeline.data.partitions import Exchange, Known, Partition, plan_partitions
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
    parent: Known | None


def count(build: Build, log: ParsedLog, min_count: int, parent: Known | None) -> Histograms:
    mixed = [index for index in log.training_chunks if log.scatter or log.chunks[index].end_row > log.train_end]
    recounted = build.spills("recount")
    lookups = build.map(recounted.step, _recount, (log, recounted), mixed)
    lookups += [np.array(log.chunks[index].lookups) for index in set(log.training_chunks) - set(mixed)]

    known = parent.parts if parent else ()
    exchange = Exchange(log, plan_partitions(log.bands, log.chunks, known, build.geometry.partition_entries))
    spills = build.spills("count")
    counting = _Counting(exchange, spills, min_count, frozenset(mixed), recounted, parent)
    counted = build.map(spills.step, _count, counting, exchange.partitions, weights=exchange.weights, unit="entries")
    build.discard(recounted, *([parent.spills] if parent else []))
    histograms = Histograms(
        exchange, spills, tuple(counted), np.sum(lookups, axis=0), parent.id_space if parent else None
    )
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
    chunks = counting.exchange.log.chunks
    entries = Entries(partition)
    (parent_ids,) = entries.add_known(counting.parent.parts if counting.parent else (), "ids")
    counts = []
    firsts = []
    for index, chunk in enumerate(chunks):
        with Spill(chunk.location) as spill:
            first, end = entries.add(spill)
            counts.append(_training_counts(counting, index, spill, partition.band, first, end))
            firsts.append(first)
    distinct, columns, links = entries.link()
    links = links[len(parent_ids) :]
    totals = values.sum_by(links, np.concatenate(counts, dtype=np.int64, casting="unsafe"), len(distinct))
    arrays = {
        "values": distinct,
        "columns": columns,
        "counts": totals,
        "links": links,
        "firsts": np.array(firsts),
        "bounds": entries.bounds(len(chunks)),
    }
    kept = totals >= counting.min_count
    if counting.parent:
        arrays["parents"] = np.pad(parent_ids, (0, len(distinct) - len(parent_ids)))
        kept[: len(parent_ids)] = True
    return save_histogram(counting.spills, partition, arrays, kept, np.zeros(len(partition.tables), np.int64))


def _training_counts(counting: _Counting, index: int, spill: Spill, band: int, first: int, end: int) -> values.Values:
    log = counting.exchange.log
    if index in counting.mixed:
        with counting.recounted.open(index) as recounted:
            return recounted.read(f"counts{band}", first, end, widen=False)
    if log.chunks[index].first_row < log.train_end:
        return spill.read(f"counts{band}", first, end, widen=False)
    return np.zeros(end - first, np.uint8)
