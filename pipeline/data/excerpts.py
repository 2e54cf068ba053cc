"""Excerpts: the samples that a chunk has of one split, or of a range of its lines, and their columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.dictionaries import Codes
from hotset.pipeline.data.kept import read_kept
from hotset.pipeline.data.lookups import Lookups, owners_of
from hotset.pipeline.runtime.spill import Spill
from hotset.schemas import layout
from hotset.schemas.shards import as_arrow


@dataclass(frozen=True)
class Excerpt:
    """A chunk's samples from `start` to `stop`, or those of them that are `chosen`. It reads from the chunk's spill."""

    log: ParsedLog
    start: int
    stop: int
    row_numbers: NDArray[np.int64]
    chosen: NDArray[np.bool_] | None = None

    @classmethod
    def of(cls, log: ParsedLog, chunk: Chunk, split: str, lines: tuple[int, int] | None = None) -> "Excerpt":
        first_row, end_row = lines or (log.splits[split].first_row, log.splits[split].end_row)
        start, stop, row_numbers = chunk.select(first_row, end_row)
        if log.scatter is None:
            return cls(log, start, stop, row_numbers)
        with Spill(chunk.location) as spill:
            chosen = log.scatter.is_in(split, spill, start, row_numbers)
        return cls(log, start, stop, row_numbers[chosen], chosen)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def read(self, spill: Spill, name: str, columns: int = 1) -> NDArray[Any]:
        """[columns, samples], of an array that is stored sample by sample."""
        stored: NDArray[Any] = spill.read(name, self.start * columns, self.stop * columns).reshape(-1, columns)
        return (stored if self.chosen is None else stored.compress(self.chosen, axis=0)).T

    def singles(self, spill: Spill, band: int) -> dict[int, Codes]:
        """The codes of a band's single-valued columns, by their slots."""
        slots = self.log.band_slots[band].singles
        return dict(zip(slots, self.read(spill, f"codes{band}", len(slots)), strict=True)) if slots else {}

    def lists(self, spill: Spill, slot: int) -> tuple[Codes, NDArray[np.int64]]:
        """The codes of a list's entries, laid end to end, and each sample's number of them."""
        bounds = spill.read(f"bounds{slot}", self.start, self.stop + 1)
        codes = spill.read(f"list{slot}", bounds[0], bounds[-1])
        lengths = np.diff(bounds)
        if self.chosen is None:
            return codes, lengths
        return codes[self.chosen.repeat(lengths)], lengths[self.chosen]

    def lookups(self, spill: Spill, band: int) -> list[Lookups]:
        """For each of a band's columns: table by table, in the order of the schema."""
        singles = self.singles(spill, band)
        found = []
        for table, slots in zip(self.log.bands[band], self.log.band_slots[band].by_table, strict=True):
            for slot in slots:
                if slot in singles:
                    found.append(Lookups(table, singles[slot]))
                else:
                    codes, lengths = self.lists(spill, slot)
                    found.append(Lookups(table, codes, owners_of(lengths)))
        return found

    def kept(self, spill: Spill, slot: int) -> pa.Array:
        column = read_kept(spill, slot, self.log.schema.columns[slot], self.start, self.stop)
        return column if self.chosen is None else column.take(as_arrow(np.flatnonzero(self.chosen)))


def raw_table(log: ParsedLog, chunk: Chunk) -> pa.Table:
    """A chunk's `row`, and its weight, kept and single-valued categorical columns, as raw values.

    Missing ones are null. Integers are int64, and hex values are spelt as in the vocabulary.
    """
    excerpt = Excerpt(log, *chunk.select(chunk.first_row, chunk.end_row))
    columns = log.schema.columns
    with Spill(chunk.location) as spill:
        found = {slot: excerpt.kept(spill, slot) for slot in log.schema.slots("keep")}
        found |= {slot: as_arrow(spill.read("weights")) for slot in log.schema.slots("weight")}
        for band in range(len(log.bands)):
            entries = spill.read(f"values{band}")
            for slot, codes in excerpt.singles(spill, band).items():
                is_integer = columns[slot].type == "integer"
                raw = as_arrow(values.integers_of(entries)) if is_integer else values.spell(entries, columns[slot])
                found[slot] = raw.take(values.with_nulls(codes.astype(np.int64) - 1, codes > 0))
    named = {columns[slot].name: found[slot] for slot in sorted(found)}
    return pa.table({layout.ROW: as_arrow(excerpt.row_numbers), **named})
