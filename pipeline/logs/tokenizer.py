"""The tuned parser of lines: it finds the fields, and stops at the first line that is in any way unusual.

`kernels` is compiled into it, so Numba's cache of this file is stale after a change to that one alone.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.logs import plain
from hotset.pipeline.logs.intrinsics import match_bytes, scan_bits
from hotset.pipeline.logs.kernels import Bytes, Keys, Places, U, parse_fields

Ends = NDArray[np.uint32]

_NEWLINE, _RETURN, _QUOTE = b'\n\r"'
_MAX_LINE_BYTES = plain.MAX_LINE_BYTES


@kernel
def find_ends(text: Bytes, size: int, delimiter: int, ends: Ends) -> tuple[int, bool]:
    """List the delimiters and newlines in text[:size]. `ends` must be as long as `text`.

    Returns their number, and whether there may be a quote among them.
    """
    count = 0
    quotes = U(0)
    for start in range(0, size, 64):
        mask = match_bytes(text, start, delimiter) | match_bytes(text, start, _NEWLINE)
        quotes |= match_bytes(text, start, _QUOTE)
        if size - start < 64:
            mask &= (U(1) << U(size - start)) - U(1)
        found = scan_bits(mask)[1]
        for done in range(0, found, 16):  # a few spare writes cost less than a mispredicted loop
            for step in range(16):
                ends[U(count + done + step)] = start + scan_bits(mask)[0]
                mask &= mask - U(1)
        count += found
    return count, bool(quotes)


@inlined
def _split_line(text: Bytes, ends: Ends, at: int, quoted: bool, starts: Places, stops: Places, line: int) -> int:
    """Note the fields of the line whose first ends at ends[at]. Returns the next line's `at`, or 0 in doubt."""
    last = len(starts) - 1
    first = start = int(ends[at - 1]) + 1 if at else 0
    for field in range(last + 1):
        stop = int(ends[U(at)])
        quote = 0
        if quoted and text[U(start)] == _QUOTE:
            quote = start + 1
            while text[quote] != _QUOTE and text[quote] != _NEWLINE:
                quote += 1
            while stop < quote:
                at += 1
                stop = int(ends[at])
        following = stop + 1
        if (text[U(stop)] == _NEWLINE) != (field == last):
            return 0
        if field == last:
            stop -= stop > start and text[stop - 1] == _RETURN
            if stop == first or following - first > _MAX_LINE_BYTES:
                return 0
        if quote:
            if quote != stop - 1 or text[quote] != _QUOTE:
                return 0
            start += 1
            stop = stop - 1
        starts[U(field), U(line)] = start
        stops[U(field), U(line)] = stop
        start = following
        at += 1
    return at


@kernel
def parse_lines(
    text: Bytes,
    ends: Ends,
    at: int,
    layout: NDArray[np.int64],
    quoted: bool,
    spans: Places,
    keys: Keys,
    sample: int,
    limit: int,
    heap: Bytes,
    used: int,
) -> tuple[int, int, int]:
    """Fill keys[:, sample:limit], up to the first doubtful line. Returns the new `at`, `sample` and `used`.

    `layout` has a kind and a slot in `keys` for each field. `spans` is room for the starts and stops of a few
    lines' fields, which are then parsed column by column.
    """
    starts = spans[0]
    stops = spans[1]
    while at < len(ends) and sample < limit:
        lines = 0
        following = at
        while lines < min(starts.shape[1], limit - sample) and following < len(ends):
            after = _split_line(text, ends, following, quoted, starts, stops, lines)
            if not after:
                limit = sample + lines
                break
            lines += 1
            following = after
        sure = lines
        filled = used
        for field in range(len(layout)):
            column = keys[layout[field, 1]][sample : sample + lines]
            first, filled = parse_fields(text, starts[field], stops[field], layout[field, 0], column, heap, filled)
            sure = min(sure, first)
        if sure < lines:
            limit = sample + sure  # once more, without the doubtful line
        else:
            at = following
            sample += lines
            used = filled
    return at, sample, used
