"""Chunks: the parsed log in scratch, from which every later stage works.

Each band of a chunk is a dictionary, and narrow codes [samples, columns] with 0 for missing. A band of tables has its
dictionary *entries* grouped by hash bucket, so those that belong to a partition are one slice.
"""

import bisect
import functools
import itertools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.bands import dense_bands, table_bands
from hotset.pipeline.jit import kernel
from hotset.pipeline.logs.batch import LineBatch, Passage, Rejected
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.schemas import records
from hotset.schemas.logs import TRANSFORMS, LogSchema
from hotset.schemas.manifest import Input, Split

Codes = NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """Consecutive lines, in a passage for each piece that they come from.

    `numbered_lines` take a number of the `row` column: samples and rejected lines. `entries` and `text_bytes` are by
    band of tables, and `clipped` by dense column.
    """

    location: str
    passages: tuple[Passage, ...]
    numbered_lines: int
    samples: int
    entries: tuple[int, ...]
    text_bytes: tuple[int, ...]
    clipped: tuple[int, ...]
    first_row: int = 0

    @property
    def end_row(self) -> int:
        return self.first_row + self.numbered_lines

    def select(self, spill: Spill, first_row: int, end_row: int) -> tuple[int, int, NDArray[np.int64]]:
        """Where the samples in a range of the `row` column start and stop, and their values of it."""
        first, end = (min(max(row - self.first_row, 0), self.numbered_lines) for row in (first_row, end_row))
        if self.samples == self.numbered_lines:
            return first, end, np.arange(self.first_row + first, self.first_row + end)
        row_numbers = spill.read("row_numbers")
        start, stop = row_numbers.searchsorted([first, end]).tolist()
        return start, stop, row_numbers[start:stop] + self.first_row

    def samples_between(self, first_row: int, end_row: int) -> int:
        if end_row <= self.first_row or self.end_row <= first_row:
            return 0
        if first_row <= self.first_row and self.end_row <= end_row:
            return self.samples
        with Spill(self.location) as spill:
            return len(self.select(spill, first_row, end_row)[2])

    def rejected(self) -> Iterator[tuple[str, Rejected]]:
        """Each with its source's name, its `line` counted in that source, and its `row` in the whole log."""
        with Spill(self.location) as spill:
            found = json.loads(spill.read("rejected").tobytes()) if "rejected" in spill else []
        for bad in records.restore(list[Rejected], found):
            row = self.first_row + bad.row
            passage = self.passages[bisect.bisect_right(self.passages, row, key=lambda each: each.first_row) - 1]
            yield passage.source, replace(bad, line=passage.first_line + bad.line, row=row)


@dataclass(frozen=True)
class ParsedLog:
    schema: LogSchema
    labelled: bool
    chunks: tuple[Chunk, ...]
    splits: dict[str, Split]
    inputs: tuple[Input, ...]

    @functools.cached_property
    def bands(self) -> tuple[range, ...]:
        return table_bands(self.schema)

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
    def clipped(self) -> dict[str, int]:
        """How many negative values `log1p` read as 0, by column."""
        return {c.name: sum(chunk.clipped[n] for chunk in self.chunks) for n, c in enumerate(self.schema.dense)}


