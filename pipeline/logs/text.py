"""Delimited text to batches: the tuned parser for the lines it is sure of, the plain one for the rest."""

import bisect
import codecs
import contextlib
import functools
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from hotset.pipeline.logs import containers, kernels, plain, slow, tokenizer
from hotset.pipeline.logs.batch import FatalLine, LineBatch, TextOf
from hotset.pipeline.logs.draft import Draft
from hotset.pipeline.logs.finishing import finish
from hotset.pipeline.logs.form import TRAILING, Form
from hotset.pipeline.logs.sources import Piece
from hotset.schemas import storage
from hotset.schemas.logs import LogSchema

BLOCK_BYTES = 2 << 20
_LINES_AT_ONCE = 88
_PADDING = bytes(kernels.PADDING)


def read_text(
    piece: Piece, batch: LineBatch, content: containers.Stream | None, *, pad_short_rows: bool
) -> Iterator[None]:
    """Read a piece from `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it.

    `content` is that of a source that cannot be cut into pieces, if it is open already.
    """
    assert piece.source.form
    parser = TextParser(piece.source.form, batch, pad_short_rows=pad_short_rows)
    seekable = piece.source.seekable
    for block in _file_blocks(piece, batch.cursor) if seekable else _stream_blocks(piece, batch.cursor, content):
        yield from parser.parse(block)


class TextParser:
    def __init__(self, form: Form, batch: LineBatch, *, pad_short_rows: bool) -> None:
        self.form = form
        self.batch = batch
        self.pad_short_rows = pad_short_rows
        columns = batch.schema.columns
        unnamed = {TRAILING: kernels.EMPTY}
        self._layout = np.array(
            [
                (kernels.kind_of(columns[slot]), slot)
                if slot >= 0
                else (unnamed.get(slot, kernels.IGNORED), len(columns))
                for slot in form.slots
            ]
        )
        self._has_strings = any(map(plain.stays_text, columns))
        self._header = _header_pattern(form, batch.schema)
        self._most_faults = 1024 if batch.skip_bad_lines else 1
        self._ends = np.empty(0, np.uint32)
        self._spans = np.empty((2, len(form.slots), _LINES_AT_ONCE), np.int64)

    def parse(self, block: bytes) -> Iterator[None]:
        """Parse whole lines followed by padding. Only the log's last line may lack its newline."""
        batch = self.batch
        text = np.frombuffer(block, np.uint8)
        size = len(block) - kernels.PADDING
        position = 0
        if len(self._ends) < len(block):
            self._ends = np.empty(2 * len(block), np.uint32)
        sure = 0 if self._has_strings and not _is_utf8(block) else block.rfind(b"\n") + 1
        count, has_quotes = tokenizer.find_ends(text, sure, ord(self.form.delimiter), self._ends)
        ends = self._ends[:count]
        quoted = batch.schema.quoted and has_quotes
        headers = [match.start() for match in self._header.finditer(block, 0, size)] if self._header else []
        headers.append(size)
        while position < size:
            if not batch.room:
                yield
            batch.reserve(size - position)
            draft = batch.draft()
            first = position
            while position < size and draft.size < draft.room.shape[1] and len(draft.faults) < self._most_faults:
                next_header = headers[bisect.bisect_left(headers, position)]
                before = draft.size
                at, end, batch.used = tokenizer.parse_lines(
                    text,
                    ends[: ends.searchsorted(np.uint32(next_header))],
                    int(ends.searchsorted(np.uint32(position))),
                    self._layout,
                    quoted,
                    self._spans,
                    batch.keys,
                    batch.samples + before,
                    batch.samples + draft.room.shape[1],
                    batch.heap,
                    batch.used,
                )
                draft.size = end - batch.samples
                if draft.size > before:
                    position = int(ends[at - 1]) + 1
                else:
                    start = position
                    position = block.find(b"\n", start) + 1 or size
                    self._parse_plainly(draft, block[start:position])
            finish(batch, draft, self.form)
            batch.accept(draft, _texts_of(block, first, position))
            batch.cursor += position - first

    def _parse_plainly(self, draft: Draft, line: bytes) -> None:
        batch = self.batch
        place = draft.size
        draft.size += 1
        if len(line) > plain.MAX_LINE_BYTES:
            limit = f"the line is longer than the limit of {plain.MAX_LINE_BYTES:,} bytes"
            raise FatalLine(batch.lines + draft.size, f"{limit}, so the file is damaged or not a log")
        text = line.decode(errors="surrogateescape")
        try:
            sample = parse_line(text, self.form, batch.schema, pad_short_rows=self.pad_short_rows)
        except plain.BadLine as fault:
            draft.fail(place, fault)
            return
        batch.slow.add(lambda: slow.line_cause(text, self.form, batch.schema, is_sample=sample is not None))
        if sample is None:
            draft.blanks.append(place)
        for slot, value in (sample or {}).items():
            draft.room[slot, place] = batch.key_of(value, batch.schema.columns[slot])


def _texts_of(block: bytes, start: int, stop: int) -> TextOf:
    lines = functools.cache(lambda: block[start:stop].split(b"\n"))
    return lambda first, count: b"\n".join(lines()[first : first + count]).decode(errors="surrogateescape").rstrip("\r")


