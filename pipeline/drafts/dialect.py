"""How a delimited text is written: its delimiter, its quoting, and whether it has a header, below a title or not."""

import collections
import csv
import io
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hotset.pipeline.drafts import shapes

_RARE_IN_FIELDS = ("\x01", "\t", "::")
_DELIMITERS = (*_RARE_IN_FIELDS, ",", ";", "|")
_LINES_TRIED = 200
_TITLE_LINES = 20
_STAND_IN = "\udfff"
"""For a delimiter of several characters, which `csv` does not take. No decoded text holds it."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool = True
    escape: str | None = None


@dataclass(frozen=True)
class Fields:
    """`rows` are those of the usual width. `uneven_rows` counts the others, without the title's."""

    dialect: Dialect
    header: list[str] | None
    rows: list[list[str]]
    uneven_rows: int

    @property
    def multiline(self) -> bool:
        return _has_line_breaks(self.rows)


def read_fields(text: str, most_rows: int) -> Fields:
    delimiter = _find_delimiter(text)
    options = [Dialect(delimiter), Dialect(delimiter, quoted=False), Dialect(delimiter, escape="\\")]
    readings = {
        each: list(itertools.islice(_rows(text, each), most_rows)) for each in options[: 3 if '"' in text else 1]
    }
    # A stray quote also seems to open a field of several lines, so a reading without those wins a tie.
    dialect = max(readings, key=lambda each: (_evenness(readings[each]), not _has_line_breaks(readings[each])))
    if '\\"' in text and not dialect.quoted and _evenness(readings[options[2]]) == _evenness(readings[dialect]):
        dialect = options[2]
    rows = readings[dialect]
    width = _usual_width(rows)
    even = [row for row in rows if len(row) == width]
    top = next((n for n, row in enumerate(rows[:_TITLE_LINES]) if len(row) == width and not _is_title(row)), 0)
    below = [row for row in rows[top + 1 :] if len(row) == width]
    if len(rows[top]) == width and _is_header(rows[top], below):
        return Fields(dialect, rows[top], [row for row in below if row != rows[top]], len(rows) - top - 1 - len(below))
    return Fields(dialect, None, even, len(rows) - len(even))


def _rows(text: str, dialect: Dialect) -> Iterator[list[str]]:
    """Those that are not blank. One that cannot be split has no fields."""
    mark = dialect.delimiter if len(dialect.delimiter) == 1 else _STAND_IN
    reader = csv.reader(
        io.StringIO(text.replace(dialect.delimiter, mark), newline=None),
        delimiter=mark,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        strict=True,
    )
    while True:
        try:
            row = next(reader)
        except StopIteration:
            return
        except csv.Error:
            yield []
            continue
        if any(cell.strip(" \x1a") for cell in row):
            yield [cell.replace(mark, dialect.delimiter) for cell in row]


def _find_delimiter(text: str) -> str:
    def fit(dialect: Dialect) -> tuple[bool, float, bool, int]:
        rows = list(itertools.islice(_rows(text, dialect), _LINES_TRIED))
        width = _usual_width(rows)
        return width > 1, _evenness(rows), width > 1 and dialect.delimiter in _RARE_IN_FIELDS, width

    plain = [Dialect(mark) for mark in _DELIMITERS if mark in text] or [Dialect(" " if " " in text else ",")]
    return max([*plain, *(replace(each, quoted=False) for each in plain)], key=fit).delimiter


def _usual_width(rows: list[list[str]]) -> int:
    widths = collections.Counter(len(row) for row in rows if row)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _evenness(rows: list[list[str]]) -> float:
    width = _usual_width(rows)
    return sum(len(row) == width > 0 for row in rows) / max(len(rows), 1)


def _has_line_breaks(rows: list[list[str]]) -> bool:
    return any("\n" in cell for row in rows for cell in row)


def _is_title(row: list[str]) -> bool:
    """A spreadsheet fills a title's line up with empty fields."""
    return len(row) > 2 and not any(row[1:])


def _is_header(first: list[str], below: list[list[str]]) -> bool:
    if len(first) > 2 and first in ([str(n) for n in range(len(first))], ["", *map(str, range(len(first) - 1))]):
        return True  # pandas numbers the columns that have no names
    names = 0
    values = 0
    for cell, *column in zip(first, *below[:_LINES_TRIED], strict=True):
        present = [other for other in column if not shapes.is_missing(other)]
        if cell.strip() and (shapes.is_value(cell) or cell in present):
            values += 1
        elif cell.strip() and 2 * sum(map(shapes.is_value, present)) > len(present):
            names += 1
    return names > values or not values
