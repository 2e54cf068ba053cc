"""Chunks: the parsed log in scratch, from which every later stage works.

Each band of a chunk is a dictionary, and narrow codes [samples, columns] with 0 for missing. A band of tables has its
dictionary *entries* grouped by hash bucket, so those that belong to a partition are one slice. A list has flat codes
of its own in its table's dictionary, and bounds between the samples:

    item  seen        values  codes  list     bounds
    5     7|9         5 7 9   1 2    2 3 1    0 2 3
    7     5
"""

import functools
import json
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.bands import BandSlots, band_slots, dense_bands, table_bands
from hotset.pipeline.data.dictionaries import Dictionary
from hotset.pipeline.data.kept import kept_arrays
from hotset.pipeline.data.scatter import Scatter
from hotset.pipeline.parse.batch import LineBatch, Passage, Rejected
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.schemas.logs import TRANSFORMS, LogSchema
from hotset.schemas.manifest import Input, Split

_REJECTED_ARRAYS = ("lines", "rows", "texts", "indices", "causes")
_in_json = json.encoder.encode_basestring_ascii


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Consecutive lines, in a passage for each piece that they come from.

    `numbered_lines` take a number of the `row` column: samples, and rejected and filtered lines. `entries` and
    `text_bytes` are by band of tables, `lookups` by table, `clipped` by dense column, and `cut_lists` by a list's name.
    """

    location: str
    passages: tuple[Passage, ...]
    numbered_lines: int
    samples: int
    entries: tuple[int, ...]
    text_bytes: tuple[int, ...]
    lookups: tuple[int, ...]
    clipped: tuple[int, ...]
    cut_lists: dict[str, int]
    first_row: int = 0

    @property
    def end_row(self) -> int:
        return self.first_row + self.numbered_lines

    def select(self, first_row: int, end_row: int) -> tuple[int, int, NDArray[np.int64]]:
        """Where the samples in a range of the `row` column start and stop, and their values of it."""
        first, end = (min(max(row - self.first_row, 0), self.numbered_lines) for row in (first_row, end_row))
        if self.samples == self.numbered_lines:
            return first, end, np.arange(self.first_row + first, self.first_row + end)
        with Spill(self.location) as spill:
            row_numbers = spill.read("row_numbers")
        start, stop = row_numbers.searchsorted([first, end]).tolist()
        return start, stop, row_numbers[start:stop] + self.first_row

    def samples_between(self, first_row: int, end_row: int) -> int:
        if end_row <= self.first_row or self.end_row <= first_row:
            return 0
        if first_row <= self.first_row and self.end_row <= end_row:
            return self.samples
        return len(self.select(first_row, end_row)[2])

    def rejected(self) -> list[str]:
        """A line of JSON for each bad line: its `file`, its `line` in that, its `row`, `column`, `cause` and `text`."""
        with Spill(self.location) as spill:
            lines, rows, texts, indices, causes = (spill.read(f"rejected_{name}") for name in _REJECTED_ARRAYS)
        rows = rows + self.first_row
        owners = np.searchsorted([passage.first_row for passage in self.passages], rows, side="right") - 1
        lines = lines + np.array([passage.first_line for passage in self.passages])[owners]
        files = [json.dumps(passage.source) for passage in self.passages]
        causes = causes.to_pylist()
        texts = (
            text.decode(errors="surrogateescape").rstrip("\r\n") for text in texts.view(pa.large_binary()).to_pylist()
        )
        return [
            f'{{"file": {files[owner]}, "line": {line}, "row": {row}, {causes[index]}, "text": {_in_json(text)}}}\n'
            for owner, line, row, index, text in zip(
                owners.tolist(), lines.tolist(), rows.tolist(), indices.tolist(), texts, strict=True
            )
        ]


@dataclass(frozen=True)
class ParsedLog:
    """With `scatter`, each split ranges over all lines. `kept_bytes` has the `text_bytes` of the shards' columns."""

    schema: LogSchema
    labelled: bool
    chunks: tuple[Chunk, ...]
    splits: dict[str, Split]
    inputs: tuple[Input, ...]
    scatter: Scatter | None = None
    kept_bytes: dict[str, int] = field(default_factory=dict)

    @functools.cached_property
    def bands(self) -> tuple[range, ...]:
        return table_bands(self.schema)

    @functools.cached_property
    def band_slots(self) -> list[BandSlots]:
        return band_slots(self.schema)

    @property
    def passages(self) -> list[Passage]:
        return [passage for chunk in self.chunks for passage in chunk.passages]

    @property
    def train_end(self) -> int:
        return self.splits["train"].end_row

    @property
    def training_chunks(self) -> list[int]:
        """The indices of the chunks that reach into the training split."""
        return [index for index, chunk in enumerate(self.chunks) if chunk.first_row < self.train_end]

    @property
    def clipped_values(self) -> dict[str, int]:
        """How many negative values `log1p` read as 0, by column."""
        return {c.name: sum(chunk.clipped[n] for chunk in self.chunks) for n, c in enumerate(self.schema.dense)}

    @property
    def cut_lists(self) -> dict[str, int]:
        """How many lists were longer than their `max_length`, by column."""
        names = [column.name for column in self.schema.categorical if column.is_list]
        return {name: sum(chunk.cut_lists.get(name, 0) for chunk in self.chunks) for name in names}