def save_chunk(batch: LineBatch, location: str, *, labelled: bool) -> Chunk:
    schema = batch.schema
    arrays: dict[str, values.Values] = {}
    numbered_lines = batch.samples + len(batch.rejected)
    if batch.rejected:
        arrays["row_numbers"] = np.delete(np.arange(numbered_lines), [rejected.row for rejected in batch.rejected])
        arrays["rejected"] = np.frombuffer(records.dumps(batch.rejected).encode(), np.uint8)
    if labelled:
        arrays["label"] = (batch.keys[batch.label_slot, : batch.samples] != 0).view(np.int8)

    clipped: list[int] = []
    slots = schema.slots("dense")
    for index, band in enumerate(dense_bands(schema)):
        dictionary = _Dictionary(batch, slots[band.start : band.stop])
        numbers = batch.numbers(dictionary.values)
        transform = str(schema.columns[slots[band.start]].transform)
        arrays[f"numbers{index}"] = np.concatenate([[0], TRANSFORMS[transform](numbers)]).astype(np.float32)
        arrays[f"dense{index}"], counts = dictionary.encode(np.arange(len(numbers)))
        is_clipped = (numbers < 0) & (transform == "log1p")
        clipped += values.sum_by(dictionary.columns, counts * is_clipped, len(band)).tolist()

    entries = []
    text_bytes = []
    slots = schema.slots("categorical")
    for index, band in enumerate(table_bands(schema)):
        dictionary = _Dictionary(batch, slots[band.start : band.stop])
        order, arrays[f"starts{index}"] = values.by_bucket(dictionary.values)
        arrays[f"values{index}"] = dictionary.values.take(order)
        arrays[f"columns{index}"] = dictionary.columns.take(order)
        arrays[f"codes{index}"], arrays[f"counts{index}"] = dictionary.encode(order)
        entries.append(len(order))
        text_bytes.append(values.text_bytes(dictionary.values))

    write_spill(location, arrays)
    return Chunk(
        location=location,
        passages=tuple(batch.passages),
        numbered_lines=numbered_lines,
        samples=batch.samples,
        entries=tuple(entries),
        text_bytes=tuple(text_bytes),
        clipped=tuple(clipped),
    )


def read_codes(spill: Spill, name: str, band: range, start: int, stop: int) -> Codes:
    """[samples, columns], for the samples from `start` to `stop`."""
    codes: Codes = spill.read(name, start * len(band), stop * len(band))
    return codes.reshape(-1, len(band))


class _Dictionary:
    """The distinct `values` of a band's columns, laid end to end, and the column of each."""

    def __init__(self, batch: LineBatch, slots: Sequence[int]) -> None:
        distinct, self._codes = zip(*map(batch.dictionary, slots), strict=True)
        self._ends = list(itertools.accumulate(map(len, distinct)))
        self.values = values.concatenate(distinct)
        self.columns = values.concatenate([np.full(len(own), n, np.uint8) for n, own in enumerate(distinct)])

    def encode(self, order: NDArray[np.intp]) -> tuple[Codes, NDArray[np.uint32]]:
        """The narrowest codes for the entries in a new order, flattened, and each entry's count."""
        renamed: Codes = np.empty(len(order) + len(self._codes), np.min_scalar_type(len(order)))
        _number_entries(order, self.columns, renamed)
        narrow = np.empty((len(self._codes[0]), len(self._codes)), renamed.dtype)
        counts = np.zeros(len(order) + 1, np.uint32)
        for column, (codes, start) in enumerate(zip(self._codes, [0, *self._ends], strict=False)):
            _rename(codes, renamed[start + column :], narrow, column, counts)
        return narrow.ravel(), counts[1:]


@kernel
def _number_entries(order: NDArray[np.intp], columns: NDArray[np.uint8], renamed: Codes) -> None:
    """`renamed` gets the new codes of each column in turn: 0 for missing, and then those of its entries."""
    renamed[:] = 0
    for place, entry in enumerate(order):
        renamed[entry + columns[entry] + 1] = place + 1


@kernel
def _rename(codes: NDArray[np.uint32], renamed: Codes, narrow: Codes, column: int, counts: NDArray[np.uint32]) -> None:
    for index, code in enumerate(codes):
        narrow[np.uint64(index), np.uint64(column)] = new = renamed[code]
        counts[new] += 1


@kernel
def decode(dictionary: NDArray[np.int32], codes: Codes, out: NDArray[np.int32], first_sample: int) -> None:
    """`out[:, first_sample:][:, : len(codes)] = dictionary[codes.T]`, without NumPy's widened copy of the codes."""
    for column in range(len(out)):
        target = out[column, first_sample:]
        for sample in range(len(codes)):
            target[sample] = dictionary[codes[sample, column]]
