"""The first rows of the first log among the inputs, in any form, as columns of text."""

import collections
import contextlib
import json
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from hotset.pipeline.inputs import dialect, files, headers, sources
from hotset.pipeline.inputs.dialect import BadForm
from hotset.pipeline.inputs.files import InputFile, Values
from hotset.pipeline.inputs.forms import PANDAS_INDEX
from hotset.pipeline.inputs.matching import check_width
from hotset.pipeline.inputs.sources import Opened
from hotset.pipeline.inputs.splits import split_named
from hotset.pipeline.parse import parquet
from hotset.pipeline.parse.arrow import decoded, decoded_type, is_list
from hotset.pipeline.parse.columns import as_cells
from hotset.pipeline.parse.form import Dialect
from hotset.pipeline.runtime.progress import Progress
from hotset.schemas.errors import InputError
from hotset.schemas.storage import Paths

MOST_ROWS = 5000
_MOST_KEYS = 1000
_MOST_PARQUET_BYTES = 8 << 20


class Nested:
    """Stands for a value that is neither one thing nor a list of such."""


Cell: TypeAlias = str | list[str] | Nested
"""A missing value is the empty string."""


@dataclass(frozen=True)
class Column:
    """A key that only some lines of JSON have has their cells, and one missing value for all others."""

    name: str
    cells: list[Cell]
    in_folders: bool = False


@dataclass(frozen=True, kw_only=True)
class Peek:
    """Bytes that are not UTF-8 are lone surrogates. Only delimited text has a `dialect`, and the `start` it is from.

    `uneven_rows` are of another width than the usual one. `rare_keys` of JSON Lines have no column.
    """

    source: str
    values: Values
    form: str
    rows: int
    columns: list[Column]
    dialect: Dialect | None = None
    start: bytes = b""
    has_header: bool = True
    uneven_rows: int = 0
    rare_keys: int = 0


def peek(inputs: Paths) -> Peek:
    """A file that is named like a test split may lack the label, so it is the last resort."""
    found, _ = files.find_files(None, Progress(shown=False).each, test=inputs)
    found.sort(key=lambda file: _is_test(file.location))
    chosen = None
    with contextlib.closing(_logs(found)) as logs:
        for log in (log for log in logs if log.rows):
            chosen = chosen if chosen and _is_test(log.source) else log
            if not _is_test(log.source) or "::" not in log.source:
                break
    if chosen is None:
        raise InputError(f"{found[0].location} has no rows to draft a schema from.")
    taken = {column.name.lower() for column in chosen.columns}
    given = [dict(chosen.values)] if "::" in chosen.source else [dict(file.values) for file in found]
    names = [name for name in given[0] if name.lower() not in taken and all(name in own for own in given)]
    in_folders = [Column(name, [own[name] for own in given], in_folders=True) for name in names]
    return replace(chosen, columns=chosen.columns + in_folders)


def _is_test(name: str) -> bool:
    return split_named(sources.base_name(name)) == "test"


def _logs(found: list[InputFile]) -> Generator[Peek, None, None]:
    for file in found:
        with contextlib.closing(sources.walk(file, None)) as members:
            for log in (member for member in members if isinstance(member, Opened)):
                with sources.naming(log):
                    peeked = _peek_parquet(log) if log.is_parquet else _peek_text(log)
                yield peeked


def _peek_text(log: Opened) -> Peek:
    head = dialect.read_head(log.start, None)
    if head is None:
        return Peek(source=log.name, values=log.values, form="empty", rows=0, columns=[])
    if head.dialect is None:
        return _peek_json(log, head.lines[:MOST_ROWS])
    records = head.records(MOST_ROWS + dialect.TITLE_LINES)
    above = headers.find([record.cells for record in records], None)
    header = records[above].cells if above >= 0 else None
    below = [record for record in records[above + 1 :] if record.cells != header][:MOST_ROWS]
    check_width(width := len(header) if header else dialect.usual_width(below))
    rows = [record.cells for record in below if record.sound and len(record.cells) == width]
    names = header or [f"column_{n + 1}" for n in range(width)]
    return Peek(
        source=log.name,
        values=log.values,
        form="delimited text",
        rows=len(rows),
        columns=[Column(name, list(cells)) for name, cells in zip(names, zip(*rows, strict=True), strict=False)],
        dialect=head.dialect,
        start=log.start,
        has_header=header is not None,
        uneven_rows=len(below) - len(rows),
    )


def _peek_json(log: Opened, lines: list[str]) -> Peek:
    cells = collections.defaultdict(list)
    rows = 0
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                members = json.loads(line.lstrip("\ufeff"), parse_int=str, parse_float=str, parse_constant=str).items()
            except (ValueError, RecursionError, AttributeError):
                raise BadForm(f"is JSON Lines, which has one object on each line, and line {number} is none") from None
            rows += 1
            for key, value in members:
                cells[key].append(_cell(value))
    # So many keys that few lines have are no columns, but data, such as the ids of a sparse vector.
    kept = [key for key in cells if len(cells) <= _MOST_KEYS or 100 * len(cells[key]) > rows]
    check_width(len(kept))
    columns = [Column(key, cells[key] + [""] * (len(cells[key]) < rows)) for key in kept]
    return Peek(
        source=log.name,
        values=log.values,
        form="JSON Lines",
        rows=rows,
        columns=columns,
        rare_keys=len(cells) - len(kept),
    )


def _cell(value: Any) -> Cell:
    if isinstance(value, list) and not any(isinstance(entry, list | dict) for entry in value):
        return [str(_cell(entry)) for entry in value]
    if isinstance(value, list | dict):
        return Nested()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _peek_parquet(log: Opened) -> Peek:
    with parquet.open_parquet(log.name) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith(PANDAS_INDEX)]
        row_groups = range(file.num_row_groups)
    check_width(len(names))
    cells: dict[str, list[Cell]] = {name: [] for name in names}
    rows = size = 0
    for table in parquet.tables_of(log.name, row_groups, names, names, _MOST_PARQUET_BYTES):
        table = table.slice(0, MOST_ROWS - rows)
        for name, array in zip(table.column_names, table.columns, strict=True):
            cells[name] += _cells(decoded(array))
        rows += table.num_rows
        size += table.nbytes
        if rows >= MOST_ROWS or size >= _MOST_PARQUET_BYTES // 2:
            break
    columns = [Column(name, cells[name]) for name in names]
    return Peek(source=log.name, values=log.values, form="Parquet", rows=rows, columns=columns)


def _cells(array: pa.Array) -> list[Cell]:
    if not pa.types.is_nested(array.type):
        return list(as_cells(array))
    if not is_list(array.type) or pa.types.is_nested(decoded_type(array.type.value_type)):
        return [Nested()] * len(array)
    entries = iter(as_cells(pc.list_flatten(array)))
    return [[next(entries) for _ in range(length or 0)] for length in pc.list_value_length(array).to_pylist()]
