"""A stream of text to batches: blocks of whole lines go to the parser of the log's form."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
import pyarrow as pa

from hotset.pipeline.parse import kernels
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.delimited import DelimitedParser
from hotset.pipeline.parse.faults import FatalLine
from hotset.pipeline.parse.finishing import finish
from hotset.pipeline.parse.form import MAX_LINE_BYTES, Form
from hotset.pipeline.parse.jsonl import JsonParser
from hotset.pipeline.parse.pending import Pending
from hotset.schemas.shards import as_arrow

_NEWLINE = ord("\n")


class Parser(Protocol):
    def begin(self, text: kernels.Bytes, size: int, *, is_last: bool, is_cut: bool) -> None:
        """text[:size] is whole lines, with as much room behind it. If it `is_cut`, the log lacks its last newline."""

    def parse(self, start: int, stop: int) -> tuple[Pending, pa.Array, int]:
        """Some of the records that start in a range, their text and their end. None is too long, or unfinished."""


def read_text(blocks: Iterable[bytes], length: int | None, form: Form, batch: LineBatch) -> Iterator[None]:
    """Parse the lines that start before `batch.cursor` reaches `length`, from UTF-8 that is cut anywhere.

    Yields whenever the batch is full, for the caller to clear it.
    """
    parser: Parser = DelimitedParser(form, batch) if form.dialect else JsonParser(form, batch)
    text = np.empty(0, np.uint8)
    unread = text
    for block in itertools.chain(blocks, [b""]):
        filled = len(unread) + len(block)
        if len(text) < 2 * filled + 4 * kernels.PADDING:
            text = np.empty(3 * filled + 4 * kernels.PADDING, np.uint8)
        text[: len(unread)] = unread
        text[len(unread) : filled] = np.frombuffer(block, np.uint8)
        is_cut = not block and filled > 0 and text[filled - 1] != _NEWLINE
        text[filled] = _NEWLINE
        size = len(unread) + block.rfind(b"\n") + 1 if b"\n" in block else 0 if block else filled + int(is_cut)
        after_lines = text[size:filled].copy()

        parser.begin(text, size, is_last=not block, is_cut=bool(is_cut))
        start = 0
        while start < (stop := size if length is None else min(size, start + length - batch.cursor)):
            if not batch.room:
                yield
            pending, records, end = parser.parse(start, stop)
            if not pending.size:
                break
            finish(batch, pending, form)
            batch.accept(pending, lambda places: records.take(as_arrow(places)))  # noqa: B023 - it is called at once
            batch.cursor += end - start
            start = end
        if length is not None and batch.cursor >= length:
            return
        unread = np.concatenate([text[start:size], after_lines])
        if len(unread) > (2 * MAX_LINE_BYTES if block else 0):  # an open quote is followed for one limit's length
            raise FatalLine(batch.lines + 1, _too_long(form))


def _too_long(form: Form) -> str:
    is_multiline = form.dialect and form.dialect.multiline
    cause = "a quote does not close, or the file is damaged" if is_multiline else "the file is damaged or not a log"
    return f"the line is longer than the limit of {MAX_LINE_BYTES:,} bytes, so {cause}"
