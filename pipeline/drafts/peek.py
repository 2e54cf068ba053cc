"""The first rows of the first log among the inputs, in any form, as columns of text."""

import codecs
import contextlib
import json
import posixpath
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline.drafts.dialect import Fields, read_fields
from hotset.pipeline.logs import containers, files, sidecars
from hotset.pipeline.logs.files import Paths
from hotset.pipeline.logs.wanted import folder_values
from hotset.pipeline.runtime.progress import Progress
from hotset.schemas import storage
from hotset.schemas.errors import InputError
from hotset.schemas.logs import MAX_COLUMNS, LogColumn, LogSchema

MOST_ROWS = 5000
_MOST_BYTES = 4 << 20
_MOST_CELLS = 1 << 20
_ANY_SCHEMA = LogSchema((LogColumn("any", "categorical", "string"),))


class Nested:
    """Stands for a value that is neither one thing nor a list of such."""


Cell: TypeAlias = str | list[str] | Nested
"""A missing value is the empty string."""


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[Cell]
    in_folders: bool = False


@dataclass(frozen=True)
class Peek:
    """Bytes that are not UTF-8 are lone surrogates. Only delimited text has `fields`, and the `head` they are from."""

    source: str
    form: str
    columns: list[Column]
    fields: Fields | None = None
    head: bytes = b""

    @property
    def rows(self) -> int:
        return len(self.columns[0].cells) if self.columns else 0


def peek(inputs: Paths) -> Peek:
    """A file that is named like a test split may lack the label, so it is the last resort."""
    found, _ = files.find_files(_ANY_SCHEMA, Progress(shown=False).each, test=inputs)
    locations = sorted((file.location for file in found), key=_is_test)
    chosen = None
    with contextlib.closing(_logs(locations)) as logs:
        for log in (log for log in logs if log.rows):
            chosen = chosen if chosen and _is_test(log.source) else log
            if not _is_test(log.source) or "::" not in log.source:
                break
    if chosen is None:
        raise InputError(f"{locations[0]} has no rows to draft a schema from.")
    taken = {column.name.lower() for column in chosen.columns}
    in_folders = _in_folders(locations if chosen.source in locations else [chosen.source])
    return replace(chosen, columns=chosen.columns + [each for each in in_folders if each.name.lower() not in taken])


def _is_test(name: str) -> bool:
    return files.split_named(posixpath.basename(name.split("::")[-1])) == "test"


def _in_folders(locations: list[str]) -> list[Column]:
    """The columns that Hive-style folders give every file."""
    found = [folder_values(location) for location in locations]
    names = [name for name in found[0] if all(name in own for own in found)]
    return [Column(name, [own[name] for own in found], in_folders=True) for name in names]


def _logs(locations: list[str]) -> Generator[Peek, None, None]:
    for location in locations:
        with containers.blaming(location), contextlib.closing(containers.members(location)) as members:
            for _, member, raw, outer in members:
                name = f"{location}::{member}" if member else location
                relative = member.removeprefix("./")
                if sidecars.is_sidecar(relative):
                    continue
                stream, inner = containers.decompressed(raw)
                if sidecars.is_doubtful(relative) and not sidecars.holds_log(relative, stream, _ANY_SCHEMA):
                    continue
                kind = containers.container_of(stream)
                if kind is None:
                    yield _peek_text(name, stream.read(_MOST_BYTES))
                elif kind == "parquet" and not outer and not inner:
                    yield _peek_parquet(location)
                else:
                    raise InputError(
                        f"{name} is {kind} within {[*outer, *inner][-1]}, which cannot be read. Unpack it."
                    )


def _peek_text(name: str, head: bytes) -> Peek:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = head.decode("utf-16", "replace")
    else:
        text = head.decode("utf-8-sig", "surrogateescape")
    if len(head) == _MOST_BYTES:
        text = text[: max(text.rfind("\n"), text.rfind("\r"), 0)]
    if "\0" in text[:4096]:
        raise InputError(
            f"{name} is a binary file, or text in an encoding such as UTF-16, which is never guessed. Draft from a "
            "copy of its first lines in UTF-8, and then set `encoding` in the schema."
        )
    if not text.strip(' \t,;|"\r\n\x01\x1a'):
        return Peek(name, "empty", [])
    if text.lstrip().startswith("{") or "".join(text[:100].split()).startswith("[{"):
        return Peek(name, "JSON Lines", _json_columns(name, text))
    fields = read_fields(text, MOST_ROWS)
    columns = list(zip(*fields.rows, strict=True))
    names = fields.header or [f"column_{n + 1}" for n in range(len(columns))]
    named = [Column(own, list(cells)) for own, cells in zip(names, columns, strict=False)]
    return Peek(name, "delimited text", named, fields, head)


def _json_columns(name: str, text: str) -> list[Column]:
    objects = []
    for number, line in enumerate(text.split("\n", MOST_ROWS)[:MOST_ROWS], 1):
        try:
            objects += [json.loads(line, parse_int=str, parse_float=str, parse_constant=str)] if line.strip() else []
            if objects and not isinstance(objects[-1], dict):
                raise ValueError("it is no object")
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, line {number}: JSON Lines has one object on each line ({error}).") from None
    keys = dict.fromkeys(key for each in objects for key in each)
    return [Column(key, [_cell(each.get(key)) for each in objects]) for key in list(keys)[: MAX_COLUMNS + 1]]


def _cell(value: Any) -> Cell:
    if isinstance(value, list) and not any(isinstance(entry, list | dict) for entry in value):
        return [str(_cell(entry)) for entry in value]
    if isinstance(value, list | dict):
        return Nested()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def _peek_parquet(location: str) -> Peek:
    with storage.open_read(location) as source:
        file = pq.ParquetFile(source, buffer_size=1 << 18, pre_buffer=False)
        rows = min(MOST_ROWS, _MOST_CELLS // max(len(file.schema_arrow), 1) + 1)
        first = next(file.iter_batches(rows, use_threads=False), None)
    arrays = zip(first.column_names, first.columns, strict=True) if first else []
    return Peek(location, "Parquet", [Column(n, _cells(a)) for n, a in arrays if not n.startswith("__index_level_")])


def _cells(array: pa.Array) -> list[Cell]:
    if pa.types.is_floating(array.type):  # Arrow would spell a long id with an exponent
        return list(map(_cell, array.to_pylist()))
    is_list = pa.types.is_list(array.type) or pa.types.is_large_list(array.type)
    try:
        return list(map(_cell, array.cast(pa.large_list(pa.string()) if is_list else pa.string()).to_pylist()))
    except pa.ArrowException:  # structs, maps, lists of lists, and bytes that are no text
        return [Nested()] * len(array)