def save_chunk(batch: LineBatch, location: str, *, labelled: bool) -> Chunk:
    schema = batch.schema
    arrays: dict[str, values.Values] = {}
    if batch.samples < batch.numbered_lines:
        arrays["row_numbers"] = batch.row_numbers
    if batch.rejected:
        arrays |= _rejected_arrays(batch.rejected)
    if labelled:
        arrays["label"] = (batch.keys[batch.label_slot, : batch.samples] != 0).view(np.int8)
    if schema.slots("weight"):
        arrays["weights"] = batch.weights()
    for slot in schema.slots("keep"):
        arrays |= kept_arrays(slot, batch.typed(slot))

    clipped: list[int] = []
    dense = schema.slots("dense")
    for index, band in enumerate(dense_bands(schema)):
        clipped += _add_dense_band(arrays, batch, index, dense[band.start : band.stop])
    lookups: list[int] = []
    entries = []
    for index, slots in enumerate(band_slots(schema)):
        lookups += _add_table_band(arrays, batch, index, slots)
        entries.append(arrays[f"values{index}"])

    write_spill(location, arrays)
    return Chunk(
        location=location,
        passages=tuple(batch.passages),
        numbered_lines=batch.numbered_lines,
        samples=batch.samples,
        entries=tuple(map(len, entries)),
        text_bytes=tuple(map(values.text_bytes, entries)),
        lookups=tuple(lookups),
        clipped=tuple(clipped),
        cut_lists={schema.columns[slot].name: count for slot, count in batch.cut_lists.items()},
    )


def _rejected_arrays(found: list[Rejected]) -> dict[str, values.Values]:
    firsts = np.cumsum([0, *(len(each.causes) for each in found)])
    causes = [
        f'"column": {_in_json(cause.column) if cause.column else "null"}, "cause": {_in_json(cause.cause)}'
        for each in found
        for cause in each.causes
    ]
    arrays = [
        np.concatenate([each.lines for each in found]),
        np.concatenate([each.rows for each in found]),
        pa.concat_arrays([each.texts for each in found]),
        np.concatenate([each.cause_indices + first for each, first in zip(found, firsts, strict=False)]),
        pa.array(causes, pa.large_string()),
    ]
    return {f"rejected_{name}": array for name, array in zip(_REJECTED_ARRAYS, arrays, strict=True)}


def _add_dense_band(arrays: dict[str, values.Values], batch: LineBatch, index: int, slots: list[int]) -> list[int]:
    """Returns how many values of each column were clipped."""
    distinct, codes = zip(*map(batch.dictionary, slots), strict=True)
    dictionary = Dictionary(distinct)
    dictionary.arrange(np.arange(len(dictionary.values)))
    narrow = np.empty((batch.samples, len(slots)), dictionary.code_type)
    for column, own in enumerate(codes):
        dictionary.encode(column, own, narrow[:, column])

    numbers = batch.numbers(dictionary.values)
    transform = str(batch.schema.columns[slots[0]].transform)
    arrays[f"numbers{index}"] = np.concatenate([[0], TRANSFORMS[transform](numbers)]).astype(np.float32)
    arrays[f"dense{index}"] = narrow.ravel()
    is_clipped = (numbers < 0) & (transform == "log1p")
    clipped: list[int] = values.sum_by(dictionary.columns, dictionary.counts * is_clipped, len(slots)).tolist()
    return clipped


def _add_table_band(arrays: dict[str, values.Values], batch: LineBatch, index: int, slots: BandSlots) -> list[int]:
    """Returns the lookups of each table."""
    distinct = []
    codes = {}
    for own in slots.by_table:
        raw = [batch.raw(slot) for slot in own]
        table_values, table_codes = values.factorize(values.concatenate(raw))
        distinct.append(table_values)
        for slot, column in zip(own, raw, strict=True):
            codes[slot] = table_codes[: len(column)]
            table_codes = table_codes[len(column) :]

    dictionary = Dictionary(distinct)
    order, arrays[f"starts{index}"] = values.by_bucket(dictionary.values)
    dictionary.arrange(order)
    singles = np.empty((batch.samples, len(slots.singles)), dictionary.code_type)
    narrow = dict(zip(slots.singles, singles.T, strict=True))
    for slot in slots.lists:
        arrays[f"list{slot}"] = narrow[slot] = np.empty(len(codes[slot]), dictionary.code_type)
        arrays[f"bounds{slot}"] = np.concatenate([[0], np.cumsum(batch.lengths(slot), dtype=np.int64)])
    for table, own in enumerate(slots.by_table):
        for slot in own:
            dictionary.encode(table, codes[slot], narrow[slot])

    arrays[f"values{index}"] = dictionary.values.take(order)
    arrays[f"columns{index}"] = dictionary.columns.take(order)
    arrays[f"codes{index}"] = singles.ravel()
    arrays[f"counts{index}"] = dictionary.counts
    return [sum(len(codes[slot]) for slot in own) for own in slots.by_table]
