"""A shard's file: which encoding each kind of column gets."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline.parquet import pages
from hotset.pipeline.parquet.writer import Field, Writer
from hotset.schemas import layout, shards
from hotset.schemas.manifest import Column, Shard

_ENCODERS = {
    "row": pages.packed,
    "label": pages.coded,
    "dense": pages.coded,
    "id": pages.packed,
    "list": pages.id_lists,
    "weight": pages.coded,
    "keep": pages.plain,
}


class ShardWriter:
    def __init__(self, columns: Sequence[Column]) -> None:
        self._writer = Writer([_field_of(column) for column in columns])

    @property
    def samples(self) -> int:
        return self._writer.rows

    def append(self, arrays: Sequence[NDArray[Any] | pa.Array]) -> None:
        """Add samples, given as one array for each column: Arrow's for lists and kept columns."""
        for first in range(0, len(arrays[0]), shards.ROW_GROUP_SAMPLES):
            self._writer.add_row_group([array[first : first + shards.ROW_GROUP_SAMPLES] for array in arrays])

    def save(self, dataset: str, split: str, kind: str, part: int) -> Shard:
        path = layout.shard_path(split, kind, part)
        size, checksum = shards.store(dataset, path, self._writer.finish())
        return Shard(path=path, rows=self.samples, bytes=size, checksum=checksum, split=split, kind=kind)


def _field_of(column: Column) -> Field:
    encode = _ENCODERS[column.role]
    return Field(column.name, column.dtype, encode, is_nullable=column.role == "keep", is_indexed=column.role == "row")
