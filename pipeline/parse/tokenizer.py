"""The tuned parser of delimited text: it cuts records into fields, and has `kernels` give those their keys.

A *record* is a line, or several if its quotes hold line breaks. Most are cut at a list of their block's delimiters.
One with delimiters or quotes in its values, with spaces after its delimiters, or of another width is read byte by byte.

`kernels` is compiled into it, so Numba's cache of this file is stale after a change to that one alone.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.intrinsics import match_bytes, prefetch, scan_bits
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.parse.form import MAX_LINE_BYTES
from hotset.pipeline.parse.kernels import DOUBT, NO_MARK, Bytes, Keys, Places, U, parse_fields

Ends = NDArray[np.uint32]

# What stands for a record's number of fields, if it has none.
STRAY_QUOTE, LINE_BREAK_IN_QUOTES, _UNFINISHED = -1, -2, -3

_NEWLINE, _RETURN, _SPACE = b"\n\r "
_KEYS_IN_A_CACHE_LINE = 8
_BOM = tuple("\ufeff".encode())


class Syntax(NamedTuple):
    """`quote`, `escape` and the decimal `mark` are bytes, or NO_MARK."""

    delimiter: Bytes
    quote: int
    escape: int
    mark: int
    multiline: bool
    padded: bool


class Block(NamedTuple):
    """Whole lines in text[:size], and as much room again behind them. `ends` are their newlines and delimiters."""

    text: Bytes
    size: int
    is_last: bool
    ends: Ends


class Found(NamedTuple):
    """Where each record starts and the last one ends, and the number of fields of each.

    `doubts` has the record, the field, the start and the stop of each field whose key is DOUBT. `spans` is room for
    the starts and stops of a few records' fields, which are then parsed column by column.
    """

    bounds: Places
    widths: Places
    doubts: Places
    spans: Places


@kernel
def find_ends(text: Bytes, size: int, delimiter: int, ends: Ends) -> int:
    """List the delimiters and newlines in text[:size], and return their number. `ends` must be as long as `text`."""
    count = 0
    for start in range(0, size, 64):
        mask = match_bytes(text, start, delimiter) | match_bytes(text, start, _NEWLINE)
        if size - start < 64:
            mask &= (U(1) << U(size - start)) - U(1)
        found = scan_bits(mask)[1]
        for done in range(0, found, 16):  # a few spare writes cost less than a mispredicted loop
            for step in range(16):
                ends[U(count + done + step)] = start + scan_bits(mask)[0]
                mask &= mask - U(1)
        count += found
    return count


@inlined
def _count(text: Bytes, start: int, stop: int, byte: int) -> int:
    count = 0
    for at in range(start, stop, 64):
        mask = match_bytes(text, at, byte)
        count += scan_bits(mask if stop - at >= 64 else mask & (U(1) << U(stop - at)) - U(1))[1]
    return count


@inlined
def _cut_plain(block: Block, at: int, first: int, syntax: Syntax, spans: Places, line: int) -> bool:
    """Note the fields of the line at `first`, whose first ends at ends[at], unless it is in any way unusual."""
    text, ends = block.text, block.ends
    last = spans.shape[1] - 1
    if at + last >= len(ends) or text[U(first)] == _BOM[0] or text[U(ends[U(at)] + 1)] == _SPACE:
        return False
    end = int(ends[U(at + last)])
    if text[U(end)] != _NEWLINE or _count(text, first, end, _NEWLINE):
        return False
    spans[0, 0, U(line)] = first
    for field in range(last):
        stop = int(ends[U(at + field)])
        spans[1, U(field), U(line)] = stop
        spans[0, U(field + 1), U(line)] = stop + 1
    spans[1, last, U(line)] = end - (end > spans[0, last, U(line)] and text[end - 1] == _RETURN)
    quotes = 0 if syntax.quote == NO_MARK else _count(text, first, end, syntax.quote)
    if not quotes:
        return True
    has_escapes = syntax.escape != NO_MARK and _count(text, first, end, syntax.escape) > 0
    return _strip_quotes(text, syntax.quote, spans, line) == quotes and not has_escapes


@inlined
def _strip_quotes(text: Bytes, quote: int, spans: Places, line: int) -> int:
    """Take from a line's fields the quotes that stand around them, and return how many those are."""
    quotes = 0
    for field in range(spans.shape[1]):
        start = spans[0, U(field), U(line)]
        stop = spans[1, U(field), U(line)]
        if text[U(start)] == quote and stop - start >= 2 and text[U(stop - 1)] == quote:
            spans[0, U(field), U(line)] = start + 1
            spans[1, U(field), U(line)] = stop - 1
            quotes += 2
    return quotes


@inlined
def _ends_field(text: Bytes, at: int, delimiter: Bytes) -> bool:
    if text[U(at)] != delimiter[0]:
        return bool(text[U(at)] == _NEWLINE)
    for offset in range(1, len(delimiter)):  # noqa: SIM110 - Numba has no generators
        if text[at + offset] != delimiter[offset]:
            return False
    return True


@inlined
def _is_padded(text: Bytes, at: int, syntax: Syntax) -> bool:
    """Whether a space follows each of the line's delimiters, and there are too many for that to be chance."""
    spaces = 0
    in_quotes = False
    while text[at] != _NEWLINE:
        in_quotes ^= text[at] == syntax.quote
        if not in_quotes and _ends_field(text, at, syntax.delimiter):
            at += len(syntax.delimiter)
            if text[at] == _SPACE:
                spaces += 1
            elif text[at] != _RETURN and not _ends_field(text, at, syntax.delimiter):
                return False
        else:
            at += 1
    return spaces > 1 and syntax.delimiter[-1] != _SPACE


