"""Rows in memory, as a service has them, to Arrow arrays by their slots in a schema."""

import contextlib
import dataclasses
import math
import numbers
import uuid
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from hotset.pipeline.parse import fields
from hotset.pipeline.parse.arrow import from_polars
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.columns import as_texts, check_type, inexact_floats
from hotset.pipeline.parse.form import Reading, some
from hotset.pipeline.parse.lists import LIST_OF_TEXTS, split_texts
from hotset.pipeline.parse.names import resembled, slots_by_name
from hotset.pipeline.parse.wanted import Wanted
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogColumn, LogSchema

_ANY_TABLE = LogColumn("any", "categorical", "string")


def for_serving(schema: LogSchema) -> LogSchema:
    """Only the features, and the columns that their rules and joins read. Any other may be absent, or hold anything."""
    wanted = Wanted(schema)
    columns = tuple(schema.columns[slot] for slot in sorted(wanted.feature_slots | wanted.feature_sources))
    joins = tuple(join for join in schema.joins if any(column.join == join.name for column in columns))
    return dataclasses.replace(schema, columns=columns, joins=joins, where=None)


def arrays_of(rows: Any, wanted: Wanted) -> tuple[dict[int, pa.Array], int]:
    """The arrays, and the number of rows. A table must have every column; a dict may lack a key, as JSON may."""
    schema = wanted.schema
    if isinstance(rows, Sequence) and all(isinstance(row, Mapping) for row in rows) and not isinstance(rows, str):
        header = list({key: None for row in rows for key in row})
        slots = _slots_of(header, schema)
        lacking = wanted.lacking(tuple(slots))
        _refuse_misspelt(header, slots, lacking, schema)
        arrays = {slot: pa.nulls(len(rows)) for slot in lacking}
        arrays |= {s: _from_objects([row.get(key) for row in rows], schema.columns[s]) for s, key in slots.items()}
    elif hasattr(type(rows), "columns"):
        header = list(rows.column_names if isinstance(rows, pa.Table | pa.RecordBatch) else rows.columns)
        slots = _slots_of(header, schema)
        if lacking := wanted.lacking(tuple(slots)):
            absent = some([schema.columns[slot].name for slot in lacking])
            raise InputError(f"The rows lack the column {absent}. They have {some(list(map(str, header)))}.")
        arrays = {slot: _from_column(rows[name], schema.columns[slot]) for slot, name in slots.items()}
    else:
        raise InputError(
            f"`encode` takes a DataFrame, an Arrow table or a list of dicts, not this {type(rows).__name__}."
        )
    for slot, array in arrays.items():
        try:
            check_type(array.type, schema.columns[slot])
        except ValueError as error:
            raise InputError(f"The input {error}.") from None
    return arrays, len(rows)


def _slots_of(header: list[Any], schema: LogSchema) -> dict[int, Any]:
    found: dict[int, Any] = {}
    for name, slot in zip(header, slots_by_name(list(map(str, header)), schema), strict=True):
        if slot in found:
            raise InputError(f"The rows have {schema.columns[slot].name} twice, as {found[slot]!r} and {name!r}.")
        if slot >= 0:
            found[slot] = name
    return found


def _refuse_misspelt(header: list[Any], slots: dict[int, Any], lacking: list[int], schema: LogSchema) -> None:
    if not lacking or len(header) == len(slots):
        return
    if not slots:
        raise InputError(f"The rows have none of the schema's columns. Their keys are {some(list(map(str, header)))}.")
    for key in set(header) - set(slots.values()):
        if alike := [slot for slot in resembled(str(key), schema) if slot in lacking]:
            raise InputError(
                f"The rows lack {schema.columns[alike[0]].name}, and have {key!r}, which resembles it. Use the "
                "schema's name, with None for a missing value."
            )


def _from_column(values: Any, column: LogColumn) -> pa.Array:
    if isinstance(values, pl.Series):
        return from_polars(values)
    if not isinstance(values, pa.Array | pa.ChunkedArray):  # pandas'
        values = _from_objects(list(values), column) if values.dtype == object else pa.array(values, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _from_objects(values: list[Any], column: LogColumn) -> pa.Array:
    """Arrow would cast values of mixed types to one of them, so those are spelt out one by one."""
    leaves = [entry for value in values if _is_sequence(value) for entry in value] if column.is_list else values
    if len(set(map(type, leaves)) - {type(None)}) <= 1:
        with contextlib.suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
            array = pa.array(values, from_pandas=True)
            check_type(array.type, column)
            if not column.is_list or not leaves or not any(isinstance(value, str | bytes) for value in values):
                return array
    cells = []
    for index, value in enumerate(values):
        try:
            cells.append(_entries(value, column) if column.is_list else _spelt(value, column))
        except ValueError as error:
            raise bad_row(index, column.name, f"{value!r:.40} {error}") from None
    return pa.array(cells, LIST_OF_TEXTS if column.is_list else pa.large_binary())


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _entries(value: Any, column: LogColumn) -> list[bytes | None] | None:
    if _is_sequence(value):
        return [_spelt(entry, column) for entry in value]
    if (text := _spelt(value, column)) is None:
        return None
    if not isinstance(value, str | bytes):
        raise ValueError("is not a list")
    batch = LineBatch(Reading(schema=LogSchema((_ANY_TABLE,))), cells=1, heap_bytes=len(text))
    lists, faults = split_texts(batch, pa.array([text]), column)
    if faults:
        raise ValueError(faults.causes[0].kind)
    entries: list[bytes | None] | None = lists[0].as_py()
    return entries


def _spelt(value: Any, column: LogColumn) -> bytes | None:
    """As `as_texts` spells a column of such values."""
    if isinstance(value, str | bytes):
        return value if isinstance(value, bytes) else value.encode(errors="surrogatepass")
    if isinstance(value, Collection):
        raise ValueError("is not a single value")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, numbers.Real) and column.type == "hex":
        raise ValueError("is a number, where the schema expects a hex string")
    is_amount = column.type in ("float", "timestamp") or column.role == "dense"
    if type(value) is int or isinstance(value, uuid.UUID) or (type(value) is float and column.role == "dense"):
        return str(value).encode()
    try:
        array = pa.array([value], from_pandas=True)
    except (pa.ArrowException, TypeError):
        raise ValueError("is of a type that hotset does not read") from None
    if pa.types.is_floating(array.type) and not is_amount and inexact_floats(array, column):
        raise ValueError(fields.INEXACT)
    text: bytes | None = as_texts(array)[0].as_py()
    return text


def bad_row(index: int, column: str | None, cause: str) -> InputError:
    return InputError(f"row {index + 1} (index {index}){f', column {column}' if column else ''}: {cause}.")
