"""Vocabulary: each table's rows in order of id, as Parquet parts whose bounds depend on the table alone."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline import values
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.stages.rank import Ranking
from hotset.schemas import layout, shards, storage
from hotset.schemas.digests import stable_text
from hotset.schemas.errors import DatasetError
from hotset.schemas.manifest import File, Manifest, VocabularyPart

PART_ROWS = 1 << 19
_PART_TEXT_BYTES = 32 << 20


@dataclass(frozen=True)
class Vocabulary:
    """`samples` is the number that it was counted on."""

    dataset: str
    tables: tuple[str, ...]
    parts: tuple[VocabularyPart, ...]
    id_space: str
    samples: int

    @classmethod
    def of(cls, manifest: Manifest, dataset: str) -> "Vocabulary":
        tables = tuple(table.name for table in manifest.tables)
        return cls(dataset, tables, manifest.vocabulary, manifest.id_space, manifest.vocabulary_samples)

    @property
    def table_rows(self) -> list[int]:
        ends = {part.table: part.first_id + part.rows for part in self.parts}
        return [ends.get(table, 0) for table in self.tables]

    def read(self, part: VocabularyPart, *names: str) -> list[values.Values]:
        with shards.open_parquet(self.dataset, part) as file:
            table = file.read(names, use_threads=False)
            arrays = [table[name].combine_chunks() for name in names]
            return [
                a.cast(pa.large_string()) if n == "value" else shards.as_numpy(a)
                for n, a in zip(names, arrays, strict=True)
            ]


@dataclass(frozen=True)
class _Written:
    part: VocabularyPart
    digest: str


def write_vocabulary(build: Build, ranking: Ranking, settings: DatasetSettings) -> Vocabulary:
    histograms, parts = ranking.histograms, []
    for table, (rows, text) in enumerate(zip(histograms.table_rows, histograms.by_table("text_bytes"), strict=True)):
        step = max(min(PART_ROWS, _PART_TEXT_BYTES * rows // max(text, 1)), layout.RESERVED_ROWS)
        parts += [(table, first // step, first, min(first + step, rows)) for first in range(0, rows, step)]
    sizes = [end - first for *_, first, end in parts]
    written = build.map(
        "vocabulary", _write_part, (ranking, settings, build.dataset), parts, weights=sizes, unit="rows"
    )
    build.discard("sort")
    return Vocabulary(
        build.dataset,
        tuple(table.name for table in settings.schema.tables),
        tuple(each.part for each in written),
        id_space((each.part, each.digest) for each in written),
        histograms.exchange.log.splits["train"].samples,
    )


def reserved_rows(part: VocabularyPart) -> int:
    """How many of a part's first rows are reserved ids."""
    return 0 if part.first_id else layout.RESERVED_ROWS


def digest_values(texts: pa.Array) -> str:
    offsets, text = values.text_buffers(texts)
    digest = hashlib.sha256(np.diff(offsets).astype("<u4").data)
    digest.update(text.data)
    return digest.hexdigest()


def id_space(digests: Iterable[tuple[VocabularyPart, str]]) -> str:
    """A digest of which value has which id, whatever library wrote the files."""
    facts = [(part.table, part.first_id, digest) for part, digest in digests]
    return shards.checksum_of(stable_text(facts).encode())


def _write_part(context: tuple[Ranking, DatasetSettings, str], task: tuple[int, int, int, int]) -> _Written:
    ranking, settings, dataset = context
    table, number, first_id, end_id = task
    column, histograms = settings.schema.tables[table], ranking.histograms
    names = {"values": "value", "counts": "count", "ranks": "rank"} | (
        {"scores": "score"} if settings.selection == "fae" else {}
    )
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
    path, encoded = layout.vocabulary_path(column.name, number), sink.getvalue()
    checksum = shards.store(dataset, path, encoded)
    part = VocabularyPart(
        path=path, rows=len(ids), bytes=encoded.size, checksum=checksum, table=column.name, first_id=first_id
    )
    return _Written(part, digest_values(texts))


def read_checked(dataset: str, file: File) -> bytes:
    """A file's content, if it is what the manifest says."""
    location = f"{dataset}/{file.path}"
    try:
        content = storage.read(location)
    except FileNotFoundError:
        raise DatasetError(f"{location} is missing, though the manifest lists it.") from None
    if shards.checksum_of(content) != file.checksum:
        raise DatasetError(f"{location} is damaged: its checksum is not the one in the manifest.")
    return content


def copy_files(build: Build, dataset: str, files: Sequence[File]) -> None:
    build.map("copy", _copy, (dataset, build.dataset), files, weights=[file.bytes for file in files], unit="bytes")


def _copy(folders: tuple[str, str], file: File) -> bool:
    storage.write(f"{folders[1]}/{file.path}", read_checked(folders[0], file))
    return True
