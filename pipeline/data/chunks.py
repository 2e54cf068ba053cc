"""Chunks: the parsed log in scratch, from which every later stage works.

Each column of a chunk is a dictionary and a narrow code for each sample, with code 0 for missing. A table's
dictionary *entries* are grouped by hash bucket, so those that belong to a partition are one slice.
"""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.jit import kernel
from hotset.pipeline.logs.batch import Fault, LineBatch, Rejected
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.schemas import records
from hotset.schemas.logs import TRANSFORMS, LogSchema
from hotset.schemas.manifest import Input, Split

Codes = NDArray[np.unsignedinteger[Any]]


@dataclass(frozen=True, kw_only=True)
class Chunk:
    """`numbered_lines` take a number of the `row` column: samples and rejected lines. `lines` counts blank ones too.

    `cursor` is where in its piece it ends. `entries` and `text_bytes` are by table, and `clipped` by dense column.
    `clicks` counts the labels of 1, and `slow_lines` the good lines that were left to the plain parser.
    """

    location: str
    cursor: int
    lines: int
    numbered_lines: int
    samples: int
    entries: tuple[int, ...]
    text_bytes: tuple[int, ...]
    clipped: tuple[int, ...]
    clicks: int
    faults: tuple[Fault, ...]
    slow_lines: int
    slow_cause: str
    source: str = ""
    first_line: int = 0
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

    def rejected(self) -> list[Rejected]:
        """With `line` counted in the source, and `row` in the whole log."""
        with Spill(self.location) as spill:
            found = json.loads(spill.read("rejected").tobytes()) if "rejected" in spill else []
        return [
            replace(bad, line=self.first_line + bad.line, row=self.first_row + bad.row)
            for bad in records.restore(list[Rejected], found)
        ]


@dataclass(frozen=True)
class ParsedLog:
    schema: LogSchema
    labelled: bool
    chunks: tuple[Chunk, ...]
    splits: dict[str, Split]
    inputs: tuple[Input, ...]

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
        arrays["label"] = (batch.keys[schema.slots("label")[0], : batch.samples] != 0).view(np.int8)

    clipped = []
    for index, slot in enumerate(schema.slots("dense")):
        keys, codes = batch.dictionary(slot)
        numbers = batch.numbers(keys)
        transform = str(schema.columns[slot].transform)
        arrays[f"numbers{index}"] = np.concatenate([[0], TRANSFORMS[transform](numbers)]).astype(np.float32)
        arrays[f"dense{index}"], counts = _reorder(codes, np.arange(len(keys)))
        clipped.append(int(counts[numbers < 0].sum()) if transform == "log1p" else 0)

    entries = []
    text_bytes = []
    for table, slot in enumerate(schema.slots("categorical")):
        distinct, codes = batch.dictionary(slot)
        order, arrays[f"starts{table}"] = values.by_bucket(distinct)
        arrays[f"values{table}"] = distinct.take(order)
        arrays[f"codes{table}"], arrays[f"counts{table}"] = _reorder(codes, order)
        entries.append(len(distinct))
        text_bytes.append(values.text_bytes(distinct))

    write_spill(location, arrays)
    return Chunk(
        location=location,
        cursor=batch.cursor,
        lines=batch.lines,
        numbered_lines=numbered_lines,
        samples=batch.samples,
        entries=tuple(entries),
        text_bytes=tuple(text_bytes),
        clipped=tuple(clipped),
        clicks=int(np.count_nonzero(arrays["label"])) if labelled else 0,
        faults=tuple(batch.faults.values()),
        slow_lines=batch.slow.count,
        slow_cause=batch.slow.cause,
    )


def _reorder(codes: NDArray[np.uint32], order: NDArray[np.intp]) -> tuple[Codes, NDArray[np.uint32]]:
    """The narrowest codes for the dictionary in a new order, and each entry's count."""
    renamed: Codes = np.zeros(len(order) + 1, np.min_scalar_type(len(order)))
    renamed[order + 1] = np.arange(1, len(order) + 1)
    narrow = np.empty(len(codes), renamed.dtype)
    counts = np.zeros(len(renamed), np.uint32)
    _rename(codes, renamed, narrow, counts)
    return narrow, counts[1:][order]


@kernel
def _rename(codes: NDArray[np.uint32], renamed: Codes, narrow: Codes, counts: NDArray[np.uint32]) -> None:
    for index, code in enumerate(codes):
        narrow[index] = renamed[code]
        counts[code] += 1


@kernel
def decode(dictionary: NDArray[Any], codes: Codes, out: NDArray[Any]) -> None:
    """out[:] = dictionary[codes], without the copy in which NumPy first widens the codes."""
    for index, code in enumerate(codes):
        out[index] = dictionary[code]
