"""The plain parser: the one authority on what a field means, and on why a line is bad."""

import functools
import math
import re
import struct
import sys

from hotset.pipeline.values import MISSING_KEY, SIGN_BIT
from hotset.schemas.logs import LogColumn, LogSchema

Value = int | float | str | None

MAX_LINE_BYTES = 1 << 20
MISSING_WORDS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n")
MISSING_SPELLINGS = ("NA", "N/A", "#N/A", "<NA>", "NaN", "None", *MISSING_WORDS, *map(str.upper, MISSING_WORDS))
TRUTH_WORDS = {"false": "0", "true": "1"}
NOT_UTF8 = "is not UTF-8, or does not fit the schema's `encoding` if it has one"
INEXACT = "is a float too large to hold an id exactly. Save the column as integers or strings, from its source"

_PADDING = " \xa0\ufeff"
_FLOAT32_MAX = 3.4e38
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_INTEGER = re.compile(r"([+-]?\d{1,40})(\.0*)?", re.ASCII)
_HEX = re.compile(r"[0-9a-fA-F]+")
_SPREADSHEET = re.compile(r"\d([.,]\d+)?[eE]\+\d+")


class BadLine(Exception):
    """Why a line cannot be a sample. Lines that fail in the same way have the same `kind`."""

    def __init__(self, cause: str, column: str | None = None, kind: str = "") -> None:
        super().__init__(cause, column, kind)
        self.cause = cause
        self.column = column
        self.kind = kind or re.sub(r"'.*'|\d[\d,]*", "", cause)


def bad_field(cell: str, fault: str, column: LogColumn) -> BadLine:
    return BadLine(f"{cell[:40]!r} {fault}", column.name, fault)


def split_line(line: str, delimiter: str, schema: LogSchema) -> list[str]:
    if not schema.quoted or '"' not in line:
        return line.split(delimiter)
    escape = schema.escape
    cells: list[str] = []
    position = 0
    while position <= len(line):
        if not (match := _cell_pattern(delimiter, escape).match(line, position)):
            raise BadLine(
                f"field {len(cells) + 1} opens a quote that does not close at its end. The schema can allow line "
                "breaks in quotes with `multiline = true`, a backslash before a quote with `escape = '\\'`, and "
                "quotes as plain characters with `quoted = false`"
            )
        cells.append(match[0] if match[1] is None else _unquoted(match[1], escape))
        position = match.end() + len(delimiter)
    return cells


def within_quotes(escape: str | None) -> str:
    """A pattern. As in Spark, an escape counts only there, and only before a quote or itself."""
    if escape is None:
        return r'(?:[^"]++|"")*+'
    mark = re.escape(escape)
    return rf'(?:[^"{mark}]++|""|{mark}["{mark}]?+)*+'


@functools.cache
def _cell_pattern(delimiter: str, escape: str | None) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    return re.compile(rf'"({within_quotes(escape)})"(?={mark}|\Z)|(?!").*?(?={mark}|\Z)', re.DOTALL)


def _unquoted(within: str, escape: str | None) -> str:
    within = within.replace("\r\n", "\n")
    if escape is None:
        return within.replace('""', '"')
    return re.sub(rf'""|{re.escape(escape)}["{re.escape(escape)}]', lambda pair: pair[0][1], within)


def stays_text(column: LogColumn) -> bool:
    """Strings do. So do lists and times, until a whole draft of them is read at once."""
    return column.is_list or column.type in ("string", "timestamp")


def is_missing(cell: str, column: LogColumn) -> bool:
    """Whether a field is, in a column that does not take every string for a value."""
    text = cell.strip(_PADDING)
    return not text or text in column.missing or (text.isascii() and text.lower() in MISSING_WORDS)


def read_value(cell: str, column: LogColumn) -> Value:
    """A field's value, or None where it is missing."""
    try:
        if column.role == "label":
            return _label(cell.strip(_PADDING))
        if column.type is None or cell in column.missing:
            return None
        if stays_text(column):
            return _string(cell, column)
        if is_missing(cell, column):
            return None
        text = cell.strip(_PADDING)
        value = _hex(text, column.digits) if column.type == "hex" else read_number(text, column)
        if key_of(value, column) == MISSING_KEY:
            raise ValueError('is reserved for missing values; give the column the type "string"')
        return value
    except ValueError as error:
        raise bad_field(cell, str(error), column) from None


def read_number(text: str, column: LogColumn) -> int | float:
    """For a column of integers or floats. Raises a ValueError with the rest of a sentence about the text."""
    text = TRUTH_WORDS.get(text.lower(), text)
    if column.type == "integer" and column.role != "dense":
        return _integer(text)
    value = _number(text, whole=column.type == "integer")
    bits, most = (32, _FLOAT32_MAX) if column.role in ("dense", "weight") else (64, sys.float_info.max)
    if abs(value) > most:
        raise ValueError(f"is too large for a {bits}-bit float")
    return value


def fits(cell: str, column: LogColumn) -> bool:
    try:
        read_value(cell, column)
    except BadLine:
        return False
    return True


def key_of(value: int | float | None, column: LogColumn) -> int:
    """A value as 64 bits. Categorical keys sort as their values do."""
    if value is None:
        return MISSING_KEY
    if column.type in ("hex", "integer") and column.role != "dense":
        return int(value) + (SIGN_BIT if column.type == "integer" else 0)
    return int.from_bytes(struct.pack("<d", value + 0.0), "little")


def _label(text: str) -> float:
    text = TRUTH_WORDS.get(text.lower(), text)
    if not _NUMBER.fullmatch(text) or float(text) not in (0, 1):
        raise ValueError("is not a label: it must be 0 or 1")
    return float(text)


def _number(text: str, *, whole: bool) -> float:
    if not _NUMBER.fullmatch(text):
        commas = _NUMBER.fullmatch(text.replace(",", ""))
        hint = "; save the file with decimal points and no thousands separators" if commas else ""
        raise ValueError(f"is not a number{hint}")
    value = float(text)
    if whole and math.isfinite(value) and not value.is_integer():
        raise ValueError(
            "is not a whole number. If the column is already scaled, use a schema that says so, "
            "such as --schema criteo-encoded"
        )
    return value


def _hex(text: str, digits: int) -> int:
    if _SPREADSHEET.fullmatch(text):
        raise ValueError("is an id that a spreadsheet turned into a number. It is lost: use the original file")
    if not _HEX.fullmatch(text) or len(text) > digits:
        raise ValueError(f"is not an id of up to {digits} hex digits")
    return int(text, 16)


def _integer(text: str) -> int:
    match = _INTEGER.fullmatch(text)
    if not match or not -SIGN_BIT <= int(match[1]) < SIGN_BIT:
        raise ValueError('is not a 64-bit integer; a column of the type "string" takes any value')
    if match[2] and abs(int(match[1])) >= 2**53:
        raise ValueError(INEXACT)
    return int(match[1])


def _string(cell: str, column: LogColumn) -> str | None:
    if "\0" in cell or ("\r" in cell and column.role == "categorical"):
        raise ValueError("holds a NUL or a carriage return, so the file is probably damaged")
    try:
        size = len(cell.encode())
    except UnicodeEncodeError:
        raise ValueError(NOT_UTF8) from None
    if size > MAX_LINE_BYTES:
        raise ValueError(f"is longer than the limit of {MAX_LINE_BYTES:,} bytes")
    return cell or None
