"""A log's form: which field is which column, and for text its encoding, delimiter and header.

It is detected once for each file, from the first lines. Types come from the schema and are never inferred.
"""

import codecs
import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from hotset.pipeline.reading import plain
from hotset.schemas.logs import MAX_COLUMNS, LogSchema

PASSED_OVER, TRAILING = -1, -2
"""Slots for fields that are not in the schema: one that may hold anything, and one that must be empty."""

HEAD_BYTES = 2 * plain.MAX_LINE_BYTES
_HEAD_LINES, _TITLE_LINES = 40, 20
_DELIMITERS = {"\t": "tabs", ",": "commas", ";": "semicolons", "|": "bars"}
_BOMS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}

Rows = Sequence[list[str]]


class BadForm(Exception):
    """The rest of a sentence that starts with the file's name."""


@dataclass(frozen=True, kw_only=True)
class Form:
    """`slots` has each field's place in the schema. The data starts after `start` bytes and `lines` lines."""

    slots: tuple[int, ...]
    notes: tuple[str, ...]
    delimiter: str = ""
    encoding: str = "utf-8"
    bare_returns: bool = False
    header: tuple[str, ...] = ()
    start: int = 0
    lines: int = 0
    line_bytes: int = 0


def detect_text(head: bytes, schema: LogSchema) -> Form | None:
    """The form of a text that starts with `head`, or None if it is empty."""
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), "utf-8")
    whole = len(head) < HEAD_BYTES
    text = head if encoding == "utf-8" else head.decode(encoding, "replace").encode()
    bare_returns = b"\r" in text and b"\n" not in text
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

    delimiter = max(_DELIMITERS, key=lambda mark: _fit_of_delimiter(list(filled.values()), mark, schema))
    rows = [_cells(line, delimiter, schema) for line in filled.values()]
    check_width(max(map(len, rows)))
    above = next((n for n, row in enumerate(rows[:_TITLE_LINES]) if _is_header(row, rows[n + 1 :], schema)), -1)
    if any(len(row) > 1 and 2 * sum(map(bool, row)) > len(rows[above]) for row in rows[: max(above, 0)]):
        above = -1  # what stands above it is too full for a title, and must not be lost
    header = rows[above] if above >= 0 else []
    form = match_columns(header, rows[above + 1 :], schema)

    skipped = list(filled)[above] + 1 if header else 0
    bom = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    traits = {
        "UTF-16": encoding != "utf-8",
        _DELIMITERS[delimiter]: True,
        "CRLF": b"\r\n" in text,
        "CR line ends": bare_returns,
        "a title": above > 0,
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


def check_width(fields: int) -> None:
    if fields > MAX_COLUMNS:
        raise BadForm(f"has {fields:,} columns, and the limit is {MAX_COLUMNS:,}")


def match_columns(header: list[str], rows: Rows, schema: LogSchema) -> Form:
    """Find the schema's columns by their names where the header has any, and by position otherwise."""
    slots = _slots_by_name(header, schema)
    if any(slot >= 0 and schema.columns[slot].role in ("dense", "categorical") for slot in slots):
        form = Form(slots=tuple(slots), notes=("named columns", *_check_names(header, slots, schema)))
    else:
        options = [form for form in _positional_forms(rows, schema) if len(header) in (0, len(form.slots))]
        if not options:
            raise BadForm(_mismatch(f"has {len(header)} columns, not named as in the schema", header, schema))
        form = max(options, key=lambda option: _fit(option.slots, rows, schema))
        if any(named >= 0 and named != slot for named, slot in zip(slots, form.slots, strict=False)):
            raise BadForm(_mismatch("has its label elsewhere than the schema, and other names", header, schema))
        form = replace(form, notes=("columns by position" if header else "no header", *form.notes))
    _refuse_encoded(form.slots, rows, schema)
    labelled = schema.slots("label")[0] in form.slots
    return form if labelled else replace(form, notes=(*form.notes, "no labels"))


def _filled(numbered: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in numbered if line.strip(' \t,;|"\x1a'))


def _cells(line: str, delimiter: str, schema: LogSchema) -> list[str]:
    with contextlib.suppress(plain.BadRow):
        return plain.split_line(line, delimiter, quoted=schema.quoted)
    return line.split(delimiter)


def _fit_of_delimiter(lines: list[str], delimiter: str, schema: LogSchema) -> tuple[int, int]:
    rows = [_cells(line, delimiter, schema) for line in lines]
    names = max(sum(slot >= 0 for slot in _slots_by_name(row, schema)) for row in rows[:_TITLE_LINES])
    expected = len(schema.columns)
    return names if names > 1 else 0, sum(min(len(row), expected) - (len(row) > expected + 1) for row in rows)


def _slots_by_name(cells: list[str], schema: LogSchema) -> list[int]:
    known = {name.lower(): slot for slot, c in enumerate(schema.columns) for name in (c.name, *c.aliases)}
    return [known.get(cell.strip(" \xa0#").lower(), known.get(cell.lower(), PASSED_OVER)) for cell in cells]


def _is_header(cells: list[str], below: Rows, schema: LogSchema) -> bool:
    """A damaged first row must not pass for a header, so each of these needs firm evidence."""
    named = sum(slot >= 0 for slot in _slots_by_name(cells, schema))
    if 2 * named > len(schema.columns) or named == len(cells) == len(schema.tables):
        return True
    names = [cell.strip() for cell in cells if cell.strip()]
    if len(names) < max(len(cells) - 1, 2):
        return False
    if (first := re.fullmatch(r"(\D*)(0*[01])", names[0])) and all(
        re.fullmatch(rf"{re.escape(first[1])}0*{int(first[2]) + n}", name) for n, name in enumerate(names)
    ):
        if not first[1] and len(names) < 8:
            raise BadForm(f"starts with {', '.join(names)}, which may be a header or a row. Name the columns")
        return True
    words = all(re.search("[g-zG-Z_]", name) or name[0] == "C" for name in names) and len(set(names)) == len(names)
    typed = sum(column.type != "string" and column.role != "ignore" for column in schema.columns)
    return words and (named > 1 or (typed > 1 and bool(below) and len(below[0]) == len(cells)))


def _check_names(header: list[str], slots: list[int], schema: LogSchema) -> list[str]:
    for slot, column in enumerate(schema.columns):
        if slots.count(slot) > 1:
            twins = [name for name, other in zip(header, slots, strict=True) if other == slot]
            raise BadForm(f"has the column {column.name} more than once, as {' and '.join(map(repr, twins))}")
    absent = [c.name for slot, c in enumerate(schema.columns) if slot not in slots and c.type]
    if absent:
        raise BadForm(_mismatch(f"lacks the schema's column {_some(absent)}", header, schema))
    extra = [name or "(unnamed)" for name, slot in zip(header, slots, strict=True) if slot < 0]
    return [f"passing over {_some(extra)}"] if extra else []


def _mismatch(fault: str, header: list[str], schema: LogSchema) -> str:
    other = "--schema avazu" if "banner_pos" in header else "another --schema, or `aliases` in yours"
    return f"{fault}. Its header has {_some(header)}; the schema has {len(schema.columns)} columns. Use {other}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return ", ".join(name[:40] for name in names[:5]) + more


def _positional_forms(rows: Rows, schema: LogSchema) -> Iterator[Form]:
    """The ways in which fields may stand, likeliest first."""
    firsts = [row[0] for row in rows]
    indexed = len(set(firsts)) == len(firsts) and all(firsts)
    every = tuple(range(len(schema.columns)))
    for slots in (every, tuple(slot for slot in every if schema.columns[slot].role != "label")):
        yield Form(slots=slots, notes=())
        if all(len(row) > len(slots) and not row[-1] for row in rows[:2]):
            yield Form(slots=(*slots, TRAILING), notes=("a delimiter at each line's end",))
        if indexed and len(rows) > (1 if slots == every else 2):
            yield Form(slots=(PASSED_OVER, *slots), notes=("passing over an index column",))


def _fit(slots: tuple[int, ...], rows: Rows, schema: LogSchema) -> int:
    """The evidence for a layout: rows of its width, and fields that look right, less those that are wrong."""
    score = sum(len(row) == len(slots) for row in rows)
    for row in rows:
        for slot, cell in zip(slots, row, strict=False):
            if slot >= 0 and (column := schema.columns[slot]).type != "string":
                try:
                    present = plain.read_value(cell, column) is not None
                    score += present and (column.type != "hex" or len(cell) == column.digits)
                except plain.BadRow:
                    score -= 1
    return score


def _refuse_encoded(slots: tuple[int, ...], rows: Rows, schema: LogSchema) -> None:
    """Decimal ids are valid hex too, so only many of them together give an encoded log away."""
    ids = [
        (cell.removesuffix(".0"), schema.columns[slot].digits)
        for row in rows
        for slot, cell in zip(slots, row, strict=False)
        if slot >= 0 and schema.columns[slot].type == "hex" and cell.lower() not in ("", *plain.MISSING_WORDS)
    ]
    decimal = all(re.fullmatch(r"0|-?[1-9]\d*", cell) for cell, _ in ids)
    if len(ids) >= 10 and decimal and any(len(cell) != digits for cell, digits in ids):
        raise BadForm(
            "looks already encoded: its ids are decimal numbers, where the schema expects hex. For "
            'Criteo use --schema criteo-encoded; in a schema of your own, the type "integer"'
        )
