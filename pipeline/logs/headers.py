"""Whether a text's first lines hold a header, with a title above it."""

import re

from hotset.pipeline.logs import names, plain
from hotset.pipeline.logs.form import (
    INDEX_NAME,
    NAME_THEM,
    PASSED_OVER,
    BadForm,
    SplitLines,
    slots_by_name,
    some,
)
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.logs import LogSchema

TITLE_LINES = 20
_TOOL_PREFIXES = ("_", "_c", "col", "col_", "column", "column_", "field", "field_")


def find(split_lines: SplitLines, wanted: Wanted) -> int:
    """The header's index, or -1 if there is none."""
    if wanted.schema.header is False:
        if len(wanted.slots) > 1 and set(wanted.slots) <= set(slots_by_name(split_lines[0], wanted.schema)):
            raise BadForm("starts with the schema's names, and the schema says `header = false`")
        return -1
    found = _find_header(split_lines, wanted)
    return max(found, 0) if wanted.schema.header else found


def _find_header(split_lines: SplitLines, wanted: Wanted) -> int:
    fullest = 0
    for index, cells in enumerate(split_lines[:TITLE_LINES]):
        # What stands above a header may be too full for a title, and must then not be lost.
        if 2 * fullest > max(map(len, split_lines[index:TITLE_LINES])):
            break
        if _is_header(cells, split_lines[index + 1 :], wanted):
            return -1 if 2 * fullest > len(cells) else index
        fullest = max(fullest, sum(map(bool, cells)) if len(cells) > 1 else 0)
    return -1


def _is_header(cells: list[str], below: SplitLines, wanted: Wanted) -> bool:
    """A damaged first line must not pass for a header, so each of these needs firm evidence."""
    schema = wanted.schema
    roles = [column.role for column in wanted.columns]
    named = sum(slot >= 0 for slot in slots_by_name(cells, schema))
    if 2 * named > len(roles) or named == len(cells) == roles.count("categorical"):
        return True
    filled = [cell.strip() for cell in cells if cell.strip()]
    if len(filled) < max(len(cells) - 1, min(len(roles) - roles.count("label") - roles.count("ignore"), 2)):
        return False
    if _numbering(filled) is not None:
        return True
    if not below or len(below[0]) != len(cells):
        return named > 1 and _are_words(filled)
    if _like_names(filled, schema) and not _like_names(below[0], schema):
        return True
    typed = sum(column.is_read and not plain.stays_text(column) for column in wanted.columns)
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
    fields = [(cell, schema.columns[slot]) for cell, slot in zip(header, slots, strict=True) if slot >= 0]
    has_label = any(column.role == "label" and plain.fits(cell, column) for cell, column in fields)
    if prefix == "" or has_label or all(plain.fits(cell, column) for cell, column in fields):
        raise BadForm(
            f"starts with {some(header)}, which may be a header or a sample. {NAME_THEM}: "
            "in its place if it is a header, and above it if not"
        )
