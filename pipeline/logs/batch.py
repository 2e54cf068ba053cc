"""A batch: consecutive lines of a log, as a matrix of 64-bit keys that the parsers fill."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.slow import SlowLines
from hotset.schemas.logs import LogSchema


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

    `numbered_lines` are samples and rejected lines, and `lines` counts blank ones too. `clicks` counts the labels of 1,
    and `slow_lines` the good lines that were left to the plain parser.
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
    """`keys` has a slot for each column of the schema, and a spare one for fields that are passed over.

    `lines`, `faults` and `slow` are of the passage under way.
    """

    def __init__(self, schema: LogSchema, *, cells: int, heap_bytes: int, skip_bad_lines: bool) -> None:
        self.schema = schema
        self.heap_bytes = heap_bytes
        self.skip_bad_lines = skip_bad_lines
        # Slots that are a power of two apart would all compete for the same cache lines.
        self.capacity = max(cells // max(len(schema.columns), 16) // 16, 1) * 16 + 8
        self.keys = np.empty((len(schema.columns) + 1, self.capacity), np.uint64)
        self.heap = np.empty(0, np.uint8)
        self.label_slot = schema.slots("label")[0]
        self.keys[self.label_slot] = 0  # an unlabelled log leaves it as it is
        self.piece = 0
        self.cursor = 0
        """How much of the job's `piece` has been consumed: bytes of text, or lines of Parquet."""
        self.clear()

    def clear(self) -> None:
        self.samples = self.used = self._rejected_bytes = 0
        self.rejected: list[Rejected] = []
        self.passages: list[Passage] = []
        self._start_passage()

    def end_passage(self) -> None:
        if not self.lines:
            return
        samples = self.samples - self._earlier_samples
        passage = Passage(
            piece=self.piece,
            cursor=self.cursor,
            lines=self.lines,
            numbered_lines=samples + sum(fault.lines for fault in self.faults.values()),
            samples=samples,
            clicks=int(np.count_nonzero(self.keys[self.label_slot, self._earlier_samples : self.samples])),
            faults=tuple(self.faults.values()),
            slow_lines=self.slow.count,
            slow_cause=self.slow.cause,
        )
        self.passages.append(passage)
        self._start_passage()

    def _start_passage(self) -> None:
        self._earlier_samples = self.samples
        self.lines = 0
        self.faults: dict[str, Fault] = {}
        self.slow = SlowLines()

    @property
    def room(self) -> int:
        """How many more lines fit."""
        if self.used + self._rejected_bytes >= self.heap_bytes:
            return 0
        return self.capacity - self.samples - len(self.rejected)

    def reserve(self, size: int) -> None:
        if self.used + size > len(self.heap):
            grown = np.empty(self.used + max(size, self.heap_bytes) + 2 * plain.MAX_LINE_BYTES, np.uint8)
            grown[: self.used] = self.heap[: self.used]
            self.heap = grown

    def key_of(self, value: plain.Value, slot: int) -> int:
        if not isinstance(value, str):
            return plain.key_of(value, self.schema.columns[slot])
        content = np.frombuffer(value.encode(), np.uint8)
        self.reserve(len(content))
        start = self.used
        self.used = self.used + len(content)
        self.heap[start : self.used] = content
        return start << kernels.LENGTH_BITS | len(content)

    def reject(self, fault: plain.BadLine, text: str) -> None:
        """Give up on the next line."""
        if not self.skip_bad_lines:
            raise FatalLine(self.lines + 1, fault.cause, fault.column, skippable=True)
        self.lines += 1
        row = self.samples + len(self.rejected)
        self.rejected.append(Rejected(self.lines, row, fault.column, fault.cause, text))
        self.faults.setdefault(fault.kind, Fault(fault.kind, 0, self.lines, fault.column, fault.cause)).lines += 1
        self._rejected_bytes += 8 * len(text) + 1024  # with its record, and as JSON

    def dictionary(self, slot: int) -> tuple[values.Values, NDArray[np.uint32]]:
        """A column's distinct values, and for each sample 0 if missing, or else 1 + its value's index."""
        keys = self.keys[slot, : self.samples]
        if self.schema.columns[slot].type == "string":
            return values.factorize(self._texts(np.where(keys == kernels.MISSING, 0, keys), kernels.LENGTH_BITS))
        return values.factorize(keys)

    def numbers(self, keys: NDArray[np.uint64]) -> NDArray[np.float64]:
        """The numbers that a label or dense column's keys stand for."""
        numbers = keys.view(np.float64).copy()
        if (long := np.isnan(numbers)).any():
            texts = self._texts(keys[long] ^ kernels.LONG_NUMBER, kernels.LONG_LENGTH_BITS)
            numbers[long] = texts.cast(pa.float64()).to_numpy() + 0.0
        return numbers

    def _texts(self, references: NDArray[np.uint64], length_bits: int) -> pa.Array:
        signed = references.view(np.int64)
        return values.gather_texts(self.heap, signed >> length_bits, signed & (1 << length_bits) - 1)
