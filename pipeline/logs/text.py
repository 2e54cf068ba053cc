"""Text to batches: a piece's bytes as blocks of whole lines in UTF-8, for the parser of its form."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hotset.pipeline.logs import containers, kernels, plain
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.delimited import TextParser
from hotset.pipeline.logs.form import Form
from hotset.pipeline.logs.jsonl import JsonParser
from hotset.pipeline.logs.sources import Piece
from hotset.schemas import storage

BLOCK_BYTES = 2 << 20
_JSON_BLOCKS = 4
"""JSON's lines are long, and each column of a block costs a few calls."""
_PADDING = bytes(kernels.PADDING)


def read_text(
    piece: Piece, batch: LineBatch, content: containers.Stream | None, *, pad_short_rows: bool
) -> Iterator[None]:
    """Read a piece from `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it.

    `content` is that of a source that cannot be cut into pieces, if it is open already.
    """
    form = piece.source.form
    assert form
    parser = JsonParser(form, batch) if form.is_json else TextParser(form, batch, pad_short_rows=pad_short_rows)
    size = BLOCK_BYTES * (_JSON_BLOCKS if form.is_json else 1)
    seekable = piece.source.seekable
    for block in (
        _file_blocks(piece, batch.cursor, size) if seekable else _stream_blocks(piece, batch.cursor, size, content)
    ):
        yield from parser.parse(block, is_last=False)
    if form.multiline:
        yield from parser.parse(_PADDING)


def _read_block(stream: Any, size: int) -> bytes:
    """About `size` bytes, up to a line's end or just past the longest line allowed, and padding."""
    content = stream.read(size)
    rest = b"" if content.endswith(b"\n") else stream.readline(plain.MAX_LINE_BYTES + 1)
    return b"".join([content, rest, _PADDING]) if content else b""


def _file_blocks(piece: Piece, cursor: int, size: int) -> Iterator[bytes]:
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
        while position < piece.stop and (block := _read_block(stream, min(size, piece.stop - position))):
            position += len(block) - kernels.PADDING
            yield block


def _stream_blocks(piece: Piece, cursor: int, size: int, content: containers.Stream | None) -> Iterator[bytes]:
    """A stream cannot be cut into pieces, but a second thread can inflate it while this one parses."""
    source = piece.source
    assert source.form
    members = containers.members(source.file.location, only=source.member)
    with containers.blaming(source.name), contextlib.closing(members), ThreadPoolExecutor(1) as pool:
        stream = _as_utf8_lines(content or containers.decompressed(next(members)[2])[0], source.form)
        _discard(stream, piece.start + cursor)
        ahead = [
            pool.submit(_read_block, stream, size) for _ in range(min(16 * source.bytes, 16 * BLOCK_BYTES) // size + 1)
        ]
        try:
            while block := ahead.pop(0).result():
                ahead.append(pool.submit(_read_block, stream, size))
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


def _discard(stream: Any, size: int) -> int:
    for done in range(0, size, BLOCK_BYTES):
        stream.read(min(BLOCK_BYTES, size - done))
    return size
