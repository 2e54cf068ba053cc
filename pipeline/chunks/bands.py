"""Bands: neighbouring tables of one kind, which the stages treat as one.

Each array that passes between tasks has a fixed cost, so a log has at most some 64 bands however wide it is. Up to
that many tables, each is a band of its own. Within a band, a table is known by its *column*, from 0.
"""

from hotset.schemas.logs import LogSchema

MOST_BANDS = 64

BandSlots = list[list[int]]
"""For each table of a band, the slots of the schema's columns that use it."""


def table_bands(schema: LogSchema) -> tuple[range, ...]:
    """As indices into `schema.tables`. Strings and 64-bit keys cannot share an array."""
    kinds = [column.type == "string" for column in schema.tables]
    width = -(-len(kinds) // MOST_BANDS)
    bands = []
    start = 0
    for end in range(1, len(kinds) + 1):
        if end == len(kinds) or end - start == width or kinds[end] != kinds[start]:
            bands.append(range(start, end))
            start = end
    return tuple(bands)


def band_slots(schema: LogSchema) -> list[BandSlots]:
    slots_of_table: dict[str, list[int]] = {}
    for slot in schema.slots("categorical"):
        slots_of_table.setdefault(schema.columns[slot].table_name, []).append(slot)
    by_table = list(slots_of_table.values())
    return [by_table[band.start : band.stop] for band in table_bands(schema)]


def single_slots(schema: LogSchema) -> list[int]:
    """Of the categorical columns that are no lists."""
    return [slot for slot in schema.slots("categorical") if not schema.columns[slot].is_list]


def list_slots(schema: LogSchema) -> list[int]:
    return [slot for slot in schema.slots("categorical") if schema.columns[slot].is_list]
