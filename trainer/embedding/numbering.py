"""One row number for every table's rows: all hot rows first, then all cold ones.

So one lookup serves all id and list columns, and a row is hot exactly when its number is below `hot_rows`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest
from hotset.schemas.compiling import compiled
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.ragged import IdLists, bounds_of
from hotset.trainer.kernels.interface import PADDING

PIECE_ROWS = 1 << 18
"""Work on whole tables goes in pieces of this size, so that it needs little memory."""


class Ranges(NamedTuple):
    """An entry for each table, or for each place of a sample. An id's row number is the id plus an offset."""

    sizes: NDArray[np.int64]
    hot_sizes: NDArray[np.int64]
    hot_offsets: NDArray[np.int64]
    cold_offsets: NDArray[np.int64]


class Piece(NamedTuple):
    table: int
    first_id: int
    rows: int


class Numbering:
    def __init__(self, manifest: Manifest) -> None:
        self.tables = manifest.tables
        self.columns = Columns.of(manifest)
        self.padded = bool(self.columns.lists)
        self.starts = bounds_of(self.columns.sizes)
        """[id and list columns + 1]: each one's first place."""
        numbers = {table.name: number for number, table in enumerate(self.tables)}
        self._table_of_place = np.repeat([numbers[name] for name in self.columns.tables.values()], self.columns.sizes)
        sizes = np.array([table.num_embeddings for table in self.tables], np.int64)
        hot_sizes = np.array([table.hot_rows for table in self.tables], np.int64)
        self.rows = int(sizes.sum())
        self.hot_rows = int(hot_sizes.sum())
        hot_offsets = np.cumsum(hot_sizes) - hot_sizes
        cold_offsets = self.hot_rows + np.cumsum(sizes - hot_sizes) - sizes
        self.by_table = Ranges(sizes, hot_sizes, hot_offsets, cold_offsets)
        self.by_place = Ranges(*(values[self._table_of_place] for values in self.by_table))

    def lay_out(self, ids: NDArray[np.integer], lists: Mapping[str, IdLists]) -> NDArray[np.integer]:
        """[samples, places]: `ids`, and then each list with its padding. Without lists it is `ids` itself."""
        singles = len(self.columns.ids)
        if ids.ndim != 2 or ids.shape[1] != singles or ids.dtype.kind != "i":
            raise DatasetError(f"ids must be integers of shape [samples, {singles}], not {ids.dtype} {ids.shape}.")
        if lists.keys() != self.columns.lists.keys():
            raise DatasetError(f"The dataset has the lists {list(self.columns.lists)}, but {list(lists)} were given.")
        if not lists:
            return ids
        padded = []
        for name, column in self.columns.lists.items():
            if (longest := lists[name].lengths.max(initial=0)) > column.max_length:
                raise DatasetError(f"{name} has a max_length of {column.max_length:,}, and a list of {longest:,} ids.")
            if (least := lists[name].values.min(initial=0)) < 0:  # it could pass for padding
                raise DatasetError(f"Table {column.table} has no id {least}, which a list of {name} holds.")
            padded.append(lists[name].padded(column.max_length, PADDING))
        return np.concatenate([ids, *padded], axis=1)

    def number(self, ids: NDArray[np.integer]) -> NDArray[np.int64]:
        """The row numbers of ids that are laid out. Padding stays."""
        self.check(ids)
        ranges = self.by_place
        rows: NDArray[np.int64] = np.where(ids < ranges.hot_sizes, ranges.hot_offsets, ranges.cold_offsets) + ids
        if self.padded:
            rows[ids == PADDING] = PADDING
        return rows

    def check(self, ids: NDArray[np.integer]) -> None:
        outside = ids >= self.by_place.sizes
        singles = len(self.columns.ids)
        outside[:, :singles] |= ids[:, :singles] < 0
        if outside.any():
            sample, place = np.argwhere(outside)[0]
            table = self.tables[self._table_of_place[place]]
            raise DatasetError(f"Table {table.name} has {table.num_embeddings:,} rows, and no id {ids[sample, place]}.")

    def of_ids(self, table: int, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        ranges = self.by_table
        is_hot = ids < ranges.hot_sizes[table]
        rows: NDArray[np.int64] = np.where(is_hot, ranges.hot_offsets[table], ranges.cold_offsets[table])
        rows += ids
        return rows

    def of_piece(self, piece: Piece) -> NDArray[np.int64]:
        return self.of_ids(piece.table, np.arange(piece.first_id, piece.first_id + piece.rows))

    def pieces(self) -> list[Piece]:
        """All rows, by table and id."""
        return [
            Piece(table, first, min(PIECE_ROWS, size - first))
            for table, size in enumerate(self.by_table.sizes.tolist())
            for first in range(0, size, PIECE_ROWS)
        ]


@compiled
def is_below(id_: int, limit: int) -> bool:
    """`0 <= id_ < limit`, in one comparison: seen as unsigned, a negative id is large."""
    return bool(np.uint64(id_) < np.uint64(limit))
