"""Samples with their ids, a window at a time: from chunks, or from the shards of a finished dataset.

A window is a fixed range of a split's lines, and becomes at most one hot and one cold shard. It is handled in
four blocks, which become row groups. Neither depends on how the input was cut up.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.bands import dense_bands
from hotset.pipeline.data.chunks import decode, read_codes
from hotset.pipeline.data.partitions import Exchange
from hotset.pipeline.jit import kernel
from hotset.pipeline.runtime.spill import Spill, Spills
from hotset.schemas import layout, shards
from hotset.schemas.errors import DatasetError
from hotset.schemas.manifest import Column, Input, Manifest, Shard, Split

WINDOW_LINES = 4 * shards.ROW_GROUP_SAMPLES
_WINDOW_CELLS = 48 * WINDOW_LINES


@dataclass(frozen=True)
class Window:
    split: str
    part: int
    first_row: int
    end_row: int
    block_lines: int

    @property
    def lines(self) -> int:
        return self.end_row - self.first_row

    @property
    def block_bounds(self) -> list[tuple[int, int]]:
        firsts = range(self.first_row, self.end_row, self.block_lines)
        return [(first, min(first + self.block_lines, self.end_row)) for first in firsts]


@dataclass(frozen=True)
class Block:
    """Samples in order of `row`. `dense` is [columns, samples] and `ids` is [tables, samples]."""

    row_numbers: NDArray[np.int64]
    labels: NDArray[np.int8] | None
    dense: NDArray[np.float32]
    ids: NDArray[np.int32]

    @classmethod
    def empty(cls, columns: tuple[Column, ...], samples: int) -> "Block":
        roles = [column.role for column in columns]
        return cls(
            np.empty(samples, np.int64),
            np.empty(samples, np.int8) if "label" in roles else None,
            np.empty((roles.count("dense"), samples), np.float32),
            np.empty((roles.count("id"), samples), np.int32),
        )

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """One for each column of a shard."""
        return [self.row_numbers, *([] if self.labels is None else [self.labels]), *self.dense, *self.ids]

    def cold_lookups(self, hot_rows: NDArray[np.int64]) -> NDArray[np.uint16]:
        """How many each sample has. A table's hot rows are its first `hot_rows[table]` ids."""
        counts = np.zeros(len(self.row_numbers), np.uint16)
        _count_cold_lookups(self.ids, hot_rows.astype(np.int32), counts)
        return counts

    def take(self, samples: NDArray[np.intp]) -> "Block":
        return Block(
            self.row_numbers.take(samples),
            None if self.labels is None else self.labels.take(samples),
            _take(self.dense, samples),
            _take(self.ids, samples),
        )


def _take(matrix: NDArray[Any], samples: NDArray[np.intp]) -> NDArray[Any]:
    taken = np.empty((len(matrix), len(samples)), matrix.dtype)
    _take_into(matrix.view(np.int32), samples.astype(np.uint32), taken.view(np.int32))
    return taken


@kernel
def _take_into(matrix: NDArray[np.int32], samples: NDArray[np.uint32], taken: NDArray[np.int32]) -> None:
    for column in range(len(matrix)):
        for index, sample in enumerate(samples):
            taken[column, np.uint64(index)] = matrix[column, sample]


@kernel
def _count_cold_lookups(ids: NDArray[np.int32], hot_rows: NDArray[np.int32], counts: NDArray[np.uint16]) -> None:
    for table in range(len(ids)):
        hot = hot_rows[table]
        for sample in range(len(counts)):
            counts[sample] += ids[table, sample] >= hot


class Samples(Protocol):
    @property
    def columns(self) -> tuple[Column, ...]: ...

    @property
    def splits(self) -> dict[str, Split]: ...

    @property
    def inputs(self) -> tuple[Input, ...]: ...

    def blocks(self, window: Window) -> Iterator[Block]: ...


