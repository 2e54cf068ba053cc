"""Columns of Arrow arrays into a draft: the path of Parquet, of JSON, of what rules compute, and of a live request."""

import functools
from collections.abc import Mapping

import pyarrow as pa

from hotset.pipeline.logs import slow
from hotset.pipeline.logs.arrays import decoded_type, is_list, is_number, is_text, read_values
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.draft import Draft
from hotset.pipeline.logs.lists import read_lists
from hotset.schemas.logs import LogColumn


def read_arrays(batch: LineBatch, draft: Draft, arrays: Mapping[int, pa.Array]) -> None:
    """Read a value for each line that is left of the draft, by slot. A bad one fails its line."""
    slow_lines: dict[int, tuple[str, LogColumn]] = {}
    for slot, array in arrays.items():
        column = batch.schema.columns[slot]
        draft.finished.add(slot)
        if column.is_list:
            draft.lists[slot], faults = read_lists(batch, array, column)
        else:
            faults = read_values(batch, array, column, draft.keys[slot], slow_lines)
        for index, fault in faults.items():
            draft.fail(index, fault)
    places = draft.places
    for index in sorted(slow_lines):
        if places[index] not in draft.faults:
            batch.slow.add(functools.partial(slow.field_cause, *slow_lines[index]))


def check_type(kind: pa.DataType, column: LogColumn) -> None:
    """Raises a ValueError, with the rest of a sentence about the input, if no value of this type could be read."""
    kind = decoded_type(kind)
    where = f"in the column {column.name}"
    if column.is_list and is_list(kind):
        kind = decoded_type(kind.value_type)
    elif column.is_list and not pa.types.is_null(kind) and not (column.separator and is_text(kind)):
        raise ValueError(f"has {kind} {where}, where the schema expects lists, or text with a `separator`")
    if pa.types.is_nested(kind) and (column.type or column.role == "label"):
        hint = ". To read a list, give it a `max_length`" if is_list(kind) and column.role == "categorical" else ""
        raise ValueError(f"has {kind} {where}, and hotset reads one value from each column{hint}")
    if column.type == "timestamp" and (pa.types.is_time(kind) or pa.types.is_duration(kind) or "binary" in str(kind)):
        raise ValueError(f"has {kind} {where}, where the schema expects times, Unix seconds or strings")
    if column.type == "hex" and is_number(kind):
        raise ValueError(
            f"has numbers {where}, where the schema expects hex strings. If it is already encoded, use "
            '--schema criteo-encoded, or the type "integer" in a schema of your own'
        )
