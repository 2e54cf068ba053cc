"""The plain parser of lines: where a record ends, and whether it is a sample, blank or bad."""

import functools
import re

from hotset.pipeline.logs import plain
from hotset.pipeline.logs.form import DRAFT_ONE, TRAILING, Form
from hotset.schemas.logs import LogColumn, LogSchema

DECIMAL_COMMA = r"^(-?[0-9]+),([0-9]{1,2}|[0-9]{4,})$"
"""Where no thousands separator could stand."""
_BEFORE_THREE_DECIMALS = r"^(-?(?:0|[0-9]{4,})),([0-9]{3})$"


def parse_line(line: str, form: Form, schema: LogSchema, *, pad_short_rows: bool) -> dict[int, plain.Value] | None:
    """A line's values by their slot in the schema, or None if it is blank or repeats the header."""
    content = line.removesuffix("\n").removesuffix("\r")
    if not content:
        return None
    cells = plain.split_line(content, form.delimiter, schema)
    bare = [cell.strip(" \t\r\x1a\ufeff") for cell in cells]
    if bare == [name.strip() for name in form.header]:
        return None
    try:
        _check_length(cells, form, schema, ended=content != line, pad_short_rows=pad_short_rows)
        sample = {}
        for slot, cell in zip(form.slots, cells + [""] * len(form.slots), strict=False):
            if slot >= 0:
                column = schema.columns[slot]
                if has_decimal_commas(form, column):
                    cell = re.sub(_BEFORE_THREE_DECIMALS, r"\1.\2", re.sub(DECIMAL_COMMA, r"\1.\2", cell))
                sample[slot] = plain.read_value(cell, column)
            elif slot == TRAILING and cell:
                raise plain.BadLine(f"it has {len(cells)} fields, where {len(cells) - 1} are expected")
    except plain.BadLine:
        if not any(bare):
            return None
        raise
    return sample


def header_pattern(form: Form, schema: LogSchema) -> re.Pattern[bytes] | None:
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
    if found > expected and any(column.separator == form.delimiter for column in schema.columns):
        raise plain.BadLine(f"{count}. A list whose `separator` is the delimiter must stand in quotes")
    if found > expected:
        raise plain.BadLine(f"{count}. Two lines may have run together, or the log needs another --schema{DRAFT_ONE}")
    if found < expected and not ended:
        raise plain.BadLine(f"{count}, and no newline, so the file is probably cut off")
    if found == 1 < expected and not pad_short_rows:
        raise plain.BadLine(f"{count}. It is damaged, or a title; a title is passed over only above a header")
    if found < expected and not pad_short_rows:
        raise plain.BadLine(
            f"{count}. If a tool trimmed empty fields from the ends of lines, --pad-short-rows puts them back; "
            f"otherwise the line is damaged, or the log needs another --schema{DRAFT_ONE}"
        )
    if (not ended or found < expected) and (slot := form.slots[found - 1]) >= 0:
        column = schema.columns[slot]
        short = column.type == "hex" and len(cells[-1]) < column.digits
        if short and plain.read_value(cells[-1], column) is not None:
            what = "line" if ended else "file"
            raise plain.BadLine(
                f"the {what} ends in the short id {cells[-1]!r}, so it is probably cut off", column.name
            )


def has_decimal_commas(form: Form, column: LogColumn) -> bool:
    """Spreadsheets put semicolons between fields where commas stand in numbers."""
    return form.delimiter == ";" and column.type != "hex" and not plain.stays_text(column)


def end_of_record(block: bytes, start: int, size: int, delimiter: str, schema: LogSchema, is_last: bool) -> int:
    """Where the line at `start` ends, or under `multiline` its last line. It is `start` if more of the log is needed.

    A line whose quote closes in the wrong place, or never, is a bad record of one line.
    """
    end_of_line = block.find(b"\n", start, size) + 1 or size
    if not schema.multiline:
        return end_of_line
    stop = min(size, start + plain.MAX_LINE_BYTES + 1)
    match = _record_pattern(delimiter, schema.escape).match(block, start, stop)
    if match and (match["open"] is None or match.end() - start > plain.MAX_LINE_BYTES):
        return max(match.end(), end_of_line)
    return start if match and not is_last else end_of_line


def too_long(schema: LogSchema) -> str:
    cause = "a quote does not close, or the file is damaged" if schema.multiline else "the file is damaged or not a log"
    return f"the line is longer than the limit of {plain.MAX_LINE_BYTES:,} bytes, so {cause}"


@functools.cache
def _record_pattern(delimiter: str, escape: str | None) -> re.Pattern[bytes]:
    mark = re.escape(delimiter)
    within = plain.within_quotes(escape)
    field = rf'(?:"{within}"|(?!")(?:(?!{mark})[^\n])*+)'
    return re.compile(rf'(?:{field}{mark})*+(?:{field}(?:\r?\n|\Z)|(?P<open>"{within}\Z))'.encode())