@inlined
def _unquote(text: Bytes, at: int, limit: int, syntax: Syntax, spare: int) -> tuple[int, int]:
    """Copy a quoted field's value to text[spare:]. Returns where its closing quote is, or `limit`, and its end."""
    while at < limit:
        byte = text[U(at)]
        following = text[U(at + 1)]
        # As in Spark, an escape counts only before a quote or itself.
        if (byte == syntax.quote or byte == syntax.escape) and (following == syntax.quote or following == byte):
            at += 1
        elif byte == syntax.quote:
            break
        text[U(spare)] = text[U(at)]
        spare += byte != _RETURN or following != _NEWLINE
        at += 1
    return min(at, limit), spare


@inlined
def _cut_any(block: Block, start: int, syntax: Syntax, spans: Places, line: int, spare: int) -> tuple[int, int, int]:
    """Note the fields of the record at `start`. Returns where it ends, its number of fields, and the new `spare`."""
    text = block.text
    limit = min(block.size, start + MAX_LINE_BYTES + 1)
    is_padded = syntax.padded or _is_padded(text, start, syntax)
    at = start + 3 * (text[start] == _BOM[0] and text[start + 1] == _BOM[1] and text[start + 2] == _BOM[2])
    fields = 0
    while True:
        while is_padded and fields and text[at] == _SPACE:
            at += 1
        if text[at] == syntax.quote:
            first = spare
            at, spare = _unquote(text, at + 1, limit, syntax, spare)
            if at == limit:
                may_close = syntax.multiline if limit - start > MAX_LINE_BYTES else not block.is_last
                return start, _UNFINISHED if may_close else STRAY_QUOTE, spare
            at += 1 + (text[at + 1] == _RETURN and text[at + 2] == _NEWLINE)
            stop = spare
            if not _ends_field(text, at, syntax.delimiter) or fields > 2 * spans.shape[1] + 64:
                return start, STRAY_QUOTE, spare
        else:
            first = at
            while not _ends_field(text, at, syntax.delimiter):
                at += 1
            stop = at - (text[at] == _NEWLINE and at > first and text[at - 1] == _RETURN)
        if fields < spans.shape[1]:
            spans[0, fields, line] = first
            spans[1, fields, line] = stop
        fields += 1
        if text[at] == _NEWLINE:
            return at + 1, fields, spare
        at += len(syntax.delimiter)


@inlined
def _cut_unusual(
    block: Block, at: int, start: int, syntax: Syntax, spans: Places, line: int, spare: int
) -> tuple[int, int, int]:
    """The same. A record with a stray quote is one line, and the fields that a record lacks are empty."""
    while block.text[block.ends[at]] != _NEWLINE:
        at += 1
    end_of_line = int(block.ends[at]) + 1
    end, width, filled = _cut_any(block, start, syntax, spans, line, spare)
    if end > end_of_line and not syntax.multiline:
        width = LINE_BREAK_IN_QUOTES
    spans[:, max(width, 0) :, line] = 0
    return (end, width, filled) if width > 0 else (end_of_line, width, spare)


@kernel
def parse_records(
    block: Block,
    stop: int,
    syntax: Syntax,
    layout: Places,
    found: Found,
    keys: Keys,
    first: int,
    heap: Bytes,
    used: int,
) -> tuple[int, int, int]:
    """Fill keys[:, first:] from the records that start from `bounds[0]` to before `stop`, while there is room.

    `layout` has a kind and a slot for each field. Returns the numbers of records and doubts, and the new `used`. It
    ends before a record that is too long, or that may go on in the next block.
    """
    spans = found.spans
    start = found.bounds[0]
    at = np.searchsorted(block.ends, start)
    spare = block.size + 64
    done = doubts = 0
    while start < stop and done < len(found.widths) and doubts + spans[0].size <= len(found.doubts):
        lines = 0
        while start < stop and lines < spans.shape[2] and done + lines < len(found.widths):
            width = len(layout)
            is_simple = len(syntax.delimiter) == 1 and not syntax.padded
            if is_simple and _cut_plain(block, at, start, syntax, spans, lines):
                at += width
                end = int(block.ends[at - 1]) + 1
            else:
                end, width, spare = _cut_unusual(block, at, start, syntax, spans, lines, spare)
                while at < len(block.ends) and block.ends[at] < end:
                    at += 1
            if width == _UNFINISHED or end - start > MAX_LINE_BYTES:
                stop = start
                break
            found.widths[done + lines] = width
            lines += 1
            found.bounds[done + lines] = start = end
        for field in range(len(layout)):
            starts, stops = spans[0, field], spans[1, field]
            column = keys[layout[field, 1]][first + done : first + done + lines]
            for ahead in range(lines, 2 * lines, _KEYS_IN_A_CACHE_LINE):  # a CPU follows fewer streams by itself
                prefetch(column, ahead)
            in_doubt, used = parse_fields(block.text, starts, stops, layout[field, 0], syntax.mark, column, heap, used)
            for line in range(lines if in_doubt else 0):
                if column[line] == DOUBT:
                    for index, number in enumerate((done + line, field, starts[line], stops[line])):
                        found.doubts[doubts, index] = number
                    doubts += 1
        done += lines
    return done, doubts, used
