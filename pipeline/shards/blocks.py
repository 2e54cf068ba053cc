"""Blocks: samples in memory with their ids, as a row group of a shard holds them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline.chunks.lookups import Lookups, owners_of
from hotset.pipeline.jit import kernel
from hotset.schemas.manifest import Column
from hotset.schemas.shards import as_arrow, as_numpy

IN_ARROW = ("list", "weight", "keep")
"""The roles of a shard's last columns."""


@dataclass(frozen=True)
class Block:
    """Samples in order of `row`. `labels`, `dense` and `ids` are [columns, samples], and
    `others` the columns `IN_ARROW`.

    `tables` has the table of each column of `ids`, and then of each list.
    """

    tables: Sequence[int]
    row_numbers: NDArray[np.int64]
    labels: NDArray[np.int8]
    dense: NDArray[np.float32]
    ids: NDArray[np.int32]
    others: Sequence[pa.Array] = ()

    @classmethod
    def empty(cls, columns: Sequence[Column], tables: Sequence[int], samples: int) -> "Block":
        """It lacks the `others`."""
        roles = [column.role for column in columns]
        return cls(
            tables,
            np.empty(samples, np.int64),
            np.empty((roles.count("label"), samples), np.int8),
            np.empty((roles.count("dense"), samples), np.float32),
            np.empty((roles.count("id"), samples), np.int32),
        )

    def __len__(self) -> int:
        return len(self.row_numbers)

    @property
    def arrays(self) -> list[Any]:
        """One for each column of a shard."""
        return [self.row_numbers, *self.labels, *self.dense, *self.ids, *self.others]

    @functools.cached_property
    def lookups(self) -> list[list[Lookups]]:
        """For each table, those of each of its columns."""
        found: list[list[Lookups]] = [[] for _ in range(max(self.tables) + 1)]
        for table, column in zip(self.tables, [*self.ids, *self.others], strict=False):
            found[table].append(lookups_in(column, table))
        return found

    def cold_lookups(self, hot_rows: NDArray[np.int64]) -> NDArray[np.uint16]:
        """How many each sample has. A table's hot rows are its first `hot_rows[table]` ids."""
        counts = np.zeros(len(self), np.uint16)
        for columns, hot in zip(self.lookups, hot_rows.tolist(), strict=True):
            for column in columns:
                column.count_cold(hot, counts)
        return counts

    def take(self, samples: NDArray[np.intp]) -> "Block":
        return Block(
            self.tables,
            self.row_numbers.take(samples),
            self.labels.take(samples, axis=1),
            _take(self.dense, samples),
            _take(self.ids, samples),
            [column.take(as_arrow(samples)) for column in self.others],
        )


def tables_of(columns: Sequence[Column], names: Sequence[str]) -> list[int]:
    """A block's `tables`, given their names in order."""
    numbers = {name: number for number, name in enumerate(names)}
    return [numbers[column.table] for column in columns if column.table]


def lookups_in(column: NDArray[np.int32] | pa.Array, table: int) -> Lookups:
    """Of a shard's id column or list."""
    if isinstance(column, np.ndarray):
        return Lookups(table, column)
    return Lookups(table, as_numpy(column.flatten()), owners_of(as_numpy(column.value_lengths())))


def _take(matrix: NDArray[Any], samples: NDArray[np.intp]) -> NDArray[Any]:
    taken = np.empty((len(matrix), len(samples)), matrix.dtype)
    _take_into(matrix.view(np.int32), samples.astype(np.uint32), taken.view(np.int32))
    return taken


@kernel
def _take_into(matrix: NDArray[np.int32], samples: NDArray[np.uint32], taken: NDArray[np.int32]) -> None:
    for column in range(len(matrix)):
        for index, sample in enumerate(samples):
            taken[column, np.uint64(index)] = matrix[column, sample]
