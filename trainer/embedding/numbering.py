"""One row number for every table's rows: all hot rows first, then all cold ones.

So one lookup serves all tables, and a row is hot exactly when its number is below `hot_rows`.
"""

from collections.abc import Sequence

import numba
import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError
from hotset.schemas.manifest import Table


class Numbering:
    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tuple(tables)
        self.sizes = np.array([table.num_embeddings for table in tables], np.int64)
        self.hot_sizes = np.array([table.hot_rows for table in tables], np.int64)
        self.rows, self.hot_rows = int(self.sizes.sum()), int(self.hot_sizes.sum())
        self.hot_offsets = np.cumsum(self.hot_sizes) - self.hot_sizes
        self._cold_offsets = self.hot_rows + np.cumsum(self.sizes - self.hot_sizes) - self.sizes

    def number(self, ids: NDArray[np.integer], out: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
        """The row numbers of `ids`, [samples, tables]."""
        self.check_shape(ids)
        out = np.empty(ids.shape, np.int64) if out is None else out
        if not _number(ids, self.sizes, self.hot_sizes, self.hot_offsets, self._cold_offsets, out):
            sample, t = np.argwhere((ids < 0) | (ids >= self.sizes))[0]
            raise DatasetError(f"Table {self.tables[t].name} has {self.sizes[t]:,} rows, and no id {ids[sample, t]}.")
        return out

    def check_shape(self, ids: NDArray[np.integer]) -> None:
        if ids.ndim != 2 or ids.shape[1] != len(self.tables) or ids.dtype.kind != "i":
            raise DatasetError(
                f"ids must be integers of shape [samples, {len(self.tables)}], not {ids.dtype} {ids.shape}."
            )

    def of_table(self, table: int, first_id: int, end_id: int) -> NDArray[np.int64]:
        ids = np.arange(first_id, end_id)
        ids += np.where(ids < self.hot_sizes[table], self.hot_offsets[table], self._cold_offsets[table])
        return ids


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _number(
    ids: NDArray[np.integer],
    sizes: NDArray[np.int64],
    hot_sizes: NDArray[np.int64],
    hot_offsets: NDArray[np.int64],
    cold_offsets: NDArray[np.int64],
    out: NDArray[np.int64],
) -> bool:
    valid = True
    for sample in range(len(ids)):
        for t in range(len(sizes)):
            value, hot_offset, cold_offset = ids[sample, t], hot_offsets[t], cold_offsets[t]
            valid &= (value >= 0) & (value < sizes[t])
            out[sample, t] = value + (hot_offset if value < hot_sizes[t] else cold_offset)
    return valid
