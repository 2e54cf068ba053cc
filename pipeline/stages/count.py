"""Count: each partition merges its entries into an exact, 64-bit histogram of training accesses.

Values that are too rare, or occur only in held-out rows, are left out, and their entries link to nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.partitions import Exchange, Partition, plan_partitions
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill
from hotset.schemas import layout
from hotset.schemas.errors import SettingsError

UNLINKED = -1
_MAX_TABLE_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Counted:
    """A partition's values, their accesses and bytes of text, and the accesses to the values left out."""

    values: int
    accesses: int
    text_bytes: int
    rare_accesses: int


@dataclass(frozen=True)
class Histograms:
    """The spills of `stage` hold values, counts and links, and reply with counts (0 for a value left out)."""

    exchange: Exchange
    stage: str
    counted: tuple[Counted, ...]

    def open(self, partition: Partition) -> Spill:
        return Spill(self.exchange.location(self.stage, partition.index))

    def by_table(self, field: str) -> list[int]:
        totals = [0] * len(self.exchange.log.schema.tables)
        for partition, counted in zip(self.exchange.partitions, self.counted, strict=True):
            totals[partition.table] += getattr(counted, field)
        return totals

    @property
    def table_rows(self) -> list[int]:
        return [count + layout.RESERVED_ROWS for count in self.by_table("values")]

    def check_ids_fit(self) -> None:
        for table, rows in zip(self.exchange.log.schema.tables, self.table_rows, strict=True):
            if rows > _MAX_TABLE_ROWS:
                raise SettingsError(f"{table.name} has {rows:,} values, too many for 32-bit ids. Raise --min-count.")


def count(build: Build, log: ParsedLog, min_count: int) -> Histograms:
    exchange = Exchange(log, plan_partitions(log.chunks, build.geometry.partition_entries), build.scratch)
    counted = build.map(
        "count", _count, (exchange, min_count), exchange.partitions, weights=exchange.weights, unit="entries"
    )
    histograms = Histograms(exchange, "count", tuple(counted))
    histograms.check_ids_fit()
    return histograms


def _count(context: tuple[Exchange, int], partition: Partition) -> Counted:
    exchange, min_count = context
    entries, counts, firsts = [], [], []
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
    return _save(exchange, "count", partition, arrays, totals >= min_count, rare_accesses=0)


def _training_counts(chunk: Chunk, spill: Spill, table: int, first: int, end: int, train_end: int) -> values.Values:
    if chunk.first_row + chunk.rows <= train_end:
        return spill.read(f"counts{table}", first, end)
    codes = spill.read(f"codes{table}", 0, chunk.samples_between(0, train_end))
    return np.bincount(codes, minlength=end + 1)[first + 1 : end + 1] if len(codes) else np.zeros(end - first, int)


def keep_values(before: Histograms, stage: str, partition: Partition, kept: NDArray[np.bool_]) -> Counted:
    """Save a partition's histogram anew under `stage`, with fewer values."""
    with before.open(partition) as spill:
        arrays = {name: spill.read(name) for name in ("values", "counts", "links", "firsts", "bounds")}
    return _save(before.exchange, stage, partition, arrays, kept, before.counted[partition.index].rare_accesses)


def _save(
    exchange: Exchange,
    stage: str,
    partition: Partition,
    arrays: dict[str, values.Values],
    kept: NDArray[np.bool_],
    rare_accesses: int,
) -> Counted:
    if not kept.all():
        rare_accesses += int(arrays["counts"][~kept].sum())
        places = np.flatnonzero(kept)
        renumbered = np.full(len(kept) + 1, UNLINKED, np.int32)
        renumbered[places] = np.arange(len(places))
        arrays |= {name: arrays[name].take(places) for name in ("values", "counts")}
        arrays["links"] = renumbered[arrays["links"]]
    counts = arrays["counts"]
    exchange.reply(stage, partition, along_links(counts, arrays["links"], 0), arrays["bounds"], arrays)
    return Counted(len(counts), int(counts.sum()), values.text_bytes(arrays["values"]), rare_accesses)


def along_links(answers: values.Values, links: NDArray[np.int32], unlinked: int) -> values.Values:
    """An answer for each entry, given one for each value."""
    return np.append(answers, answers.dtype.type(unlinked)).take(links)
