"""A batch: consecutive lines of a log, as a matrix of 64-bit keys that the parsers fill."""

import collections
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.draft import Draft, Lists
from hotset.pipeline.logs.rules import rules_of
from hotset.pipeline.logs.slow import SlowLines
from hotset.schemas.logs import LogColumn, LogSchema

TextOf = Callable[[int, int], str]
"""Gives the text of some of a draft's lines, by the index of the first and their number."""


@dataclass(frozen=True)
class Rejected:
    """A bad line. At first `line` (from 1) counts within its passage, and `row` (from 0) within its chunk."""

    line: int
    row: int
    column: str | None
    cause: str
    text: str


@dataclass
class Fault:
    """The `lines` rejected for one `kind` of cause, and the first of them."""

    kind: str
    lines: int
    line: int
    column: str | None
    cause: str


@dataclass(frozen=True, kw_only=True)
class Passage:
    """The lines that a chunk has of one piece of its job, up to `cursor`. The last three fields are set later.

    `numbered_lines` are samples, rejected lines and `filtered` ones, and `lines` counts blank ones too. `clicks` counts
    the labels of 1, and `slow_lines` the good lines that were left to the plain parser.
    """

    piece: int
    cursor: int
    lines: int
    numbered_lines: int
    samples: int
    clicks: int
    faults: tuple[Fault, ...]
    slow_lines: int
    slow_cause: str
    filtered: int = 0
    source: str = ""
    first_line: int = 0
    first_row: int = 0


class FatalLine(Exception):
    """Ends the reading of a piece. Only its caller can tell how many lines come before the piece."""

    def __init__(self, line: int, cause: str, column: str | None = None, skippable: bool = False) -> None:
        super().__init__(line, cause, column, skippable)
        self.line = line
        self.cause = cause
        self.column = column
        self.skippable = skippable


