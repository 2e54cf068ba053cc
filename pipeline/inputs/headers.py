"""Whether a text's first records hold a header, with a title above it."""

import re

from hotset.pipeline.inputs.dialect import TITLE_LINES, BadForm
from hotset.pipeline.parse import fields
from hotset.pipeline.parse.form import PASSED_OVER, some
from hotset.pipeline.parse.names import likenesses, slots_by_name
from hotset.pipeline.parse.wanted import Wanted
from hotset.schemas.logs import LogSchema

Rows = list[list[str]]

INDEX_NAME = re.compile(r"|(row[ _]?)?(id|idx|index|num(ber)?)|row|unnamed: 0", re.IGNORECASE)
NAME_THEM = "Put a header with the schema's names on the first line"

_TOOL_PREFIXES = ("_", "_c", "col", "col_", "column", "column_", "field", "field_")
_VALUE = re.compile(r"[-+(\[]?\.?\d[^g-zG-Z]*+|\d++[-/.:]\d.*|(?=.*\d)[0-9a-fA-F]{6,}|(\D*+\d){5}.*|(?i:true|false)")
"""A number, a time, a list of numbers, or an id with many digits."""


def find(rows: Rows, wanted: Wanted | None) -> int:
    """The header's index, or -1 if there is none."""
    declared = wanted.schema.header if wanted else None
    if wanted and declared is False:
        if len(wanted.slots) > 1 and set(wanted.slots) <= set(slots_by_name(rows[0], wanted.schema)):
            raise BadForm("starts with the schema's names, and the schema says `header = false`")
        return -1
    width = max(map(len, rows[:TITLE_LINES]))
    for index, cells in enumerate(rows[:TITLE_LINES]):
        if _is_header(cells, rows[index + 1 :], wanted):
            return index if all(_is_title(above, len(cells)) for above in rows[:index]) else -1
        if not _is_title(cells, width):
            break
    return 0 if declared else -1


def is_value(cell: str) -> bool:
    """Whether it could hardly be a column's name."""
    return cell.strip().lower() in fields.MISSING_WORDS or bool(_VALUE.fullmatch(cell.strip()[:100]))


def _is_title(cells: list[str], width: int) -> bool:
    """What is too full for a title may be a sample, and must not be lost."""
    return 2 * sum(map(bool, cells)) <= width or (len(cells) < width and not any(map(is_value, cells)))


def _is_header(cells: list[str], below: Rows, wanted: Wanted | None) -> bool:
    """A damaged first line must not pass for a header, so a run needs firmer evidence than a draft."""
    named = sum(slot >= 0 for slot in slots_by_name(cells, wanted.schema)) if wanted else 0
    if wanted and (2 * named > len(wanted.slots) or named == len(cells) == len(wanted.schema.categorical)):
        return True
    filled = [cell.strip() for cell in cells if cell.strip()]
    below = [row for row in below if row != cells]
    if len(filled) < max(len(cells) - 1, min(max(map(len, below[:TITLE_LINES]), default=0), 2)):
        return False
    if _numbering(filled) is not None and (wanted or len(filled) > 2):
        return True
    if below and len(below[0]) != len(cells) and named < 2:
        return False
    below = [row for row in below if len(row) == len(cells)]
    values = sum(map(is_value, filled))
    if 2 * values > len(filled):
        return False
    names = 0
    for cell, *column in zip(cells, *below, strict=True):
        present = [other for other in column if other.strip()]
        if cell.strip() and not is_value(cell):
            shape = re.sub(r"\d+", "0", cell)
            values += cell in present or (shape != cell and shape in (re.sub(r"\d+", "0", c) for c in present[:40]))
            names += 2 * sum(map(is_value, present[:40])) > len(present[:40])
    if wanted is None or named > 1:
        return names > values or not values
    if values:
        return False
    is_like_names = 2 * sum(map(bool, likenesses(tuple(filled), wanted.schema))) > len(filled)
    # Where any words would fit as a sample, nothing tells the two apart, and `refuse_doubtful` has it.
    is_untold = len(cells) == sum(fields.stays_text(column) for column in wanted.columns) and len(set(filled)) == len(
        cells
    )
    return names > 1 or is_like_names or is_untold


def _numbering(cells: list[str]) -> str | None:
    """The prefix of cells that count up from 0 or 1, as _c0, _c1, _c2 do. An index's name may come first."""
    cells = cells[1:] if cells and INDEX_NAME.fullmatch(cells[0]) else cells
    first = re.fullmatch(r"(\D*)(0{0,8}[01])", cells[0]) if len(cells) > 1 else None
    if first and all(
        re.fullmatch(rf"{re.escape(first[1])}0*{int(first[2]) + n}", cell) for n, cell in enumerate(cells)
    ):
        return first[1]
    return None


def refuse_doubtful(header: list[str], slots: tuple[int, ...], schema: LogSchema) -> None:
    """A header of unknown names must be impossible as a sample, or a sample could be lost as one."""
    if not header or schema.header:
        return
    if 2 * sum(slot >= 0 for slot in slots_by_name(header, schema)) > sum(slot >= 0 for slot in slots):
        return
    filled = [cell.strip() for cell in header if cell.strip()]
    prefix = _numbering(filled)
    indexed = slots[0] == PASSED_OVER and INDEX_NAME.fullmatch(header[0].strip())
    if prefix is not None and (len(filled) >= 8 or prefix.lower() in _TOOL_PREFIXES or indexed):
        return
    read = [(cell, schema.columns[slot]) for cell, slot in zip(header, slots, strict=True) if slot >= 0]
    has_label = any(column.role == "label" and fields.fits(cell, column) for cell, column in read)
    if prefix == "" or has_label or all(fields.fits(cell, column) for cell, column in read):
        raise BadForm(
            f"starts with {some(header)}, which may be a header or a sample. {NAME_THEM}: in its place if it is a "
            "header, and above it if not. In a schema, `header = true` or `false` settles it too"
        )
