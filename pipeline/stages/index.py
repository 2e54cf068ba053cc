"""Index: a finished vocabulary is cut into hash buckets as chunks are, so that a partition can hold its share of both.

A part's spill has a chunk's `starts`, `values` and `columns`, the values' `ids`, and if asked for their `counts`.
"""

from dataclasses import dataclass

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.data.bands import table_bands
from hotset.pipeline.data.partitions import Known, KnownPart
from hotset.pipeline.data.vocabulary import Vocabulary, reserved_rows
from hotset.pipeline.runtime.runner import Runner
from hotset.pipeline.runtime.spill import Spills
from hotset.schemas.logs import LogColumn, LogSchema


@dataclass(frozen=True)
class _Indexing:
    """`places` has for each table, by name, its type, its band, and its column in that band."""

    vocabulary: Vocabulary
    places: dict[str, tuple[LogColumn, int, int]]
    spills: Spills
    with_counts: bool


def index(
    runner: Runner, vocabulary: Vocabulary, schema: LogSchema, *, step: str = "index", with_counts: bool = False
) -> Known:
    places = {
        schema.tables[table].name: (schema.tables[table], band, column)
        for band, tables in enumerate(table_bands(schema))
        for column, table in enumerate(tables)
    }
    indexing = _Indexing(vocabulary, places, runner.spills(step), with_counts)
    sizes = [part.rows for part in vocabulary.parts]
    parts = runner.map(step, _index_part, indexing, range(len(sizes)), weights=sizes, unit="rows")
    return Known(vocabulary.id_space, indexing.spills, tuple(parts))


def _index_part(indexing: _Indexing, number: int) -> KnownPart:
    part = indexing.vocabulary.parts[number]
    table, band, column = indexing.places[part.table]
    reserved = reserved_rows(part)
    raw = indexing.vocabulary.raw(part, table)
    order, starts = values.by_bucket(raw)
    arrays = {
        f"starts{band}": starts,
        f"values{band}": raw.take(order),
        f"columns{band}": np.full(len(raw), column, np.uint8),
        "ids": (order + part.first_id + reserved).astype(np.int32),
    }
    if indexing.with_counts:
        arrays["counts"] = indexing.vocabulary.read(part, "count")[0][reserved:].take(order)
    indexing.spills.write(number, arrays)
    return KnownPart(indexing.spills.location(number), band, len(raw), values.text_bytes(raw))
