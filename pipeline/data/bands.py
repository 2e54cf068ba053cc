"""Bands: neighbouring columns of one kind, which the stages treat as one.

Each array that passes between tasks has a fixed cost, so a log has at most some 64 bands however wide it is. Up to
that many columns, each is a band of its own. Within a band, a value is known by its *column*, from 0, and itself.
"""

from collections.abc import Sequence

from hotset.schemas.logs import LogSchema

MOST_BANDS = 64


def table_bands(schema: LogSchema) -> tuple[range, ...]:
    """As indices into `schema.tables`. Strings and 64-bit keys cannot share an array."""
    return _bands([column.type == "string" for column in schema.tables])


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
