"""Excerpts: the samples that a chunk has of one split, or of a range of its lines, and their columns."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.chunk import Chunk, ChunkArrays, ParsedLog
from hotset.pipeline.chunks.lookups import Codes, Lookups, owners_of
from hotset.schemas import layout
from hotset.schemas.shards import as_arrow


@dataclass(frozen=True)
class Excerpt:
    """An open chunk's samples from `start` to `stop`, or those of them that are `chosen`."""

    log: ParsedLog
    arrays: ChunkArrays
    start: int
    stop: int
    row_numbers: NDArray[np.int64]
    chosen: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def labels(self) -> NDArray[np.uint8]:
        """[labels, samples]"""
        return self._chosen_of(self.arrays.labels[:, self.start : self.stop])

    def matches(self) -> NDArray[np.uint8]:
        """[joins, samples]"""
        return self._chosen_of(self.arrays.matches[:, self.start : self.stop])

    def weights(self) -> pa.Array:
        assert self.arrays.weights
        return as_arrow(self._chosen_of(self.arrays.weights[self.start : self.stop]))

    def dense(self) -> list[tuple[NDArray[Any], Codes]]:
        """For each dense column, the numbers that its codes stand for, and the codes."""
        stored = self.arrays.dense
        numbers = stored.numbers[:]
        codes = self._chosen_of(stored.codes[:, self.start : self.stop])
        bounds = itertools.pairwise(stored.firsts[:].tolist())
        return [(numbers[first:end], own) for (first, end), own in zip(bounds, codes, strict=True)]

    def singles(self) -> dict[int, Codes]:
        """The codes of the single-valued columns, by their slots."""
        codes = self._chosen_of(self.arrays.codes[:, self.start : self.stop])
        return dict(zip(self.log.single_slots, codes, strict=True))

    def lists(self, slot: int) -> tuple[Codes, NDArray[np.int64]]:
        """The codes of a list's entries, laid end to end, and each sample's number of them."""
        stored = self.arrays.lists[slot]
        bounds = stored.bounds[self.start : self.stop + 1]
        codes = stored.codes[bounds[0] : bounds[-1]]
        lengths = np.diff(bounds)
        if self.chosen is None:
            return codes, lengths
        return codes[self.chosen.repeat(lengths)], lengths[self.chosen]

    def lookups(self) -> list[list[Lookups]]:
        """For each band, those of each of its columns: table by table, in the order of the schema."""
        singles = self.singles()

        def of_slot(table: int, slot: int) -> Lookups:
            if slot in singles:
                return Lookups(table, singles[slot])
            codes, lengths = self.lists(slot)
            return Lookups(table, codes, owners_of(lengths))

        return [
            [of_slot(table, slot) for table, slots in zip(tables, band, strict=True) for slot in slots]
            for tables, band in zip(self.log.bands, self.log.band_slots, strict=True)
        ]

    def kept(self, slot: int) -> pa.Array:
        column = self.arrays.kept[slot].read(self.log.schema.columns[slot], slice(self.start, self.stop))
        return column if self.chosen is None else column.take(as_arrow(np.flatnonzero(self.chosen)))

    def _chosen_of(self, array: NDArray[Any]) -> NDArray[Any]:
        return array if self.chosen is None else array.compress(self.chosen, axis=-1)


@contextlib.contextmanager
def open_excerpt(log: ParsedLog, chunk: Chunk, split: str, lines: tuple[int, int] | None = None) -> Iterator[Excerpt]:
    first_row, end_row = lines or (log.splits[split].first_row, log.splits[split].end_row)
    start, stop, row_numbers = chunk.select(first_row, end_row)
    with chunk.open() as arrays:
        if log.scatter is None:
            yield Excerpt(log, arrays, start, stop, row_numbers)
        else:
            chosen = log.scatter.is_in(split, arrays.kept, start, row_numbers)
            yield Excerpt(log, arrays, start, stop, row_numbers[chosen], chosen)


def raw_table(log: ParsedLog, chunk: Chunk) -> pa.Table:
    """A chunk's `row`, and its weight, kept and single-valued categorical columns, as raw values.

    Missing ones are null. Integers are int64, and hex values are spelt as in the vocabulary.
    """
    columns = log.schema.columns
    with chunk.open() as arrays:
        excerpt = Excerpt(log, arrays, *chunk.select(chunk.first_row, chunk.end_row))
        found = {slot: excerpt.kept(slot) for slot in log.schema.slots("keep")}
        found |= {slot: excerpt.weights() for slot in log.schema.slots("weight")}
        for slot, codes in excerpt.singles().items():
            entries = arrays.entries[log.band_of_slot[slot]].values[:]
            raw = values.as_column(entries, columns[slot])
            found[slot] = raw.take(values.with_nulls(codes.astype(np.int64) - 1, codes > 0))
    named = {columns[slot].name: found[slot] for slot in sorted(found)}
    return pa.table({layout.ROW: as_arrow(excerpt.row_numbers), **named})
