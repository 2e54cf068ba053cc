"""What the first lines of a text tell: its encoding, its delimiter, and whether it has a header and a title."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from dataclasses import replace

from hotset.pipeline.logs import names, plain
from hotset.pipeline.logs.form import (
    INDEX_NAME,
    NAME_THEM,
    PASSED_OVER,
    BadForm,
    Form,
    SplitLines,
    check_width,
    match_columns,
    slots_by_name,
    some,
)
from hotset.schemas.logs import LogSchema

HEAD_BYTES = 2 * plain.MAX_LINE_BYTES
_HEAD_LINES = 40
_TITLE_LINES = 20
DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_TOOL_PREFIXES = ("_", "_c", "col", "col_", "column", "column_", "field", "field_")


def detect_text(head: bytes, schema: LogSchema, neighbour: Form | None = None) -> Form | None:
    """The form of a text that starts with `head`, or None if it is empty. `neighbour` is that of the file before."""
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
    whole = len(head) < HEAD_BYTES
    text = head if encoding == "utf-8" else head.decode(encoding, "replace").encode()
    has_returns = b"\r" in text
    bare_returns = has_returns and b"\n" not in text
    lines = (text.replace(b"\r", b"\n") if bare_returns else text).split(b"\n")
    if re.search(rb"[\x00-\x08\x0e-\x19]", lines[0][:4096]):
        raise BadForm("is a binary file of an unknown kind, or UTF-16 without a byte order mark: not a log")
    if len(lines[0]) >= plain.MAX_LINE_BYTES:
        raise BadForm(f"line 1 is longer than the limit of {plain.MAX_LINE_BYTES:,} bytes: it is not a log")
    numbered = enumerate(line.decode(errors="replace").strip("\r\ufeff") for line in lines[: None if whole else -1])
    filled = dict(itertools.islice(_filled(numbered), _HEAD_LINES))
    if not filled and whole and not text.strip(b' \t,;|"\r\n\x1a' + codecs.BOM_UTF8):
        return None
    if not filled:
        raise BadForm(f"has no row in its first {HEAD_BYTES:,} bytes")

    delimiter = _find_delimiter(list(filled.values()), schema)
    split_lines = [_cells(line, delimiter, schema) for line in filled.values()]
    if is_json(next(iter(filled.values()))) and (delimiter == "," or len(split_lines[0]) == 1):
        raise BadForm("is JSON or JSON Lines, which hotset does not read. Convert it to Parquet or CSV")
    check_width(max(map(len, split_lines)))
    above = _find_header(split_lines, schema)
    header = split_lines[above] if above >= 0 else []
    form = match_columns(header, split_lines[above + 1 :], schema, neighbour)
    _refuse_doubtful_header(header, form.slots, schema)

    skipped = list(filled)[above] + 1 if header else 0
    bom = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    padded = _has_padded_strings(split_lines[above + 1 :], form, schema)
    traits = {
        "UTF-16": encoding != "utf-8",
        DELIMITERS[delimiter]: True,
        "CRLF": has_returns and b"\r\n" in text,
        "CR line ends": bare_returns,
        "a title": above > 0,
        "a space after each delimiter, which stays in the strings": padded,
    }
    return replace(
        form,
        notes=(*(name for name, present in traits.items() if present), *form.notes),
        delimiter=delimiter,
        encoding=encoding,
        bare_returns=bare_returns,
        header=tuple(header),
        start=sum(len(line) + 1 for line in lines[:skipped]) or bom,
        lines=skipped,
        line_bytes=max(len(text) // len(lines), 1),
    )


def is_json(line: str) -> bool:
    """Whether a line is an object, in JSON's quotes or Python's, or an array. Their commas would pass for CSV's."""
    record = line.strip().removesuffix(",")
    if re.fullmatch(r"""\[?\s*\{\s*["'][^"']*["']\s*:.*[\]}]""", record):
        return True
    with contextlib.suppress(ValueError, RecursionError):
        return record.startswith("[") and len(json.loads(record)) > 1
    return False


def _filled(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered if line.strip(' \t,;|"\x1a'))


def _cells(line: str, delimiter: str, schema: LogSchema) -> list[str]:
    try:
        return plain.split_line(line, delimiter, quoted=schema.quoted)
    except plain.BadLine:
        return line.split(delimiter)


def _find_delimiter(lines: list[str], schema: LogSchema) -> str:
    text = "".join(lines)
    marks = [mark for mark in DELIMITERS if mark in text]
    if len(marks) == 1 and any(len(_cells(line, marks[0], schema)) == len(schema.columns) for line in lines):
        return marks[0]
    return max(DELIMITERS, key=lambda mark: _fit_of_delimiter(lines, mark, schema))


