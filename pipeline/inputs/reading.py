"""Pieces of a source, which parse in parallel, and their bytes for the parser of the source's form."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hotset.pipeline.inputs import containers
from hotset.pipeline.inputs.sources import Source
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.form import MAX_LINE_BYTES, Form
from hotset.pipeline.parse.parquet import read_parquet
from hotset.pipeline.parse.text import read_text
from hotset.schemas import storage

BLOCK_BYTES = 2 << 20
_JSON_BLOCKS = 4
"""JSON's lines are long, and each column of a block costs a few calls."""
_JOINED_BLOCKS = 8
"""Each block goes through the parts of the side tables."""
_BEYOND_A_PIECE = 1 << 16


@dataclass(frozen=True)
class Piece:
    """The lines that start in a range of bytes, a range of row groups, or all of a stream (with no `stop`)."""

    source: Source
    start: int
    stop: int | None
    bytes: int

    @property
    def estimated_lines(self) -> int:
        return self.source.estimated_lines * self.bytes // max(self.source.bytes, 1)


def whole(stream: Source) -> Piece:
    assert stream.form
    return Piece(stream, stream.form.start, None, stream.bytes)


def cut(source: Source, *, piece_bytes: int, piece_lines: int) -> list[Piece]:
    form = source.form
    if form is None:
        return []
    if source.is_parquet:
        pieces = []
        start = 0
        lines = 0
        for stop, group_lines in enumerate(source.row_groups, 1):
            lines += group_lines
            if 2 * lines >= piece_lines or stop == len(source.row_groups):
                pieces.append(Piece(source, start, stop, source.bytes * lines // max(source.estimated_lines, 1)))
                start = stop
                lines = 0
        return pieces
    if source.containers or form.encoding != "utf-8" or form.bare_returns or (form.dialect and form.dialect.multiline):
        return [whole(source)]
    size = max(source.bytes - form.start, 0)
    count = -(-size // piece_bytes)
    bounds = [form.start + size * n // count for n in range(count + 1)] if count else []
    return [Piece(source, start, stop, stop - start) for start, stop in itertools.pairwise(bounds)]


def read_piece(piece: Piece, batch: LineBatch, content: containers.Stream | None = None) -> Iterator[None]:
    """From `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it.

    `content` is that of a source that cannot be cut into pieces, if it is open already.
    """
    source = piece.source
    form = source.form
    assert form
    size = BLOCK_BYTES * (1 if form.dialect else _JSON_BLOCKS)
    if batch.reading.sides:
        size = BLOCK_BYTES * _JOINED_BLOCKS
    if source.is_parquet:
        with containers.blaming(source.name):
            yield from read_parquet(source.name, form, range(piece.start, piece.stop or 0), batch)
    elif piece.stop is None:
        with contextlib.closing(_stream_blocks(piece, batch.cursor, size, content)) as blocks:
            yield from read_text(blocks, None, form, batch)
    else:
        first = _first_line(piece, form)
        with contextlib.closing(_file_blocks(source, first + batch.cursor, piece.stop, size)) as blocks:
            yield from read_text(blocks, piece.stop - first, form, batch)


def _first_line(piece: Piece, form: Form) -> int:
    """Where it starts. The piece before this one owns the line that spans the cut, and reports it if it is too long."""
    if piece.start == form.start:
        return piece.start
    position = piece.start - 1
    with contextlib.closing(_file_blocks(piece.source, position, position, 0)) as blocks:
        for block in blocks:
            if b"\n" in block:
                return position + block.index(b"\n") + 1
            if (position := position + len(block)) > piece.start + MAX_LINE_BYTES:
                break
    return piece.stop or position


def _file_blocks(source: Source, position: int, stop: int, size: int) -> Generator[bytes, None, None]:
    """They go on after `stop`, in small steps, for as long as the parser needs them to finish its last line."""
    with containers.blaming(source.name), storage.open_read(source.file.location) as file:
        file.seek(position)
        while block := file.read(min(size, max(stop - position, 0)) + _BEYOND_A_PIECE * (stop - position <= size)):
            position += len(block)
            yield block


def _stream_blocks(
    piece: Piece, cursor: int, size: int, content: containers.Stream | None
) -> Generator[bytes, None, None]:
    """A stream cannot be cut into pieces, but a second thread can inflate it while this one parses."""
    source = piece.source
    assert source.form
    members = containers.members(source.file.location, only=source.member)
    with containers.blaming(source.name), contextlib.closing(members), ThreadPoolExecutor(1) as pool:
        stream = _as_utf8_lines(content or containers.decompressed(next(members)[2])[0], source.form)
        for done in range(0, piece.start + cursor, BLOCK_BYTES):
            stream.read(min(BLOCK_BYTES, piece.start + cursor - done))
        ahead = [pool.submit(stream.read, size) for _ in range(min(16 * source.bytes, 16 * BLOCK_BYTES) // size + 1)]
        try:
            while block := ahead.pop(0).result():
                ahead.append(pool.submit(stream.read, size))
                yield block
        finally:
            pool.shutdown(cancel_futures=True)


def _as_utf8_lines(stream: containers.Stream, form: Form) -> containers.Stream:
    if form.encoding != "utf-8":
        pieces = containers.as_utf8(iter(functools.partial(stream.read, BLOCK_BYTES), b""), form.encoding)
        stream = containers.buffered(lambda _: next(pieces, b""))
    if form.bare_returns:
        return containers.buffered(lambda size: stream.read(size).replace(b"\r", b"\n"))
    return stream
