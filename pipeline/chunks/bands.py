"""Bands: neighbouring columns of one kind, which the stages treat as one.

Each array that passes between tasks has a fixed cost, so a log has at most some 64 bands however wide it is. Up to
that many columns, each is a band of its own. Within a band, a value is known by its *column*, from 0, and itself.
In a band of tables a table is one such column, however many of the log's columns share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from hotset.schemas.logs import LogSchema

MOST_BANDS = 64


@dataclass(frozen=True)
class BandSlots:
    """The schema's columns that use a band of tables. `singles` and `lists` divide `by_table`, and keep its order."""

    by_table: list[list[int]]
    singles: list[int]
    lists: list[int]


def table_bands(schema: LogSchema) -> tuple[range, ...]:
    """As indices into `schema.tables`. Strings and 64-bit keys cannot share an array."""
    return _bands([column.type == "string" for column in schema.tables])


def band_slots(schema: LogSchema) -> list[BandSlots]:
    slots_of_table: dict[str, list[int]] = {}
    for slot in schema.slots("categorical"):
        slots_of_table.setdefault(schema.columns[slot].table_name, []).append(slot)
    by_table = list(slots_of_table.values())
    found = []
    for band in table_bands(schema):
        own = by_table[band.start : band.stop]
        singles = [slot for slots in own for slot in slots if not schema.columns[slot].is_list]
        lists = [slot for slots in own for slot in slots if schema.columns[slot].is_list]
        found.append(BandSlots(own, singles, lists))
    return found


def dense_bands(schema: LogSchema) -> tuple[range, ...]:
    """As indices into `schema.dense`."""
    return _bands([column.transform for column in schema.dense])


def _bands(kinds: Sequence[object]) -> tuple[range, ...]:
    width = -(-len(kinds) // MOST_BANDS)
    bands = []
    start = 0
    for end in range(1, len(kinds) + 1):
        if end == len(kinds) or end - start == width or kinds[end] != kinds[start]:
            bands.append(range(start, end))
            start = end
    return tuple(bands)
