"""One row number for every table's rows: all hot rows first, then all cold ones.

So one lookup serves all id columns, and a row is hot exactly when its number is below `hot_rows`.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest
from hotset.schemas.compiling import compiled
from hotset.trainer.reader.columns import table_numbers

PIECE_ROWS = 1 << 18
"""Work on whole tables goes in pieces of this size, so that it needs little memory."""


class Ranges(NamedTuple):
    """An entry for each table, or for each id column. An id's row number is the id plus one of the offsets."""

    sizes: NDArray[np.int64]
    hot_sizes: NDArray[np.int64]
    hot_offsets: NDArray[np.int64]
    cold_offsets: NDArray[np.int64]


class Numbering:
    def __init__(self, manifest: Manifest) -> None:
        self.tables = manifest.tables
        self.table_of_column = table_numbers(manifest)
        sizes = np.array([table.num_embeddings for table in self.tables], np.int64)
        hot_sizes = np.array([table.hot_rows for table in self.tables], np.int64)
        self.rows = int(sizes.sum())
        self.hot_rows = int(hot_sizes.sum())
        hot_offsets = np.cumsum(hot_sizes) - hot_sizes
        cold_offsets = self.hot_rows + np.cumsum(sizes - hot_sizes) - sizes
        self.by_table = Ranges(sizes, hot_sizes, hot_offsets, cold_offsets)
        self.by_column = Ranges(*(values[self.table_of_column] for values in self.by_table))

    @property
    def columns(self) -> int:
        return len(self.table_of_column)

    def number(self, ids: NDArray[np.integer]) -> NDArray[np.int64]:
        """The row numbers of `ids`, [samples, id columns]."""
        self.check(ids)
        ranges = self.by_column
        offsets: NDArray[np.int64] = np.where(ids < ranges.hot_sizes, ranges.hot_offsets, ranges.cold_offsets)
        return offsets + ids

    def check(self, ids: NDArray[np.integer]) -> None:
        self.check_shape(ids)
        outside = (ids < 0) | (ids >= self.by_column.sizes)
        if outside.any():
            sample, column = np.argwhere(outside)[0]
            table = self.tables[self.table_of_column[column]]
            raise DatasetError(
                f"Table {table.name} has {table.num_embeddings:,} rows, and no id {ids[sample, column]}."
            )

    def check_shape(self, ids: NDArray[np.integer]) -> None:
        if ids.ndim != 2 or ids.shape[1] != self.columns or ids.dtype.kind != "i":
            raise DatasetError(f"ids must be integers of shape [samples, {self.columns}], not {ids.dtype} {ids.shape}.")

    def of_table(self, table: int, first_id: int, end_id: int) -> NDArray[np.int64]:
        ranges = self.by_table
        ids = np.arange(first_id, end_id)
        ids += np.where(ids < ranges.hot_sizes[table], ranges.hot_offsets[table], ranges.cold_offsets[table])
        return ids

    def pieces(self) -> Iterator[tuple[int, int, NDArray[np.int64]]]:
        """All rows: each piece's table, its first id, and its row numbers."""
        for table, size in enumerate(self.by_table.sizes.tolist()):
            for first in range(0, size, PIECE_ROWS):
                yield table, first, self.of_table(table, first, min(first + PIECE_ROWS, size))


@compiled
def is_below(id_: int, limit: int) -> bool:
    """`0 <= id_ < limit`, in one comparison: seen as unsigned, a negative id is large."""
    return bool(np.uint64(id_) < np.uint64(limit))
