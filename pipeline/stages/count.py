"""Count: each partition merges its entries into an exact, 64-bit histogram of training accesses.

Values that are too rare, or occur only in held-out samples, are left out, and their entries link to nothing.
"""

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog, read_codes
from hotset.pipeline.data.histograms import Counted, Histograms, save_histogram
from hotset.pipeline.data.partitions import Exchange, Partition, plan_partitions
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas.errors import SettingsError

_MAX_TABLE_ROWS = 2**31 - 1


def count(build: Build, log: ParsedLog, min_count: int) -> Histograms:
    exchange = Exchange(log, plan_partitions(log, build.geometry.partition_entries))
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
    columns = []
    counts = []
    firsts = []
    for chunk in exchange.log.chunks:
        with Spill(chunk.location) as spill:
            first, end = partition.span(spill)
            entries.append(spill.read(f"values{partition.band}", first, end))
            columns.append(spill.read(f"columns{partition.band}", first, end))
            counts.append(_training_counts(chunk, spill, partition, first, end, exchange.log.train_end))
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
    return save_histogram(spills, partition, arrays, totals >= min_count, np.zeros(len(partition.tables), np.int64))


def _training_counts(
    chunk: Chunk, spill: Spill, partition: Partition, first: int, end: int, train_end: int
) -> values.Values:
    if chunk.end_row <= train_end:
        return spill.read(f"counts{partition.band}", first, end, widen=False)
    codes = read_codes(spill, f"codes{partition.band}", partition.tables, 0, chunk.samples_between(0, train_end))
    return np.bincount(codes.ravel(), minlength=end + 1)[first + 1 : end + 1]
