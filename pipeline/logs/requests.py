"""Rows in memory, as a service has them, to Arrow arrays by their slots in a schema."""

import contextlib
import dataclasses
import numbers
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from hotset.pipeline.logs import names, plain
from hotset.pipeline.logs.arrays import as_cell, from_polars
from hotset.pipeline.logs.columns import check_type
from hotset.pipeline.logs.form import slots_by_name, some
from hotset.pipeline.logs.rules import rules_of
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas.errors import InputError
from hotset.schemas.logs import LogColumn, LogSchema


def for_serving(schema: LogSchema) -> LogSchema:
    """Only the features, and the columns that their rules read. Any other may be absent, or hold anything."""
    features = {*schema.slots("dense"), *schema.slots("categorical")}
    needed = features.union(*(rule.inputs for rule in rules_of(schema).columns if rule.slot in features))
    return dataclasses.replace(schema, columns=tuple(schema.columns[slot] for slot in sorted(needed)), where=None)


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
    for key, likeness in zip(header, names.likenesses(tuple(map(str, header)), schema), strict=True):
        if key not in slots.values() and (
            alike := [slot for slot in lacking if likeness.get(slot, 0) >= names.SIMILAR]
        ):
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
    """Values of mixed types are spelt out, so that each is read as it would be on its own."""
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:  # among times, Arrow would take a number for microseconds
        with contextlib.suppress(ValueError, TypeError, OverflowError, pa.ArrowException):
            array = pa.array(values, from_pandas=True)
            check_type(array.type, column)
            return array
    cells = []
    for index, value in enumerate(values):
        try:
            cells.append(_entries(value, column) if column.is_list else _spelt(value, column))
        except ValueError as error:
            raise bad_row(index, column.name, f"{value!r:.40} {error}") from None
    return pa.array(cells, pa.large_list(pa.large_string()) if column.is_list else pa.large_string())


def _entries(value: Any, column: LogColumn) -> list[str]:
    if isinstance(value, str) and column.separator:
        return value.split(column.separator) if value else []
    if isinstance(value, list | tuple | np.ndarray):
        return [_spelt(entry, column) for entry in value]
    if _spelt(value, column):
        raise ValueError("is not a list")
    return []


def _spelt(value: Any, column: LogColumn) -> str:
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        raise ValueError("is not a single value")
    if (
        type(value) is not int
        and not isinstance(value, str | bytes)
        and pa.scalar(value, from_pandas=True).as_py() is None
    ):
        return ""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, numbers.Real) and column.type == "hex":
        raise ValueError("is a number, where the schema expects a hex string")
    if isinstance(value, float) and column.type != "float" and column.role != "dense" and value.is_integer():
        if abs(value) >= 2**53:
            raise ValueError(plain.INEXACT)
        return str(int(value))
    text = as_cell(value)
    if re.search("[\ud800-\udfff]", text):
        raise ValueError(plain.NOT_UTF8)
    return text


def bad_row(index: int, column: str | None, cause: str) -> InputError:
    return InputError(f"row {index + 1} (index {index}){f', column {column}' if column else ''}: {cause}.")
