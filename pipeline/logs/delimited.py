"""Delimited text to batches. Three parsers share a block, and each takes only the lines that it is sure of.

The tuned `tokenizer` goes first. Where it cannot, or stops too often, PyArrow's `Splitter` has the rest of the block.
What both leave goes to the plain parser, line by line. A record with line breaks in its quotes counts as one line.
"""

import bisect
import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline.logs import arrays, kernels, lines, plain, slow, tokenizer
from hotset.pipeline.logs.batch import FatalLine, LineBatch, TextOf
from hotset.pipeline.logs.draft import Draft
from hotset.pipeline.logs.finishing import finish
from hotset.pipeline.logs.form import TRAILING, Form
from hotset.pipeline.logs.splitting import Splitter, lines_between

_LINES_AT_ONCE = 88
_SLOW_LINES_IN_A_BLOCK = 10
"""With more than these, the library is worth its while."""


class TextParser:
    def __init__(self, form: Form, batch: LineBatch, *, pad_short_rows: bool) -> None:
        self.form = form
        self.batch = batch
        self.pad_short_rows = pad_short_rows
        schema = batch.schema
        unnamed = {TRAILING: kernels.EMPTY}
        self._layout = np.array(
            [
                (kernels.kind_of(schema.columns[slot]), slot)
                if slot >= 0
                else (unnamed.get(slot, kernels.IGNORED), len(schema.columns))
                for slot in form.slots
            ]
        )
        self._has_strings = any(map(plain.stays_text, schema.columns))
        marks = {schema.escape, *(spelling for column in schema.columns for spelling in column.missing)}
        self._not_for_the_tokenizer = [mark.encode() for mark in marks if mark]
        self._header = lines.header_pattern(form, schema)
        self._splitter = Splitter(form, schema)
        self._ends = np.empty(0, np.uint32)
        self._spans = np.empty((2, len(form.slots), _LINES_AT_ONCE), np.int64)
        self._unfinished = b""

    def parse(self, block: bytes, *, is_last: bool = True) -> Iterator[None]:
        """Parse whole lines followed by padding. Only the log's last line may lack its newline.

        Unless the block `is_last`, a record whose quote is still open at its end waits for the next.
        """
        batch = self.batch
        self._begin(self._unfinished + block, is_last)
        position = 0
        while position < self._size:
            if not batch.room:
                yield
            batch.reserve(self._size - position)
            draft = batch.draft()
            end = self._fill(draft, position)
            text_of = texts_between(self._block, position, end)
            self._find_empty_rows(draft, text_of)
            finish(batch, draft, self.form)
            batch.accept(draft, text_of)
            batch.cursor += end - position
            position = end
            if self._too_long:
                raise FatalLine(batch.lines + 1, lines.too_long(batch.schema))
        self._unfinished = self._block[position : -kernels.PADDING]

    def _begin(self, block: bytes, is_last: bool) -> None:
        self._block = block
        self._size = len(block) - kernels.PADDING
        self._is_last = is_last
        self._too_long = False
        self._slow_lines = 0
        found = self._header.finditer(block, 0, self._size) if self._header else ()
        self._headers = [*(match.start() for match in found), self._size]
        delimiter = self.form.delimiter.encode()
        self._tuned = len(delimiter) == 1 and not any(mark in block for mark in self._not_for_the_tokenizer)
        self._tuned = self._tuned and (not self._has_strings or _is_utf8(block))
        if self._tuned:
            if len(self._ends) < len(block):
                self._ends = np.empty(2 * len(block), np.uint32)
            text = np.frombuffer(block, np.uint8)
            self._count, self._has_quotes = tokenizer.find_ends(text, block.rfind(b"\n") + 1, delimiter[0], self._ends)

    def _fill(self, draft: Draft, position: int) -> int:
        """Returns where the draft's lines end."""
        if not self._tuned and self._block.find(b"\n", position) >= 0:
            return self._split(draft, position)
        while position < self._size and not self._is_full(draft):
            if self._tuned and (end := self._tokenize(draft, position)) > position:
                position = end
                continue
            end = self._end_of_record(position)
            if end > position and self._parse_plainly(draft, draft.size, self._block[position:end]):
                draft.size += 1
                position = end
            if self._slow_lines >= _SLOW_LINES_IN_A_BLOCK:
                self._tuned = False
                break
        return position

    def _is_full(self, draft: Draft) -> bool:
        return self._too_long or draft.size == draft.room.shape[1] or len(draft.faults) >= self.batch.most_faults

    def _tokenize(self, draft: Draft, position: int) -> int:
        batch = self.batch
        ends = self._ends[: self._count]
        next_header = self._headers[bisect.bisect_left(self._headers, position)]
        first = batch.samples + draft.size
        at, end, batch.used = tokenizer.parse_lines(
            np.frombuffer(self._block, np.uint8),
            ends[: ends.searchsorted(np.uint32(next_header))],
            int(ends.searchsorted(np.uint32(position))),
            self._layout,
            batch.schema.quoted and self._has_quotes,
            self._spans,
            batch.keys,
            first,
            batch.samples + draft.room.shape[1],
            batch.heap,
            batch.used,
        )
        draft.size += end - first
        return int(ends[at - 1]) + 1 if end > first else position

    def _split(self, draft: Draft, position: int) -> int:
        newlines = np.flatnonzero(np.frombuffer(self._block, np.uint8)[position : self._size] == ord("\n")) + position
        bounds = np.append(position, newlines[: draft.room.shape[1]] + 1)
        if self.batch.schema.multiline:
            bounds, records, sure = self._joined(bounds)
            line_breaks = np.diff(newlines.searchsorted(bounds - 1, side="right")) - 1
            broken = np.flatnonzero(line_breaks > 0)
            draft.line_breaks = dict(zip(broken.tolist(), line_breaks[broken].tolist(), strict=True))
        else:
            records, sure = self._records(bounds)
        sure &= ~np.isin(bounds[:-1], self._headers)
        if sure.any():
            places = slice(len(sure)) if sure.all() else np.flatnonzero(sure)
            sure[places] = self._read_fields(draft, places, records if sure.all() else records.filter(sure))

        draft.size = len(sure)
        for place in np.flatnonzero(~sure).tolist():
            record = self._block[bounds[place] : bounds[place + 1]]
            if len(draft.faults) >= self.batch.most_faults or not self._parse_plainly(draft, place, record):
                draft.size = place
                break
        return int(bounds[draft.size])

    def _records(self, bounds: NDArray[np.int64]) -> tuple[pa.Array, NDArray[np.bool_]]:
        """And whether each is ordinary."""
        records = lines_between(self._block, bounds)
        if b"\r" in self._block:
            records = pc.replace_substring(records, "\r\n", "\n")
        return records, self._splitter.are_ordinary(records)

    def _joined(self, bounds: NDArray[np.int64]) -> tuple[NDArray[np.int64], pa.Array, NDArray[np.bool_]]:
        """Guess that a record ends where the quotes so far are even. If all those are ordinary, that was right."""
        text = np.frombuffer(self._block, np.uint8)
        quotes = np.flatnonzero(text[bounds[0] : bounds[-1]] == ord('"')) + bounds[0]
        if escape := self.batch.schema.escape:
            quotes = quotes[text[quotes - 1] != ord(escape)]
        guess = bounds[quotes.searchsorted(bounds) % 2 == 0]
        records, sure = self._records(guess)
        if len(sure) and sure.all():
            return guess, records, sure
        bounds = self._join(bounds, np.flatnonzero(~self._records(bounds)[1]))
        return bounds, *self._records(bounds)

    def _join(self, bounds: NDArray[np.int64], doubtful: NDArray[np.intp]) -> NDArray[np.int64]:
        """The bounds of records, from those of lines. Only a `doubtful` line can open one that goes on."""
        kept = np.ones(len(bounds), np.bool_)
        end = 0
        for line, start in zip(doubtful.tolist(), bounds[doubtful].tolist(), strict=True):
            if start >= end:
                end = self._end_of_record(start)
                following = int(bounds.searchsorted(end))
                kept[line + 1 : following if end > start else None] = False
                if end == start:
                    return bounds[kept]
                if following == len(bounds):
                    return np.append(bounds[kept], end)
        return bounds[kept]

    def _read_fields(self, draft: Draft, places: slice | NDArray[np.intp], records: pa.Array) -> NDArray[np.bool_]:
        """Returns whether each record was beyond doubt."""
        sure = np.ones(len(records), np.bool_)
        keys = np.empty(len(records), np.uint64)
        for slot, cells in zip(self.form.slots, self._splitter.split(records), strict=True):
            if slot == TRAILING:
                sure &= arrays.flags(pc.equal(pc.binary_length(cells), 0))
            elif slot >= 0 and (column := self.batch.schema.columns[slot]).is_read:
                if lines.has_decimal_commas(self.form, column):
                    cells = pc.replace_substring_regex(cells, lines.DECIMAL_COMMA, r"\1.\2")
                arrays.fill_from_text(self.batch, cells, column, keys)
                draft.room[slot, places] = keys
                sure &= keys != kernels.DOUBT
        return sure

    def _end_of_record(self, start: int) -> int:
        """A record that goes on in the next block ends where it starts, and this block ends there."""
        end = lines.end_of_record(self._block, start, self._size, self.form.delimiter, self.batch.schema, self._is_last)
        if end == start:
            self._size = start
        return end

    def _parse_plainly(self, draft: Draft, place: int, record: bytes) -> bool:
        """Returns whether it is within the limit, and so has its place."""
        batch = self.batch
        if len(record) > plain.MAX_LINE_BYTES:
            self._too_long = True
            return False
        if line_breaks := record.count(b"\n", 0, -1):
            draft.line_breaks[place] = line_breaks
        text = record.decode(errors="surrogateescape")
        try:
            sample = lines.parse_line(text, self.form, batch.schema, pad_short_rows=self.pad_short_rows)
        except plain.BadLine as fault:
            draft.fail(place, fault)
            return True
        batch.slow.add(lambda: slow.line_cause(text, self.form, batch.schema, is_sample=sample is not None))
        if sample is None:
            draft.blanks.append(place)
            return True
        self._slow_lines += 1
        for slot, value in sample.items():
            draft.room[slot, place] = batch.key_of(value, batch.schema.columns[slot])
        return True

    def _find_empty_rows(self, draft: Draft, text_of: TextOf) -> None:
        """A spreadsheet's `,,,` is told by its lack of a label. With no such field, it would pass for a sample."""
        schema = self.batch.schema
        if self.batch.label_slot in self.form.slots or (schema.slots("label") and not self.form.labelled):
            return
        places = draft.places
        for slot in self.form.slots:
            if len(places) and slot >= 0 and schema.columns[slot].is_read:
                places = places[draft.room[slot, places] == kernels.MISSING]
        lines_before = draft.lines_before()
        for place in set(places.tolist()) - {*draft.faults, *draft.blanks}:
            if not re.sub(rf'{re.escape(self.form.delimiter)}|["\s]', "", text_of(lines_before[place], 1)):
                draft.blanks.append(place)


def texts_between(block: bytes, start: int, stop: int) -> TextOf:
    split: Callable[[], list[bytes]] = functools.cache(lambda: block[start:stop].split(b"\n"))
    return lambda first, count: b"\n".join(split()[first : first + count]).decode(errors="surrogateescape").rstrip("\r")


def _is_utf8(block: bytes) -> bool:
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False
