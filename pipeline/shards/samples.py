"""Samples with their ids, a window at a time: from chunks, or from the shards of a finished dataset.

A window is a fixed range of a split's lines, and becomes at most one hot and one cold shard. It is handled in
four blocks, which become row groups. Neither depends on how the input was cut up.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hotset.pipeline.chunks.bands import list_slots
from hotset.pipeline.chunks.chunk import ParsedLog
from hotset.pipeline.chunks.excerpts import Excerpt, open_excerpt
from hotset.pipeline.chunks.lookups import Codes
from hotset.pipeline.jit import kernel
from hotset.pipeline.settings import DatasetSettings
from hotset.pipeline.shards.blocks import IN_ARROW, Block, tables_of
from hotset.pipeline.vocab.remap import Ids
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


class Samples(Protocol):
    @property
    def columns(self) -> tuple[Column, ...]: ...

    @property
    def splits(self) -> dict[str, Split]: ...

    @property
    def inputs(self) -> tuple[Input, ...]: ...

    def blocks(self, window: Window) -> Iterator[Block]:
        """Those that have samples."""


def windows(samples: Samples, *splits: str) -> list[Window]:
    cells = sum(map(_cells, samples.columns))
    size = WINDOW_LINES
    while size * cells > _WINDOW_CELLS and size > 4:  # so that a wide log takes no more memory
        size //= 2
    return [
        Window(name, part, first, min(first + size, samples.splits[name].end_row), size // 4)
        for name in splits or layout.SPLITS
        for part, first in enumerate(range(samples.splits[name].first_row, samples.splits[name].end_row, size))
    ]


def _cells(column: Column) -> int:
    """The memory that a sample's value can take on its way to a shard, in units of a single id's."""
    return 2 * column.max_length if column.max_length else 1 + (column.text_bytes or 0) // 2


def main_split(samples: Samples) -> str:
    """The split whose hot share matters: train, or the only one of what `apply` made."""
    return next((name for name in layout.SPLITS if samples.splits[name].samples), "test")


def counted_split(samples: Samples, settings: DatasetSettings) -> str | None:
    """The split that the vocabulary was counted on, if it is among these."""
    return "train" if main_split(samples) == "train" and not settings.frozen else None


@dataclass(frozen=True)
class ChunkSamples:
    log: ParsedLog
    ids: Ids

    @functools.cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.log.columns

    @property
    def splits(self) -> dict[str, Split]:
        return self.log.splits

    @property
    def inputs(self) -> tuple[Input, ...]:
        return self.log.inputs

    def blocks(self, window: Window) -> Iterator[Block]:
        log = self.log
        tables = tables_of(self.columns, [table.name for table in log.schema.tables])
        types = [shards.type_of(column) for column in self.columns if column.role in IN_ARROW]
        ids = self.ids.of(log.chunks_between(window.first_row, window.end_row))
        for lines in window.block_bounds:
            sizes = self._sizes(window.split, lines)
            block = Block.empty(self.columns, tables, sum(sizes.values()))
            others = []
            done = 0
            for index, size in sizes.items():
                with open_excerpt(log, log.chunks[index], window.split, lines) as excerpt:
                    _fill(block, slice(done, done + size), excerpt, ids[index])
                    others.append(_others(excerpt, ids[index]))
                done += size
            if done:
                joined = map(pa.concat_arrays, zip(*others, strict=True))
                yield replace(block, others=[array.cast(kind) for array, kind in zip(joined, types, strict=True)])

    def _sizes(self, split: str, lines: tuple[int, int]) -> dict[int, int]:
        """How many of a split's samples each chunk has in a range of lines, if any."""
        sizes = {}
        for index in self.log.chunks_between(*lines):
            with open_excerpt(self.log, self.log.chunks[index], split, lines) as excerpt:
                if len(excerpt):
                    sizes[index] = len(excerpt)
        return sizes


def _fill(block: Block, place: slice, excerpt: Excerpt, ids: list[NDArray[np.int32]]) -> None:
    """`ids[band][code]` is the id of a chunk's code."""
    block.row_numbers[place] = excerpt.row_numbers
    if len(block.labels):
        block.labels[:, place] = excerpt.labels()
    for (numbers, codes), column in zip(excerpt.dense(), block.dense.view(np.int32), strict=True):
        _decode(numbers.view(np.int32), codes, column[place])
    for (slot, codes), column in zip(excerpt.singles().items(), block.ids, strict=True):
        _decode(ids[excerpt.log.band_of_slot[slot]], codes, column[place])


def _others(excerpt: Excerpt, ids: list[NDArray[np.int32]]) -> list[pa.Array]:
    """The lists, the weights and the kept columns."""
    schema = excerpt.log.schema
    lists = []
    for slot in list_slots(schema):
        codes, lengths = excerpt.lists(slot)
        entries = np.empty(len(codes), np.int32)
        _decode(ids[excerpt.log.band_of_slot[slot]], codes, entries)
        lists.append(shards.as_lists(entries, lengths))
    return [
        *lists,
        *(excerpt.weights() for _ in schema.slots("weight")),
        *(excerpt.kept(slot) for slot in schema.slots("keep")),
    ]


@kernel
def _decode(dictionary: NDArray[np.int32], codes: Codes, out: NDArray[np.int32]) -> None:
    """`out[:] = dictionary[codes]`, without NumPy's widened copy of the codes."""
    for index in range(len(codes)):
        out[index] = dictionary[codes[index]]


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

    def read(self, shard: Shard) -> list[Any]:
        """An array for each column, as a block has them."""
        with shards.open_parquet(self.dataset, shard) as file:
            found = file.schema_arrow
            expected = shards.shard_schema(self.columns)
            if (found.names, found.types) != (expected.names, expected.types):
                raise DatasetError(f"{self.dataset}/{shard.path}: its columns are not the manifest's.")
            return [_read_column(file, column) for column in self.columns]

    def blocks(self, window: Window) -> Iterator[Block]:
        return self.merge(window, [self.read(shard) for shard in self.shards_of(window)])

    def merge(self, window: Window, kinds: list[list[Any]]) -> Iterator[Block]:
        tables = tables_of(self.columns, [table.name for table in self.manifest.tables])
        for bounds in window.block_bounds if kinds else ():
            places = [slice(*arrays[0].searchsorted(bounds)) for arrays in kinds]
            within = [[array[place] for array in arrays] for arrays, place in zip(kinds, places, strict=True)]
            pieces = list(zip(*within, strict=True))
            order = np.concatenate(pieces[0]).argsort(kind="stable")
            block = Block.empty(self.columns, tables, len(order))
            for parts, array in zip(pieces, block.arrays, strict=False):
                np.concatenate(parts).take(order, out=array, mode="clip")
            others = [pa.concat_arrays(parts).take(shards.as_arrow(order)) for parts in pieces[len(block.arrays) :]]
            if len(block):
                yield replace(block, others=others)


def _read_column(file: pq.ParquetFile, column: Column) -> Any:
    array = file.read([column.name], use_threads=False)[0]
    if column.role not in IN_ARROW:
        return shards.as_numpy(array)
    array = array.combine_chunks()
    if column.role != "keep" and array.null_count:
        raise pa.ArrowInvalid("it has nulls")
    return array
