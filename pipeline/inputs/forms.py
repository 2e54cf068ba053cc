"""The form of a log, for a schema: of delimited text, of JSON Lines, and of Parquet."""

import contextlib
import json
import re
from dataclasses import replace

from hotset.pipeline.inputs import headers
from hotset.pipeline.inputs.default_schema import refuse_strangers
from hotset.pipeline.inputs.dialect import DELIMITERS, BadForm, Head
from hotset.pipeline.inputs.headers import Rows
from hotset.pipeline.inputs.matching import check_width, match_columns, mismatch, with_folders
from hotset.pipeline.parse import columns, fields
from hotset.pipeline.parse.form import Form
from hotset.pipeline.parse.names import slots_by_name
from hotset.pipeline.parse.parquet import open_parquet
from hotset.pipeline.parse.wanted import Wanted

PANDAS_INDEX = "__index_level_"

_ROWS_READ = 1000
_ROWS_WEIGHED = 40
_WITH_FRACTION = r"[+-]?((0|\d{{4,}}){0}\d+|\d*{0}(\d{{1,2}}|\d{{4,}})([eE].*)?|[\d{1}]+{1}\d{{3}}{0}\d+)"
"""A number in which the mark cannot stand for thousands."""


def text_form(head: Head, wanted: Wanted) -> Form:
    form = _delimited_form(head, wanted) if head.dialect else _json_form(head, wanted)
    kind, *notes = form.notes
    encoding = [] if head.encoding == "utf-8" else [head.encoding.upper()]
    line_ends = ["CR line ends"] if head.bare_returns else ["CRLF"] if head.lines[0].endswith("\r") else []
    return replace(
        form,
        notes=(*encoding, kind, *line_ends, *notes),
        encoding=head.encoding,
        bare_returns=head.bare_returns,
        line_bytes=head.line_bytes,
    )


def parquet_form(location: str, wanted: Wanted) -> tuple[Form, tuple[int, ...]]:
    """And the lines in each of its row groups."""
    with open_parquet(location) as file:
        found = [field for field in file.schema_arrow if not field.name.startswith(PANDAS_INDEX)]
        check_width(len(found))
        header = [field.name for field in found]
        first = next(file.iter_batches(_ROWS_WEIGHED, columns=header), None)
        sizes = tuple(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))
    rows = [list(row) for row in zip(*map(columns.as_cells, first.columns if first else []), strict=True)]
    refuse_strangers(header, rows, wanted.schema)
    form = match_columns(header, rows, wanted)
    for field, slot in zip(found, form.slots, strict=True):
        try:
            if slot >= 0:
                columns.check_type(field.type, wanted.schema.columns[slot])
        except ValueError as error:
            raise BadForm(str(error)) from None
    return form, sizes


def _delimited_form(head: Head, wanted: Wanted) -> Form:
    assert head.dialect
    schema = wanted.schema
    delimiter = head.dialect.delimiter
    records = head.records(_ROWS_READ)
    rows = [record.cells for record in records]
    check_width(width := max(map(len, rows[:_ROWS_WEIGHED])))
    if schema.delimiter and width == 1 < len(wanted.slots) - len(wanted.label_inputs):
        raise BadForm(f"has no {delimiter!r} in its first lines, and that is the schema's `delimiter`")
    above = headers.find(rows, wanted)
    header = rows[above] if above >= 0 else []
    below = rows[above + 1 :][:_ROWS_WEIGHED]
    refuse_strangers(header, below, schema)
    _check_lists(header, below, delimiter, wanted)
    form = match_columns(header, below, wanted)
    headers.refuse_doubtful(header, form.slots, schema)

    decimal = schema.decimal or ("." if delimiter != ";" else _decimal_mark(rows[above + 1 :], form, wanted))
    skipped = head.lines[: records[above].lines] if header else []
    traits = {
        DELIMITERS.get(delimiter, f"the delimiter {delimiter!r}"): True,
        "a title": above > 0,
        "a space after each delimiter": head.dialect.padded,
        "decimal commas": decimal == ",",
    }
    return replace(
        form,
        notes=(*(name for name, present in traits.items() if present), *form.notes),
        dialect=head.dialect,
        decimal=decimal,
        start=sum(len(line.encode(errors="surrogateescape")) + 1 for line in skipped),
        lines=len(skipped),
    )


def decimal_mark(cells: set[str]) -> str | None:
    """Spreadsheets put semicolons between fields where commas stand in numbers, but so do other writers."""
    shown = [
        mark
        for mark, other in (".,", ",.")
        if any(map(re.compile(_WITH_FRACTION.format(f"[{mark}]", other)).fullmatch, cells))
    ]
    return shown[0] if len(shown) == 1 else None


def _decimal_mark(rows: Rows, form: Form, wanted: Wanted) -> str | None:
    read = [(field, wanted.schema.columns[slot]) for field, slot in enumerate(form.slots) if slot >= 0]
    numeric = [field for field, c in read if c.is_read and c.type != "hex" and not fields.stays_text(c)]
    return decimal_mark({row[field].strip()[:40] for row in rows if len(row) == len(form.slots) for field in numeric})


def _check_lists(header: list[str], below: Rows, delimiter: str, wanted: Wanted) -> None:
    spills_over = any(len(row) > (len(header) or len(wanted.slots)) for row in below)
    in_quotes = any(delimiter in cell for row in below for cell in row)
    for column in wanted.columns:
        if column.separator == delimiter and (not wanted.schema.quoted or (spills_over and not in_quotes)):
            raise BadForm(
                f"has the delimiter {delimiter!r}, which is also the separator of the list {column.name}, and no "
                "quotes to tell the two apart. Save it with quotes, or with another separator"
            )


def _json_form(head: Head, wanted: Wanted) -> Form:
    """Keys come and go, so every column is looked for on every line. The first lines only tell if there are labels."""
    schema = wanted.schema
    outcomes = wanted.label_inputs or {slot for slot in wanted.label_sources if schema.columns[slot].role == "keep"}
    keys: dict[str, int] = {}
    slots: set[int] = set()
    for line in head.lines:
        with contextlib.suppress(ValueError, RecursionError, AttributeError):  # the parse proper says what is wrong
            own = list(json.loads(line.lstrip("\ufeff"), parse_int=str).keys() - keys.keys())
            keys |= dict(zip(own, slots_by_name(own, schema), strict=True))
            slots |= {keys[key] for key in own if keys[key] >= 0}
        if slots and (not outcomes or slots & outcomes):
            break
    refuse_strangers(sorted(keys), [], schema)
    if keys and not slots:
        raise BadForm(mismatch("has none of the schema's columns among its keys", sorted(keys), schema))
    absent = outcomes if keys and not outcomes & {*slots, *wanted.in_folders} else set()
    read = tuple(slot for slot, column in enumerate(schema.columns) if column.is_read and slot not in absent)
    return with_folders(Form(slots=read, notes=("JSON Lines",)), wanted, own=tuple(slots))
