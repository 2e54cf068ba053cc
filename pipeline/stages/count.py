"""Count: each partition merges its entries into an exact, 64-bit histogram of training accesses.

Values that are too rare, or occur only in held-out samples, are left out, and their entries link to nothing.
"""

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.histograms import Counted, Histograms, save_histogram
from hotset.pipeline.data.partitions import Exchange, Partition, plan_partitions
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas.errors import SettingsError

_MAX_TABLE_ROWS = 2**31 - 1


def count(build: Build, log: ParsedLog, min_count: int) -> Histograms:
    exchange = Exchange(log, plan_partitions(log.chunks, build.geometry.partition_entries))
    spills = build.spills("count")
    context = (exchange, spills, min_count)
    counted = build.map(spills.step, _count, context, exchange.partitions, weights=exchange.weights, unit="entries")
    histograms = Histograms(exchange, spills, tuple(counted))
    for table, rows in zip(log.schema.tables, histograms.table_rows, strict=True):
        if rows > _MAX_TABLE_ROWS:
            raise SettingsError(f"{table.name} has {rows:,} values, too many for 32-bit ids. Raise --min-count.")
    return histograms


def _count(context: tuple[Exchange, Spills, int], partition: Partition) -> Counted:
    exchange, spills, min_count = context
    entries = []
    counts = []
    firsts = []
    for chunk in exchange.log.chunks:
        with Spill(chunk.location) as spill:
            first, end = partition.span(spill)
            entries.append(spill.read(f"values{partition.table}", first, end))
            counts.append(_training_counts(chunk, spill, partition.table, first, end, exchange.log.train_end))
            firsts.append(first)
    bounds = np.cumsum([0, *map(len, entries)])
    distinct, codes = values.factorize(values.concatenate(entries))
    links = codes.view(np.int32) - 1
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, links, np.concatenate(counts, dtype=np.int64))
    arrays = {"values": distinct, "counts": totals, "links": links, "firsts": np.array(firsts), "bounds": bounds}
    return save_histogram(spills, partition, arrays, totals >= min_count, rare_accesses=0)


def _training_counts(chunk: Chunk, spill: Spill, table: int, first: int, end: int, train_end: int) -> values.Values:
    if chunk.end_row <= train_end:
        return spill.read(f"counts{table}", first, end)
    codes = spill.read(f"codes{table}", 0, chunk.samples_between(0, train_end))
    return np.bincount(codes, minlength=end + 1)[first + 1 : end + 1] if len(codes) else np.zeros(end - first, int)