def _fit_of_delimiter(lines: list[str], delimiter: str, schema: LogSchema) -> tuple[int, int]:
    split_lines = [_cells(line, delimiter, schema) for line in lines]
    named = max(sum(slot >= 0 for slot in slots_by_name(fields, schema)) for fields in split_lines[:_TITLE_LINES])
    expected = len(schema.columns)
    filled = sum(min(len(fields), expected) - (len(fields) > expected + 1) for fields in split_lines)
    return named if named > 1 else 0, filled


def _has_padded_strings(split_lines: SplitLines, form: Form, schema: LogSchema) -> bool:
    if not any(slot >= 0 and schema.columns[slot].type == "string" for slot in form.slots[1:]):
        return False
    later = [cell for fields in split_lines for cell in fields[1:] if cell]
    return bool(later) and all(cell.startswith(" ") for cell in later)


def _find_header(split_lines: SplitLines, schema: LogSchema) -> int:
    """The header's index, or -1 if there is none."""
    fullest = 0
    for index, cells in enumerate(split_lines[:_TITLE_LINES]):
        # What stands above a header may be too full for a title, and must then not be lost.
        if 2 * fullest > max(map(len, split_lines[index:_TITLE_LINES])):
            break
        if _is_header(cells, split_lines[index + 1 :], schema):
            return -1 if 2 * fullest > len(cells) else index
        fullest = max(fullest, sum(map(bool, cells)) if len(cells) > 1 else 0)
    return -1


def _is_header(cells: list[str], below: SplitLines, schema: LogSchema) -> bool:
    """A damaged first line must not pass for a header, so each of these needs firm evidence."""
    named = sum(slot >= 0 for slot in slots_by_name(cells, schema))
    if 2 * named > len(schema.columns) or named == len(cells) == len(schema.tables):
        return True
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) < max(len(cells) - 1, min(len(schema.tables) + len(schema.dense), 2)):
        return False
    if _numbering(filled) is not None:
        return True
    if not below or len(below[0]) != len(cells):
        return named > 1 and _are_words(filled)
    if _like_names(filled, schema) and not _like_names(below[0], schema):
        return True
    typed = sum(column.type != "string" and column.role != "ignore" for column in schema.columns)
    return _are_words(filled) and (named > 1 or typed > 1)


def _numbering(cells: list[str]) -> str | None:
    """The prefix of cells that count up from 0 or 1, as _c0, _c1, _c2 do. An index's name may come first."""
    cells = cells[1:] if cells and INDEX_NAME.fullmatch(cells[0]) else cells
    first = re.fullmatch(r"(\D*)(0{0,8}[01])", cells[0]) if len(cells) > 1 else None
    if first and all(
        re.fullmatch(rf"{re.escape(first[1])}0*{int(first[2]) + n}", cell) for n, cell in enumerate(cells)
    ):
        return first[1]
    return None


def _are_words(cells: list[str]) -> bool:
    return 1 < len(set(cells)) == len(cells) and all(re.search("[g-zG-Z_]|^C", cell) for cell in cells)


def _like_names(cells: list[str], schema: LogSchema) -> bool:
    """Values such as user_7 resemble a name too, so a digit rules it out."""
    if re.search(r"\d", "".join(cells)):
        return False
    return 2 * sum(map(bool, names.likenesses(tuple(cells), schema))) > len(cells)


def _refuse_doubtful_header(header: list[str], slots: tuple[int, ...], schema: LogSchema) -> None:
    """A header of unknown names must be impossible as a sample, or a sample could be lost as one."""
    if not header or 2 * sum(slot >= 0 for slot in slots_by_name(header, schema)) > sum(slot >= 0 for slot in slots):
        return
    filled = [cell.strip() for cell in header if cell.strip()]
    prefix = _numbering(filled)
    indexed = slots[0] == PASSED_OVER and INDEX_NAME.fullmatch(header[0].strip())
    if prefix is not None and (len(filled) >= 8 or prefix.lower() in _TOOL_PREFIXES or indexed):
        return
    fields = [(cell, schema.columns[slot]) for cell, slot in zip(header, slots, strict=True) if slot >= 0]
    has_label = any(column.role == "label" and plain.fits(cell, column) for cell, column in fields)
    if prefix == "" or has_label or all(plain.fits(cell, column) for cell, column in fields):
        raise BadForm(
            f"starts with {some(header)}, which may be a header or a sample. {NAME_THEM}: "
            "in its place if it is a header, and above it if not"
        )