class LineBatch:
    """`keys` has a slot for each column of the schema, one for fields that are passed over, and a spare label.

    `lines`, `faults` and `slow` are of the passage under way. `cut_lists` counts by slot those longer than allowed.
    """

    def __init__(self, schema: LogSchema, *, cells: int, heap_bytes: int, skip_bad_lines: bool) -> None:
        self.schema = schema
        self.heap_bytes = heap_bytes
        self.skip_bad_lines = skip_bad_lines
        self.most_faults = 1024 if skip_bad_lines else 1
        """A reader ends its draft once it has found these."""
        self.rules = rules_of(schema)
        # Slots that are a power of two apart would all compete for the same cache lines.
        self.capacity = max(cells // max(len(schema.columns), 16) // 16, 1) * 16 + 8
        self.keys = np.empty((len(schema.columns) + 2, self.capacity), np.uint64)
        self.heap = np.empty(0, np.uint8)
        self.label_slot = next(iter(schema.slots("label")), len(schema.columns) + 1)
        self.piece = 0
        self.cursor = 0
        """How much of the job's `piece` has been consumed: bytes of text, or lines of Parquet."""
        self._most_entries = cells // 4
        self._row_numbers = np.empty(self.capacity, np.int64)
        self.clear()

    def clear(self) -> None:
        self.samples = self.numbered_lines = self.used = self._rejected_bytes = self._entries = 0
        self.rejected: list[Rejected] = []
        self.passages: list[Passage] = []
        self.cut_lists = collections.Counter[int]()
        self._lists: dict[int, list[Lists]] = collections.defaultdict(list)
        self._start_passage()

    def end_passage(self) -> None:
        if not self.lines:
            return
        samples = self.samples - self._earlier_samples
        passage = Passage(
            piece=self.piece,
            cursor=self.cursor,
            lines=self.lines,
            numbered_lines=samples + sum(fault.lines for fault in self.faults.values()) + self._filtered,
            samples=samples,
            clicks=int(np.count_nonzero(self.keys[self.label_slot, self._earlier_samples : self.samples])),
            faults=tuple(self.faults.values()),
            slow_lines=self.slow.count,
            slow_cause=self.slow.cause,
            filtered=self._filtered,
        )
        self.passages.append(passage)
        self._start_passage()

    def _start_passage(self) -> None:
        self._earlier_samples = self.samples
        self.lines = self._filtered = 0
        self.faults: dict[str, Fault] = {}
        self.slow = SlowLines()

    @property
    def room(self) -> int:
        """How many more lines fit."""
        if self.used + self._rejected_bytes >= self.heap_bytes or self._entries > self._most_entries:
            return 0
        return self.capacity - self.samples - len(self.rejected)

    def reserve(self, size: int) -> None:
        if self.used + size + kernels.PADDING > len(self.heap):
            grown = np.empty(self.used + max(size, self.heap_bytes) + 2 * plain.MAX_LINE_BYTES, np.uint8)
            grown[: self.used] = self.heap[: self.used]
            self.heap = grown

    def key_of(self, value: plain.Value, column: LogColumn) -> int:
        if not isinstance(value, str):
            return plain.key_of(value, column)
        content = np.frombuffer(value.encode(), np.uint8)
        self.reserve(len(content))
        start = self.used
        self.used = self.used + len(content)
        self.heap[start : self.used] = content
        return start << kernels.LENGTH_BITS | len(content)

    def draft(self) -> Draft:
        """Room for the next lines."""
        return Draft(self.keys[:, self.samples : self.samples + self.room])

    def accept(self, draft: Draft, text_of: TextOf) -> None:
        """Take what is left of a finished draft as samples, and give up on its bad lines."""
        blanks = np.array(sorted(draft.blanks), np.int64)
        lines_before = draft.lines_before()
        for place, fault in sorted(draft.faults.items()):
            first, end = lines_before[place : place + 2].tolist()
            if not self.skip_bad_lines:
                raise FatalLine(self.lines + first + 1, fault.cause, fault.column, skippable=True)
            row = self.numbered_lines + place - int(blanks.searchsorted(place))
            self._reject(fault, self.lines + first + 1, row, text_of(first, end - first))

        places = draft.places
        row_numbers = self.numbered_lines + places - blanks.searchsorted(places)
        self._row_numbers[self.samples : self.samples + len(places)] = row_numbers
        self.samples += len(places)
        self.numbered_lines += draft.size - len(blanks)
        self.lines += int(lines_before[-1])
        self._filtered += draft.size - len(blanks) - len(draft.faults) - len(places)
        for slot, lists in draft.lists.items():
            max_length = self.schema.columns[slot].max_length or 0
            self.cut_lists[slot] += int(np.count_nonzero(lists.lengths > max_length))
            self._lists[slot].append(lists.last(max_length))
            self._entries += len(self._lists[slot][-1].keys)

    def _reject(self, fault: plain.BadLine, line: int, row: int, text: str) -> None:
        self.rejected.append(Rejected(line, row, fault.column, fault.cause, text))
        self.faults.setdefault(fault.kind, Fault(fault.kind, 0, line, fault.column, fault.cause)).lines += 1
        self._rejected_bytes += 8 * len(text) + 1024  # with its record, and as JSON

    @property
    def row_numbers(self) -> NDArray[np.int64]:
        """Each sample's place among the numbered lines."""
        return self._row_numbers[: self.samples]

    def raw(self, slot: int) -> values.Values:
        """A column's keys or texts: one for each sample, or for each entry of its lists."""
        column = self.schema.columns[slot]
        keys = self.keys[slot, : self.samples]
        if column.is_list:
            keys = np.concatenate([keys[:0], *(lists.keys for lists in self._lists[slot])])
        return self.texts(keys) if column.type == "string" else keys

    def lengths(self, slot: int) -> NDArray[np.int32]:
        """Of each sample's list."""
        return np.concatenate([np.empty(0, np.int32), *(lists.lengths for lists in self._lists[slot])])

    def dictionary(self, slot: int) -> tuple[values.Values, NDArray[np.uint32]]:
        """A column's distinct values, and for each of its `raw` ones 0 if missing, or else 1 + its index."""
        return values.factorize(self.raw(slot))

    def typed(self, slot: int) -> pa.Array:
        """A single-valued column's values, with nulls."""
        return self.values_of(self.keys[slot, : self.samples], self.schema.columns[slot])

    def weights(self) -> NDArray[np.float32]:
        weights = self.numbers(self.keys[self.schema.slots("weight")[0], : self.samples])
        return np.nan_to_num(weights, nan=1).astype(np.float32)

    def values_of(self, keys: NDArray[np.uint64], column: LogColumn) -> pa.Array:
        """What keys stand for, as strings, 64-bit integers or floats, or times. A missing one is null."""
        if column.type == "string":
            found = self.texts(keys)
        elif column.type == "hex":
            found = values.spell(np.ascontiguousarray(keys), column)
        elif column.type == "float":
            found = self.numbers(keys)
        elif column.role in ("label", "dense"):
            found = np.nan_to_num(self.numbers(keys)).clip(-9.2e18, 9.2e18).astype(np.int64)
        else:
            found = values.integers_of(keys)
        array = values.with_nulls(found, keys != kernels.MISSING)
        return array.view(pa.timestamp("us", "UTC")) if column.type == "timestamp" else array

    def numbers(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """The numbers that the keys of a label, or of a dense or float column, stand for. A missing one is NaN."""
        numbers = keys.view(np.float64).copy()
        if (long := np.isnan(numbers) & (keys != kernels.MISSING)).any():
            texts = self._gather(keys[long] ^ kernels.LONG_NUMBER, kernels.LONG_LENGTH_BITS)
            numbers[long] = texts.cast(pa.float64()).to_numpy() + 0.0
        return numbers

    def texts(self, keys: NDArray[np.uint64]) -> pa.Array:
        """The texts that keys refer to. A missing one is empty."""
        return self._gather(np.where(keys == kernels.MISSING, 0, keys), kernels.LENGTH_BITS)

    def _gather(self, references: NDArray[np.uint64], length_bits: int) -> pa.Array:
        signed = references.view(np.int64)
        return values.gather_texts(self.heap, signed >> length_bits, signed & (1 << length_bits) - 1)
