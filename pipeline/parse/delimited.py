"""Delimited text to pending lines. The `tokenizer` does the work, and this says what is wrong with a line."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.parse import fields, kernels, tokenizer
from hotset.pipeline.parse.arrow import flags
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.columns import read_texts
from hotset.pipeline.parse.faults import BadLine, FatalLine, Indices
from hotset.pipeline.parse.form import DRAFT_ONE, TRAILING, Form
from hotset.pipeline.parse.pending import Pending
from hotset.schemas.shards import as_arrow

_LINES_AT_ONCE = 88
_MOST_DOUBTS = 1 << 17
_FILLER = ' \t\r\n"\x1a\ufeff'
"""What a blank line may hold besides delimiters, and what may stand around the names of a header."""
_QUOTING_KEYS = (
    "The schema can allow line breaks in quotes with `multiline = true`, a backslash before a quote with "
    "`escape = '\\'`, and quotes as plain characters with `quoted = false`"
)


class DelimitedParser:
    def __init__(self, form: Form, batch: LineBatch) -> None:
        assert form.dialect
        self._form = form
        self._batch = batch
        self._delimiter = form.dialect.delimiter
        columns = batch.schema.columns
        unread = {TRAILING: kernels.EMPTY}
        self._layout = np.array(
            [
                (kernels.kind_of(columns[slot]), slot)
                if slot >= 0
                else (unread.get(slot, kernels.IGNORED), len(columns))
                for slot in form.slots
            ]
        )
        self._syntax = tokenizer.Syntax(
            delimiter=np.array(list(self._delimiter.encode()), np.uint8),
            quote=ord('"') if form.dialect.quoted else kernels.NO_MARK,
            escape=kernels.mark_of(form.dialect.escape),
            mark=kernels.mark_of(form.decimal),
            multiline=form.dialect.multiline,
            padded=form.dialect.padded,
        )
        self._spans = np.empty((2, len(form.slots), _LINES_AT_ONCE), np.int64)
        self._doubts = np.empty((_MOST_DOUBTS + self._spans[0].size, 4), np.int64)
        self._ends = np.empty(0, np.uint32)
        self._blank = f"^(?:{'|'.join(map(_literal, [*_FILLER, self._delimiter]))})*$"
        self._starts_blank = np.isin(np.arange(256), list((_FILLER + self._delimiter).encode()))
        named = zip(form.header, form.slots, strict=False)
        self._header_fits = all(fields.fits(name, columns[slot]) for name, slot in named if slot >= 0)

    def begin(self, text: kernels.Bytes, size: int, *, is_last: bool, is_cut: bool) -> None:
        if len(self._ends) < size + kernels.PADDING:
            self._ends = np.empty(len(text), np.uint32)
        count = tokenizer.find_ends(text, size, self._syntax.delimiter[0], self._ends)
        self._block = tokenizer.Block(text, size, is_last, self._ends[:count])
        self._is_cut = is_cut

    def parse(self, start: int, stop: int) -> tuple[Pending, pa.Array, int]:
        batch = self._batch
        block = self._block
        batch.reserve(block.size - start)
        room = min(batch.room, stop - start)
        found = tokenizer.Found(np.empty(room + 1, np.int64), np.empty(room, np.int64), self._doubts, self._spans)
        found.bounds[0] = start
        count, doubts, batch.used = tokenizer.parse_records(
            block, stop, self._syntax, self._layout, found, batch.keys, batch.samples, batch.heap, batch.used
        )
        # Skipping a line whose quote closes further down would make samples of the lines within that quote.
        broken = np.flatnonzero(found.widths[:count] == tokenizer.LINE_BREAK_IN_QUOTES)
        if len(broken) and broken[0] == 0:
            raise FatalLine(batch.lines + 1, f"it opens a quote that closes on a later line. {_QUOTING_KEYS}")
        count = int(broken[0]) if len(broken) else count

        widths = found.widths[:count]
        bounds = found.bounds[: count + 1]
        records = values.texts_from(bounds, block.text).view(pa.large_binary())
        pending = batch.pending(count)
        pending.unread = {slot for kind, slot in self._layout.tolist() if kind == kernels.TEXT}
        if self._syntax.multiline:
            pending.lines_before = np.flatnonzero(block.text[start : bounds[-1]] == ord("\n")).searchsorted(
                bounds - start
            )
        is_cut = self._is_cut and bounds[-1] == block.size
        self._check_widths(pending, widths, is_cut)
        if doubts:
            self._settle(pending, self._doubts[:doubts][self._doubts[:doubts, 0] < count])
        if is_cut or batch.reading.pad_short_rows:
            self._check_last_ids(pending, records, widths, is_cut)
        self._find_blanks(pending, records, block.text[bounds[:-1]], widths)
        self._find_headers(pending, records)
        return pending, records, int(bounds[-1])

    def _check_widths(self, pending: Pending, widths: NDArray[np.int64], is_cut: bool) -> None:
        expected = len(self._layout)
        if is_cut and 0 < widths[-1] < expected:
            cause = f"{_count(widths[-1], expected)}, and no newline, so the file is probably cut off"
            pending.faults.add(pending.places[-1:], BadLine(cause))
        is_bad = (widths < 0) | (widths > expected) if self._batch.reading.pad_short_rows else widths != expected
        pending.faults.add_each(np.flatnonzero(is_bad), widths[is_bad], self._wrong_width)

    def _wrong_width(self, width: int) -> BadLine:
        expected = len(self._layout)
        if width == tokenizer.STRAY_QUOTE:
            return BadLine(f"a field opens a quote that does not close at its end. {_QUOTING_KEYS}")
        if width > expected and any(column.separator == self._delimiter for column in self._batch.schema.columns):
            why = "A list whose `separator` is the delimiter must stand in quotes"
        elif width > expected:
            why = f"Two lines may have run together, or the log needs another --schema{DRAFT_ONE}"
        elif width == 1:
            why = "It is damaged, or a title; a title is passed over only above a header"
        else:
            why = (
                "If a tool trimmed empty fields from the ends of lines, --pad-short-rows puts them back; otherwise the "
                f"line is damaged, or the log needs another --schema{DRAFT_ONE}"
            )
        return BadLine(f"{_count(width, expected)}. {why}")

    def _settle(self, pending: Pending, doubts: NDArray[np.int64]) -> None:
        """Read the fields that the kernels left, column by column."""
        order, bounds = values.group_by(doubts[:, 1], len(self._layout))
        for field in np.flatnonzero(np.diff(bounds)).tolist():
            places, _, starts, stops = doubts[order[bounds[field] : bounds[field + 1]]].T.copy()
            if (slot := self._form.slots[field]) == TRAILING:
                pending.faults.add(places, BadLine(_count(field + 1, field)))
                continue
            texts = values.gather_texts(self._block.text, starts, stops - starts).view(pa.large_binary())
            keys = np.empty(len(texts), np.uint64)
            faults = read_texts(self._batch, texts, self._batch.schema.columns[slot], keys, self._form.decimal)
            pending.keys[slot, places] = keys
            pending.faults.merge(faults, places)

    def _check_last_ids(self, pending: Pending, records: pa.Array, widths: NDArray[np.int64], is_cut: bool) -> None:
        """A line that was filled up, or has no newline, may be cut within a field. Only a hex id would show it."""
        suspects = (0 < widths) & (widths < len(self._layout)) & self._batch.reading.pad_short_rows  # noqa: SIM300
        suspects[-1:] |= is_cut & (widths[-1:] == len(self._layout))
        for width in np.unique(widths[suspects]).tolist():
            digits, slot = self._layout[width - 1].tolist()
            if 1 < digits < kernels.LABEL:
                places = np.flatnonzero(suspects & (widths == width) & (pending.keys[slot] != kernels.MISSING))
                short = _matching(records, places, rf"(^|[^0-9a-fA-F])[0-9a-fA-F]{{1,{digits - 1}}}\r?\n$")
                cause = "the line ends in a short id, so it is probably cut off"
                pending.faults.add(short, BadLine(cause, self._batch.schema.columns[slot].name))

    def _find_blanks(
        self, pending: Pending, records: pa.Array, firsts: kernels.Bytes, widths: NDArray[np.int64]
    ) -> None:
        """A spreadsheet's `,,,` is blank too, except among rows to be scored, which must each get their result."""
        suspects = self._starts_blank.take(firsts)
        if self._batch.schema.slots("label") and not self._form.labelled:
            suspects &= (widths != len(self._layout)) | (firsts == ord("\n")) | (firsts == ord("\r"))
        pending.is_blank[_matching(records, np.flatnonzero(suspects), self._blank)] = True

    def _find_headers(self, pending: Pending, records: pa.Array) -> None:
        """Files that were joined repeat their header. Unless it could pass for a sample, it is among the bad lines."""
        if not self._form.header or not (self._header_fits or pending.faults):
            return
        names = [name.strip(_FILLER) for name in self._form.header]
        filler = f"(?:{'|'.join(map(_literal, _FILLER))})*"
        name = f"{filler}(?:{'|'.join(map(_literal, names[:64]))}){filler}"
        pattern = f"^{name}{_literal(self._delimiter)}{name}" if names[1:] else f"^{name}$"
        suspects = pending.places if self._header_fits else pending.faults.indices
        for place in _matching(records, suspects, pattern).tolist():
            line = records[place].as_py().decode(errors="surrogateescape")
            cells = [cell.strip(_FILLER) for cell in line.split(self._delimiter)]
            if cells == names:
                pending.is_blank[place] = True
            elif sorted(cells) == sorted(names):
                cause = "it is the header again, with its columns in another order. Give each part a file of its own"
                raise FatalLine(self._batch.lines + int(pending.lines_before[place]) + 1, cause)


def _count(found: int, expected: int) -> str:
    return f"it has {found:,} field{'s' * int(found != 1)}, where {expected} are expected"


def _literal(text: str) -> str:
    """A pattern for its bytes."""
    return "".join(rf"\x{byte:02x}" for byte in text.encode(errors="surrogateescape"))


def _matching(records: pa.Array, places: Indices, pattern: str) -> Indices:
    if not len(places):
        return places
    chosen = records if len(places) == len(records) else records.take(as_arrow(places))
    return places[flags(pc.match_substring_regex(chosen, pattern))]
