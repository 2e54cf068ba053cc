"""A dataset's samples in order of `row`, one part of a split at a time, so memory does not grow with it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, layout
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import as_numpy, by_part, open_parquet


@dataclass(frozen=True)
class Source:
    dataset: str
    manifest: Manifest

    @property
    def splits(self) -> list[str]:
        return [split for split in layout.SPLITS if self.samples(split)]

    @property
    def table_sizes(self) -> list[int]:
        """For each id column."""
        sizes = {table.name: table.num_embeddings for table in self.manifest.tables}
        return [sizes[str(column.table)] for column in self.manifest.columns if column.role == "id"]

    def samples(self, *splits: str) -> int:
        return sum(shard.rows for split in splits for shard in self.manifest.shards_of(split))

    def parts(self, split: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A part's hot and cold shard cover the same rows, so to sort each pair is to sort the split."""
        for pair in by_part(self.manifest.shards_of(split)):
            yield pa.concat_tables(self._read(shard, columns) for shard in pair).sort_by(layout.ROW)

    def matrices(self, splits: Sequence[str], columns: Sequence[str]) -> Iterator[NDArray[Any]]:
        for split in splits if columns else ():
            for part in self.parts(split, columns):
                yield np.stack([as_numpy(part[name]) for name in columns], axis=1)

    def _read(self, shard: Shard, columns: Sequence[str]) -> pa.Table:
        with open_parquet(self.dataset, shard) as parquet:
            table = parquet.read([layout.ROW, *columns])
        fault = None if table.num_columns == len(columns) + 1 else "it lacks columns that the manifest lists"
        for name, size in zip(self.manifest.id_columns, self.table_sizes, strict=True):
            # TorchRec would take such an id modulo the table's size, in silence.
            if name in table.column_names and as_numpy(table[name]).view(np.uint32).max(initial=0) >= size:
                fault = f"{name} holds an id outside its {size:,} rows"
        if fault:
            raise DatasetError(f"{self.dataset}/{shard.path} is damaged: {fault}.")
        return table


def write_npy(file: IO[bytes], dtype: str, shape: tuple[int, ...], pieces: Iterator[NDArray[Any]]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    for piece in pieces:
        file.write(piece.astype(dtype, order="C", copy=False).data.cast("B"))


def losses(manifest: Manifest) -> list[str]:
    """Notes on what none of the formats has a place for."""
    columns_of: dict[str, list[str]] = {}
    for column in manifest.columns:
        if column.table:
            columns_of.setdefault(column.table, []).append(column.name)
    notes = [
        f"This format cannot say that {', '.join(names)} share the table {table}. They have the same ids, but the "
        "trainer will learn a table for each unless you tie them."
        for table, names in columns_of.items()
        if len(names) > 1
    ]
    if manifest.kept_columns:
        notes.append(f"This format has no kept columns. Dropped: {', '.join(manifest.kept_columns)}.")
    return notes


def criteo_only(manifest: Manifest, loader: str) -> list[str]:
    shape = len(manifest.dense_columns), len(manifest.id_columns)
    note = f"{loader} expects 13 dense and 26 id columns, and this dataset has {shape[0]} and {shape[1]}."
    return [] if shape == (13, 26) else [note]
