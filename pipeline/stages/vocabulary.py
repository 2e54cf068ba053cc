"""Vocabulary: each table's rows in order of id, as Parquet parts whose bounds depend on the table alone."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline import values
from hotset.pipeline.data.ranking import Ranking
from hotset.pipeline.data.vocabulary import Vocabulary, digest_values, id_space
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout, shards
from hotset.schemas.manifest import VocabularyPart

PART_ROWS = 1 << 19
_PART_TEXT_BYTES = 32 << 20


@dataclass(frozen=True)
class _Written:
    part: VocabularyPart
    digest: str


def write_vocabulary(build: Build, ranking: Ranking) -> Vocabulary:
    histograms = ranking.histograms
    parts = []
    for table, (rows, text) in enumerate(zip(histograms.table_rows, histograms.by_table("text_bytes"), strict=True)):
        step = max(min(PART_ROWS, _PART_TEXT_BYTES * rows // max(text, 1)), layout.RESERVED_ROWS)
        parts += [(table, first // step, first, min(first + step, rows)) for first in range(0, rows, step)]
    sizes = [end - first for *_, first, end in parts]
    written = build.map("vocabulary", _write_part, (ranking, build.dataset), parts, weights=sizes, unit="rows")
    return Vocabulary(
        build.dataset,
        tuple(table.name for table in histograms.exchange.log.schema.tables),
        tuple(each.part for each in written),
        id_space((each.part, each.digest) for each in written),
        histograms.exchange.log.splits["train"].samples,
    )


def _write_part(context: tuple[Ranking, str], task: tuple[int, int, int, int]) -> _Written:
    ranking, dataset = context
    table, number, first_id, end_id = task
    histograms = ranking.histograms
    column = histograms.exchange.log.schema.tables[table]
    names = {"values": "value", "counts": "count", "ranks": "rank"}
    if ranking.has_scores:
        names["scores"] = "score"
    pieces = [
        [values.spell(raw, column), *rest] for raw, *rest in ranking.rows_of(table, first_id, end_id, list(names))
    ]
    if not first_id:
        rare = histograms.by_table("rare_accesses")[table]
        missing = histograms.exchange.log.splits["train"].samples - histograms.by_table("accesses")[table] - rare
        reserved = [
            pa.nulls(2, pa.large_string()),
            np.array([missing, rare]),
            np.arange(2) + 2 * table,
            np.full(2, -np.inf),
        ]
        pieces.insert(0, reserved[: len(names)])
    texts, *numbers = map(values.concatenate, zip(*pieces, strict=True))
    ids = np.arange(first_id, end_id, dtype=np.int32)
    content = pa.Table.from_arrays(
        [shards.as_arrow(ids), texts, *map(shards.as_arrow, numbers)], ["id", *names.values()]
    )

    sink = pa.BufferOutputStream()
    packed = dict.fromkeys(("id", "count", "rank"), "DELTA_BINARY_PACKED") | {"value": "DELTA_LENGTH_BYTE_ARRAY"}
    pq.write_table(
        content,
        sink,
        use_dictionary=False,
        column_encoding=packed,
        compression={"value": "none" if column.type == "hex" else "zstd", "score": "zstd"},
        write_statistics=["id"],
        write_page_checksum=True,
        store_schema=False,
    )
    path = layout.vocabulary_path(column.name, number)
    encoded = sink.getvalue()
    checksum = shards.store(dataset, path, encoded)
    part = VocabularyPart(
        path=path, rows=len(ids), bytes=encoded.size, checksum=checksum, table=column.name, first_id=first_id
    )
    return _Written(part, digest_values(texts))