def windows(samples: Samples, *splits: str) -> list[Window]:
    size = WINDOW_LINES
    while size * len(samples.columns) > _WINDOW_CELLS:  # so that a wide log takes no more memory
        size //= 2
    return [
        Window(name, part, first, min(first + size, samples.splits[name].end_row), size // 4)
        for name in splits or layout.SPLITS
        for part, first in enumerate(range(samples.splits[name].first_row, samples.splits[name].end_row, size))
    ]


def main_split(samples: Samples) -> str:
    """The split whose hot share matters: train, or test in what `apply` made."""
    return "train" if samples.splits["train"].samples else "test"


@dataclass(frozen=True)
class ChunkSamples:
    """`replies` hold the id of each dictionary entry."""

    exchange: Exchange
    replies: Spills

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.exchange.log.schema.shard_columns(labelled=self.exchange.log.labelled)

    @property
    def splits(self) -> dict[str, Split]:
        return self.exchange.log.splits

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.exchange.log.inputs

    def blocks(self, window: Window) -> Iterator[Block]:
        log = self.exchange.log
        chunks = log.chunks
        dense = dense_bands(log.schema)
        current = -1
        ids = []
        numbers = []
        for first, end in window.block_bounds:
            sizes = {index: size for index, chunk in enumerate(chunks) if (size := chunk.samples_between(first, end))}
            block = Block.empty(self.columns, sum(sizes.values()))
            done = 0
            for index, size in sizes.items():
                place = slice(done, done + size)
                with Spill(chunks[index].location) as spill:
                    if index != current:
                        current = index
                        ids = self.exchange.replies(self.replies, index, np.int32(layout.MISSING_ID))
                        numbers = [spill.read(f"numbers{band}").view(np.int32) for band in range(len(dense))]
                    start, stop, block.row_numbers[place] = chunks[index].select(spill, first, end)
                    if block.labels is not None:
                        block.labels[place] = spill.read("label", start, stop)
                    for band, columns in enumerate(dense):
                        codes = read_codes(spill, f"dense{band}", columns, start, stop)
                        decode(numbers[band], codes, block.dense[columns.start : columns.stop].view(np.int32), done)
                    for band, tables in enumerate(log.bands):
                        codes = read_codes(spill, f"codes{band}", tables, start, stop)
                        decode(ids[band], codes, block.ids[tables.start : tables.stop], done)
                done += size
            yield block


@dataclass(frozen=True)
class ShardSamples:
    dataset: str
    manifest: Manifest

    @property
    def columns(self) -> tuple[Column, ...]:
        return self.manifest.columns

    @property
    def splits(self) -> dict[str, Split]:
        return self.manifest.splits

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.manifest.inputs

    def shards_of(self, window: Window) -> list[Shard]:
        paths = [layout.shard_path(window.split, kind, window.part) for kind in layout.KINDS]
        return [self._by_path[path] for path in paths if path in self._by_path]

    @functools.cached_property
    def _by_path(self) -> dict[str, Shard]:
        return {shard.path: shard for shard in self.manifest.shards}

    def read(self, shard: Shard) -> list[NDArray[Any]]:
        with shards.open_parquet(self.dataset, shard) as file:
            found = file.schema_arrow
            expected = shards.shard_schema(self.columns)
            if (found.names, found.types) != (expected.names, expected.types):
                raise DatasetError(f"{self.dataset}/{shard.path}: its columns are not the manifest's.")
            return [shards.as_numpy(file.read([name], use_threads=False)[0]) for name in expected.names]

    def blocks(self, window: Window) -> Iterator[Block]:
        return self.merge(window, [self.read(shard) for shard in self.shards_of(window)])

    def merge(self, window: Window, kinds: list[list[NDArray[Any]]]) -> Iterator[Block]:
        for bounds in window.block_bounds if kinds else ():
            places = [slice(*arrays[0].searchsorted(bounds)) for arrays in kinds]
            within = [[array[place] for array in arrays] for arrays, place in zip(kinds, places, strict=True)]
            pieces = list(zip(*within, strict=True))
            order = np.concatenate(pieces[0]).argsort(kind="stable")
            block = Block.empty(self.columns, len(order))
            for parts, array in zip(pieces, block.arrays, strict=True):
                np.concatenate(parts).take(order, out=array, mode="clip")
            yield block