def parse_line(line: str, form: Form, schema: LogSchema, *, pad_short_rows: bool) -> dict[int, plain.Value] | None:
    """A line's values by their slot in the schema, or None if it is blank or repeats the header."""
    content = line.removesuffix("\n").removesuffix("\r")
    if not content:
        return None
    cells = plain.split_line(content, form.delimiter, quoted=schema.quoted)
    bare = [cell.strip(" \t\r\x1a\ufeff") for cell in cells]
    if bare == [name.strip() for name in form.header]:
        return None
    try:
        _check_length(cells, form, schema, ended=content != line, pad_short_rows=pad_short_rows)
        sample = {}
        for slot, cell in zip(form.slots, cells + [""] * len(form.slots), strict=False):
            if slot >= 0:
                column = schema.columns[slot]
                if form.delimiter == ";" and column.type != "string":
                    cell = re.sub(r"(?<=\d),0$", ".0", cell)  # no thousands separator is followed by one digit
                sample[slot] = plain.read_value(cell, column)
            elif slot == TRAILING and cell:
                raise plain.BadLine(f"it has {len(cells)} fields, where {len(cells) - 1} are expected")
    except plain.BadLine:
        if not any(bare):
            return None
        raise
    return sample


def _header_pattern(form: Form, schema: LogSchema) -> re.Pattern[bytes] | None:
    """Finds what may be a repeat of the header, if the tuned parser could take that for a sample."""
    fields = zip(form.header, form.slots, strict=False)
    if not form.header or not all(plain.fits(name, schema.columns[slot]) for name, slot in fields if slot >= 0):
        return None
    padding = f'(?:(?!{re.escape(form.delimiter)})[ \t\r\x1a"]|\ufeff)*+'
    line = re.escape(form.delimiter).join(padding + re.escape(name.strip()) + padding for name in form.header)
    return re.compile(f"^{line}$".encode(), re.MULTILINE)


def _check_length(cells: list[str], form: Form, schema: LogSchema, *, ended: bool, pad_short_rows: bool) -> None:
    found = len(cells)
    expected = len(form.slots)
    count = f"it has {found:,} field{'s' * (found != 1)}, where {expected} are expected"
    if found > expected:
        raise plain.BadLine(f"{count}. Two lines may have run together, or the log needs another --schema")
    if found < expected and not ended:
        raise plain.BadLine(f"{count}, and no newline, so the file is probably cut off")
    if found == 1 < expected and not pad_short_rows:
        raise plain.BadLine(f"{count}. It is damaged, or a title; a title is passed over only above a header")
    if found < expected and not pad_short_rows:
        raise plain.BadLine(
            f"{count}. If a tool trimmed empty fields from the ends of lines, --pad-short-rows puts them back; "
            "otherwise the line is damaged, or the log needs another --schema"
        )
    if (not ended or found < expected) and (slot := form.slots[found - 1]) >= 0:
        column = schema.columns[slot]
        short = column.type == "hex" and len(cells[-1]) < column.digits
        if short and plain.read_value(cells[-1], column) is not None:
            what = "line" if ended else "file"
            raise plain.BadLine(
                f"the {what} ends in the short id {cells[-1]!r}, so it is probably cut off", column.name
            )


def _is_utf8(block: bytes) -> bool:
    try:
        return block.isascii() or bool(block.decode())
    except UnicodeDecodeError:
        return False


def _read_block(stream: Any, size: int) -> bytes:
    """About `size` bytes, up to a line's end or just past the longest line allowed, and padding."""
    content = stream.read(size)
    rest = b"" if content.endswith(b"\n") else stream.readline(plain.MAX_LINE_BYTES + 1)
    return b"".join([content, rest, _PADDING]) if content else b""


def _file_blocks(piece: Piece, cursor: int) -> Iterator[bytes]:
    assert piece.source.form
    assert piece.stop
    with containers.blaming(piece.source.name), storage.open_read(piece.source.file.location) as file:
        stream: Any = file
        if not storage.is_local(piece.source.file.location):
            stream = containers.buffered(file.read)  # fsspec's readline takes no limit
        position = piece.start
        if position > piece.source.form.start:  # the piece before this one owns the line that spans the cut
            file.seek(position - 1)
            spanning = stream.readline(plain.MAX_LINE_BYTES + 1)
            position += len(spanning) - 1
            if not spanning.endswith(b"\n"):
                return
        else:
            file.seek(position)
        position += _discard(stream, cursor)
        while position < piece.stop and (block := _read_block(stream, min(BLOCK_BYTES, piece.stop - position))):
            position += len(block) - kernels.PADDING
            yield block


def _stream_blocks(piece: Piece, cursor: int, content: containers.Stream | None) -> Iterator[bytes]:
    """A stream cannot be cut into pieces, but a second thread can inflate it while this one parses."""
    source = piece.source
    assert source.form
    members = containers.members(source.file.location, only=source.member)
    with containers.blaming(source.name), contextlib.closing(members), ThreadPoolExecutor(1) as pool:
        stream = _as_utf8_lines(content or containers.decompressed(next(members)[2])[0], source.form)
        _discard(stream, piece.start + cursor)
        ahead = [pool.submit(_read_block, stream, BLOCK_BYTES) for _ in range(min(source.bytes >> 17, 16) + 1)]
        try:
            while block := ahead.pop(0).result():
                ahead.append(pool.submit(_read_block, stream, BLOCK_BYTES))
                yield block
        finally:
            pool.shutdown(cancel_futures=True)


def _as_utf8_lines(stream: containers.Stream, form: Form) -> containers.Stream:
    if form.encoding != "utf-8":
        pieces = codecs.iterdecode(iter(lambda source=stream: source.read(BLOCK_BYTES), b""), form.encoding)  # type: ignore[misc]
        stream = containers.buffered(lambda _: next(pieces, "").encode())
    if form.bare_returns:
        return containers.buffered(lambda size: stream.read(size).replace(b"\r", b"\n"))
    return stream


def _discard(stream: Any, size: int) -> int:
    for done in range(0, size, BLOCK_BYTES):
        stream.read(min(BLOCK_BYTES, size - done))
    return size
