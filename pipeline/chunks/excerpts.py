"""Excerpts: the samples that a chunk has of one split, or of a range of its lines, and their columns."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.chunk import Chunk, ChunkArrays, ParsedLog
from hotset.pipeline.chunks.lookups import Codes, Lookups, owners_of
from hotset.pipeline.runtime.spill import Array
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

    def labels(self) -> NDArray[np.int8]:
        assert self.arrays.labels
        return self._read(self.arrays.labels, 1).ravel()

    def weights(self) -> pa.Array:
        assert self.arrays.weights
        return as_arrow(self._read(self.arrays.weights, 1).ravel())

    def dense(self, band: int) -> tuple[NDArray[np.float32], Codes]:
        """The numbers that a band's codes stand for, and the codes as [columns, samples]."""
        stored = self.arrays.dense[band]
        return stored.numbers[:], self._read(stored.codes, len(self.log.dense_bands[band]))

    def singles(self, band: int) -> dict[int, Codes]:
        """The codes of a band's single-valued columns, by their slots."""
        slots = self.log.band_slots[band].singles
        return dict(zip(slots, self._read(self.arrays.codes[band], len(slots)), strict=True)) if slots else {}

    def lists(self, slot: int) -> tuple[Codes, NDArray[np.int64]]:
        """The codes of a list's entries, laid end to end, and each sample's number of them."""
        stored = self.arrays.lists[slot]
        bounds = stored.bounds[self.start : self.stop + 1]
        codes = stored.codes[bounds[0] : bounds[-1]]
        lengths = np.diff(bounds)
        if self.chosen is None:
            return codes, lengths
        return codes[self.chosen.repeat(lengths)], lengths[self.chosen]

    def lookups(self, band: int) -> list[Lookups]:
        """For each of a band's columns: table by table, in the order of the schema."""
        singles = self.singles(band)
        found = []
        for table, slots in zip(self.log.bands[band], self.log.band_slots[band].by_table, strict=True):
            for slot in slots:
                if slot in singles:
                    found.append(Lookups(table, singles[slot]))
                else:
                    codes, lengths = self.lists(slot)
                    found.append(Lookups(table, codes, owners_of(lengths)))
        return found

    def kept(self, slot: int) -> pa.Array:
        column = self.arrays.kept[slot].read(self.log.schema.columns[slot], slice(self.start, self.stop))
        return column if self.chosen is None else column.take(as_arrow(np.flatnonzero(self.chosen)))

    def _read(self, array: Array, columns: int) -> NDArray[Any]:
        """[columns, samples], of an array that is stored sample by sample."""
        stored: NDArray[Any] = array[self.start * columns : self.stop * columns].reshape(-1, columns)
        return (stored if self.chosen is None else stored.compress(self.chosen, axis=0)).T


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
        for band in range(len(log.bands)):
            entries = arrays.entries[band].values[:]
            for slot, codes in excerpt.singles(band).items():
                is_integer = columns[slot].type == "integer"
                raw = as_arrow(values.integers_of(entries)) if is_integer else values.spell(entries, columns[slot])
                found[slot] = raw.take(values.with_nulls(codes.astype(np.int64) - 1, codes > 0))
    named = {columns[slot].name: found[slot] for slot in sorted(found)}
    return pa.table({layout.ROW: as_arrow(excerpt.row_numbers), **named})
