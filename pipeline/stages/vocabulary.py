"""Vocabulary: each table's rows in order of id, as Parquet parts whose bounds depend on the table alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline import values
from hotset.pipeline.data.histograms import Histograms
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.data.vocabulary import Vocabulary, digest_values, id_space
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout, shards
from hotset.schemas.logs import LogColumn
from hotset.schemas.manifest import VocabularyPart

PART_ROWS = 1 << 19
_PART_TEXT_BYTES = 32 << 20


@dataclass(frozen=True)
class _Part:
    band: int
    table: int
    column: LogColumn
    number: int
    first_id: int
    end_id: int


@dataclass(frozen=True)
class _Written:
    part: VocabularyPart
    digest: str


def write_vocabulary(build: Build, ranking: Ranking) -> Vocabulary:
    log = ranking.histograms.exchange.log
    todo = list(_plan(ranking.histograms))
    sizes = [sum(part.end_id - part.first_id for part in parts) for parts in todo]
    done = build.map("vocabulary", _write_parts, (ranking, build.dataset), todo, weights=sizes, unit="rows")
    written = [each for parts in done for each in parts]
    return Vocabulary(
        build.dataset,
        tuple(table.name for table in log.schema.tables),
        tuple(each.part for each in written),
        id_space((each.part, each.digest) for each in written),
        log.splits["train"].samples,
        ranking.histograms.parent_id_space,
    )


def _plan(histograms: Histograms) -> Iterator[list[_Part]]:
    """Neighbouring parts of a band share a task, as long as together they are no more than a full one."""
    columns = histograms.exchange.log.schema.tables
    table_rows = histograms.table_rows
    for band, tables in enumerate(histograms.exchange.log.bands):
        parts: list[_Part] = []
        filled = 0.0
        for table in tables:
            rows = table_rows[table]
            text_bytes = int(histograms.totals.text_bytes[table])
            step = max(min(PART_ROWS, _PART_TEXT_BYTES * rows // max(text_bytes, 1)), layout.RESERVED_ROWS)
            for first in range(0, rows, step):
                end = min(first + step, rows)
                if filled + (end - first) / step > 1:
                    yield parts
                    parts = []
                    filled = 0.0
                parts.append(_Part(band, table, columns[table], first // step, first, end))
                filled += (end - first) / step
        yield parts


def _write_parts(context: tuple[Ranking, str], parts: list[_Part]) -> list[_Written]:
    ranking, dataset = context
    names = {"values": "value", "counts": "count", "ranks": "rank"}
    if ranking.has_scores:
        names["scores"] = "score"
    if ranking.histograms.parent_id_space:
        names["parents"] = "parent_id"
    tables = range(parts[0].table, parts[-1].table + 1)
    rows = ranking.rows_of(parts[0].band, tables, parts[0].first_id, parts[-1].end_id, list(names))
    written = []
    start = 0
    for part in parts:
        pieces = [] if part.first_id else [_reserved_rows(ranking.histograms, part.table, list(names))]
        stop = start + part.end_id - max(part.first_id, layout.RESERVED_ROWS)
        if start < stop:
            raw, *numbers = (array[start:stop] for array in rows)
            pieces.append([values.spell(raw, part.column), *numbers])
        start = stop
        texts, *numbers = map(values.concatenate, zip(*pieces, strict=True))
        ids = np.arange(part.first_id, part.end_id, dtype=np.int32)
        arrays = [shards.as_arrow(ids), texts, *map(shards.as_arrow, numbers)]
        if "parents" in names:
            arrays[-1] = values.with_nulls(numbers[-1], (numbers[-1] > 0) | (ids < layout.RESERVED_ROWS))
        stored = _store(dataset, part, pa.Table.from_arrays(arrays, ["id", *names.values()]))
        written.append(_Written(stored, digest_values(texts)))
    return written


def _reserved_rows(histograms: Histograms, table: int, names: list[str]) -> list[values.Values]:
    rare = histograms.totals.rare_accesses[table]
    missing = histograms.lookups[table] - histograms.totals.accesses[table] - rare
    arrays = {
        "values": pa.nulls(2, pa.large_string()),
        "counts": np.array([missing, rare]),
        "ranks": np.arange(2) + 2 * table,
        "scores": np.full(2, -np.inf),
        "parents": np.arange(2, dtype=np.int32),
    }
    return [arrays[name] for name in names]


def _store(dataset: str, part: _Part, content: pa.Table) -> VocabularyPart:
    sink = pa.BufferOutputStream()
    packed = dict.fromkeys(("id", "count", "rank", "parent_id"), "DELTA_BINARY_PACKED")
    pq.write_table(
        content,
        sink,
        use_dictionary=False,
        column_encoding=packed | {"value": "DELTA_LENGTH_BYTE_ARRAY"},
        compression={"value": "none" if part.column.type == "hex" else "zstd", "score": "zstd"},
        write_statistics=["id"],
        write_page_checksum=True,
        store_schema=False,
    )
    path = layout.vocabulary_path(part.column.name, part.number)
    encoded = sink.getvalue()
    return VocabularyPart(
        path=path,
        rows=len(content),
        bytes=encoded.size,
        checksum=shards.store(dataset, path, encoded),
        table=part.column.name,
        first_id=part.first_id,
    )
