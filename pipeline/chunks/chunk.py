"""A chunk: consecutive lines of the log, in a spill.

Each band of tables has a dictionary, and each value is a code in that, with 0 for missing. The dictionary's *entries*
are grouped by hash bucket, so those that belong to a partition are one slice. A list has flat codes of its own in its
table's dictionary, and bounds between the samples:

    item  seen        values  codes  list     bounds
    5     7|9         5 7 9   1 2    2 3 1    0 2 3
    7     5
"""

import bisect
import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.bands import BandSlots, band_slots, single_slots, table_bands
from hotset.pipeline.chunks.kept import Kept
from hotset.pipeline.chunks.matches import JoinMatches
from hotset.pipeline.chunks.scatter import Scatter
from hotset.pipeline.parse.batch import Passage
from hotset.pipeline.runtime.spill import Array, Matrix, open_spill
from hotset.schemas.logs import LogSchema
from hotset.schemas.manifest import Column, Input, Split


@dataclass(frozen=True)
class Entries:
    """A band's distinct values, grouped by the hash buckets that begin at `starts`, with their columns and counts."""

    starts: Array
    values: Array
    columns: Array
    counts: Array


@dataclass(frozen=True)
class Dense:
    """`numbers[firsts[column] + codes[column, sample]]` is a value after its transform.

    Until the log is fitted, where it has to be, they are 64-bit and a missing one is NaN.
    """

    numbers: Array
    firsts: Array
    codes: Matrix


@dataclass(frozen=True)
class ListColumn:
    codes: Array
    bounds: Array


@dataclass(frozen=True)
class RejectedLines:
    """`lines` count within their passage, and `rows` within the chunk. `causes` are pieces of JSON."""

    lines: Array
    rows: Array
    texts: Array
    cause_indices: Array
    causes: Array


@dataclass(frozen=True, kw_only=True)
class ChunkArrays:
    """`labels`, `matches` and `codes` have a row for each label, join and single-valued column.

    `entries` go by band, and `lists` and `kept` by slot.

    `row_numbers` is each sample's place among the numbered lines, unless all of those are samples.
    """

    row_numbers: Array | None
    labels: Matrix
    matches: Matrix
    weights: Array | None
    dense: Dense
    entries: Sequence[Entries]
    codes: Matrix
    lists: Mapping[int, ListColumn]
    kept: Mapping[int, Kept]
    rejected: RejectedLines | None


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """What is known of a chunk without opening it. It has a passage for each piece that its lines come from.

    `numbered_lines` take a number of the `row` column: samples, and rejected and filtered lines. `entries` and
    `text_bytes` are by band of tables, `lookups` by table, `clipped` by dense column, and `cut_lists` by a list's name.
    """

    location: str
    passages: tuple[Passage, ...]
    numbered_lines: int
    samples: int
    entries: tuple[int, ...] = ()
    text_bytes: tuple[int, ...] = ()
    lookups: tuple[int, ...] = ()
    clipped: tuple[int, ...] = ()
    cut_lists: dict[str, int] = field(default_factory=dict)
    first_row: int = 0

    @property
    def end_row(self) -> int:
        return self.first_row + self.numbered_lines

    def open(self) -> contextlib.AbstractContextManager[ChunkArrays]:
        return open_spill(self.location, ChunkArrays)

    def select(self, first_row: int, end_row: int) -> tuple[int, int, NDArray[np.int64]]:
        """Where the samples in a range of the `row` column start and stop, and their values of it."""
        first, end = (min(max(row - self.first_row, 0), self.numbered_lines) for row in (first_row, end_row))
        if self.samples == self.numbered_lines:
            return first, end, np.arange(self.first_row + first, self.first_row + end)
        with self.open() as arrays:
            assert arrays.row_numbers
            row_numbers = arrays.row_numbers[:]
        start, stop = row_numbers.searchsorted([first, end]).tolist()
        return start, stop, row_numbers[start:stop] + self.first_row

    def samples_between(self, first_row: int, end_row: int) -> int:
        if end_row <= self.first_row or self.end_row <= first_row:
            return 0
        if first_row <= self.first_row and self.end_row <= end_row:
            return self.samples
        return len(self.select(first_row, end_row)[2])


@dataclass(frozen=True)
class ParsedLog:
    """With `scatter`, each split ranges over all lines.

    `kept_bytes` has the `text_bytes` of the shards' columns, and `fitted` the columns with buckets or `standard`.
    """

    schema: LogSchema
    labelled: bool
    chunks: tuple[Chunk, ...]
    splits: dict[str, Split]
    inputs: tuple[Input, ...]
    scatter: Scatter | None = None
    kept_bytes: dict[str, int] = field(default_factory=dict)
    fitted: dict[str, Column] = field(default_factory=dict)
    joins: tuple[JoinMatches, ...] = ()

    @property
    def columns(self) -> tuple[Column, ...]:
        """Of its shards."""
        columns = (self.fitted.get(column.name, column) for column in self.schema.shard_columns(labelled=self.labelled))
        return tuple(replace(column, text_bytes=self.kept_bytes.get(column.name)) for column in columns)

    @functools.cached_property
    def bands(self) -> tuple[range, ...]:
        return table_bands(self.schema)

    @functools.cached_property
    def single_slots(self) -> list[int]:
        return single_slots(self.schema)

    @functools.cached_property
    def band_slots(self) -> list[BandSlots]:
        return band_slots(self.schema)

    @functools.cached_property
    def band_of_slot(self) -> dict[int, int]:
        return {slot: number for number, band in enumerate(self.band_slots) for table in band for slot in table}

    def chunks_between(self, first_row: int, end_row: int) -> range:
        """The indices of those that have some of these lines."""
        first = bisect.bisect_right(self.chunks, first_row, key=lambda chunk: chunk.end_row)
        return range(first, bisect.bisect_left(self.chunks, end_row, key=lambda chunk: chunk.first_row))

    @property
    def passages(self) -> list[Passage]:
        return [passage for chunk in self.chunks for passage in chunk.passages]

    @property
    def train_end(self) -> int:
        return self.splits["train"].end_row

    @property
    def training_chunks(self) -> range:
        return self.chunks_between(0, self.train_end)

    @property
    def clipped_values(self) -> dict[str, int]:
        """How many negative values `log1p` read as 0, by column."""
        names = [name for column in self.schema.dense for name in column.dense_names]
        return {name: sum(chunk.clipped[n] for chunk in self.chunks) for n, name in enumerate(names)}

    @property
    def cut_lists(self) -> dict[str, int]:
        """How many lists were longer than their `max_length`, by column."""
        names = [column.name for column in self.schema.categorical if column.is_list]
        return {name: sum(chunk.cut_lists.get(name, 0) for chunk in self.chunks) for name in names}
