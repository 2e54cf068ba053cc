"""Shards in, blocks out: whole shards that are decoded, checked and shuffled together, as one large Batch."""

import contextlib
import dataclasses
import functools
import itertools
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, layout
from hotset.schemas.manifest import Shard, Table
from hotset.schemas.memory import BLOCKS_AHEAD
from hotset.schemas.shards import as_arrow, as_numpy, by_part, open_parquet, shard_schema
from hotset.trainer.data import shuffle
from hotset.trainer.data.batch import Batch
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.ragged import IdLists
from hotset.trainer.host import recycled

_DTYPES = {
    "row": ("int64",),
    "label": ("int8",),
    "dense": ("float32",),
    "id": ("int32",),
    "list": (layout.ID_LIST,),
    "weight": ("float32",),
    "keep": ("string", "int64", "float64", layout.TIMESTAMP),
}
_THREAD_NAME = "hotset-reader"
_THREADS_FOR_A_BLOCK = 4
"""A block has about as many large row groups, so further threads are kept busy only by a further block."""


def plan(shards: Sequence[Shard], block_samples: int, seed: list[int] | None) -> list[list[Shard]]:
    """Group shards into blocks. A hot and a cold shard of one part cover the same rows, and stay together."""
    parts = by_part(shards)
    if seed is not None:
        parts = [parts[i] for i in np.random.default_rng(seed).permutation(len(parts))]
    blocks: list[list[Shard]] = []
    for part in parts:
        if blocks and sum(shard.rows for shard in blocks[-1] + part) <= block_samples:
            blocks[-1] += part
        else:
            blocks.append(part)
    return blocks


@dataclass(frozen=True)
class _Rest:
    """The columns of a row group whose room in the block is known only once all groups are decoded."""

    places: NDArray[np.int32]
    lists: dict[str, IdLists]
    kept: dict[str, pa.Array]


@dataclass(frozen=True)
class Decoder:
    dataset: str
    manifest: Manifest
    threads: int
    with_kept: bool

    def __post_init__(self) -> None:
        """The kernels work on raw memory, so they may meet no other types."""
        if not self.manifest.tables or any(c.dtype not in _DTYPES.get(c.role, ()) for c in self.manifest.columns):
            raise DatasetError(f"The manifest of {self.dataset} is damaged: its columns are not the format's.")

    @functools.cached_property
    def _columns(self) -> Columns:
        return Columns.of(self.manifest)

    @functools.cached_property
    def _tables(self) -> dict[str, Table]:
        """Of each id and list column."""
        by_name = {table.name: table for table in self.manifest.tables}
        return {column: by_name[table] for column, table in self._columns.tables.items()}

    @functools.cached_property
    def _kept(self) -> list[str]:
        return self.manifest.kept_columns if self.with_kept else []

    def read(
        self, blocks: list[list[Shard]], seed: list[int] | None, start: int, stop: int, is_hot: bool
    ) -> Generator[Batch, None, None]:
        """Samples `start` to `stop` of the blocks laid end to end. The next are decoded while one is in use."""
        blocks_ahead = min(max(self.threads // _THREADS_FOR_A_BLOCK, 1), BLOCKS_AHEAD)
        sizes = [sum(shard.rows for shard in block) for block in blocks]
        pending: deque[Future[Batch]] = deque()
        with _threads(self.threads) as pool, _threads(blocks_ahead) as ahead:
            for number, (low, high) in enumerate(itertools.pairwise(itertools.accumulate([0, *sizes]))):
                if max(low, start) < min(high, stop):
                    wanted = slice(max(start - low, 0), stop - low)
                    block_seed = seed and [*seed, number + 1]
                    pending.append(ahead.submit(self._block, blocks[number], block_seed, wanted, is_hot, pool))
                while len(pending) > (blocks_ahead if high < stop else 0):
                    yield pending.popleft().result()

    def empty(self) -> Batch:
        schema = shard_schema(self.manifest.columns)
        return dataclasses.replace(
            self._blank(0, is_hot=False),
            lists={name: IdLists(np.empty(0, np.int32), np.empty(0, np.int32)) for name in self._columns.lists},
            kept={name: pa.nulls(0, schema.field(name).type) for name in self._kept},
        )

    def _blank(self, samples: int, is_hot: bool) -> Batch:
        """Room for the columns of a fixed size."""
        labels = len(self.manifest.label_columns)
        return Batch(
            dense=recycled((samples, len(self._columns.dense)), np.float32),
            ids=recycled((samples, len(self._columns.ids)), np.int32),
            labels=np.empty((samples, labels) if labels > 1 else samples, np.float32) if labels else None,
            rows=np.empty(samples, np.int64),
            is_hot=is_hot,
            weights=np.empty(samples, np.float32) if self.manifest.weight_column else None,
        )

    def _block(self, shards: list[Shard], seed: list[int] | None, wanted: slice, is_hot: bool, pool: Executor) -> Batch:
        groups = [(shard, group, size) for shard in shards for group, size in enumerate(self._group_sizes(shard))]
        block = self._blank(sum(shard.rows for shard in shards), is_hot)
        places = self._places_by_row(shards) if seed is None else shuffle.shuffled_places(len(block), seed)
        jobs = []
        first = 0
        for shard, group, size in groups:
            if size:
                jobs.append(pool.submit(self._decode, shard, group, places[first : first + size], block))
            first += size
        rests = [job.result() for job in jobs]
        lists = {name: pool.submit(_placed_lists, name, rests, len(block)) for name in self._columns.lists}
        kept = {name: pool.submit(_placed_kept, name, rests, places) for name in self._kept}
        return dataclasses.replace(
            block,
            lists={name: job.result() for name, job in lists.items()},
            kept={name: job.result() for name, job in kept.items()},
        )[wanted]

    def _group_sizes(self, shard: Shard) -> list[int]:
        with open_parquet(self.dataset, shard) as parquet:
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            fits = parquet.schema_arrow.equals(shard_schema(self.manifest.columns))
        if not fits or sum(sizes) != shard.rows or min(sizes, default=0) < 0:
            raise self._damaged(shard, "its columns or row groups are not those of the manifest")
        return sizes

    def _places_by_row(self, shards: list[Shard]) -> NDArray[np.int32]:
        rows = []
        for shard in shards:
            with open_parquet(self.dataset, shard) as parquet:
                rows.append(as_numpy(parquet.read([layout.ROW], use_threads=False)[layout.ROW]))
            if len(rows[-1]) != shard.rows:
                raise self._damaged(shard, f"its {layout.ROW} column is incomplete")
        return _inverse(np.argsort(np.concatenate(rows), kind="stable"))

    def _decode(self, shard: Shard, group: int, places: NDArray[np.int32], block: Batch) -> _Rest:
        manifest = self.manifest
        names = [column.name for column in manifest.columns if column.role != "keep"] + self._kept
        with open_parquet(self.dataset, shard) as parquet:
            # As one batch, which takes less time than `read_row_group`.
            table = next(parquet.iter_batches(len(places), [group], names, use_threads=False), None)
        if table is None or any(len(column) != len(places) for column in table.columns):
            raise self._damaged(shard, f"row group {group} is incomplete")
        ids = [as_numpy(table[name]).view(np.uint32) for name in self._columns.ids]
        largest = shuffle.scatter(ids, places, block.ids.view(np.uint32))
        for name, id_ in zip(self._columns.ids, largest, strict=True):
            self._check_id(shard, name, id_)
        dense = [as_numpy(table[name]).view(np.uint32) for name in self._columns.dense]
        shuffle.scatter(dense, places, block.dense.view(np.uint32))
        shuffle.put(as_numpy(table[layout.ROW]), places, block.rows)
        if block.labels is not None:
            for name, target in zip(manifest.label_columns, np.atleast_2d(block.labels.T), strict=True):
                shuffle.put(as_numpy(table[name]), places, target)
        if block.weights is not None:
            weights = as_numpy(table[manifest.weight_column])
            if not 0 <= weights.min() <= weights.max() < np.inf:
                raise self._damaged(shard, f"{manifest.weight_column} holds a weight that is negative or not finite")
            shuffle.put(weights, places, block.weights)
        lists = {name: self._lists(shard, name, table[name]) for name in self._columns.lists}
        return _Rest(places, lists, kept={name: table[name] for name in self._kept})

    def _lists(self, shard: Shard, name: str, column: pa.ListArray) -> IdLists:
        offsets = as_numpy(column.offsets)
        lists = IdLists(as_numpy(column.values)[offsets[0] : offsets[-1]], np.diff(offsets))
        if lists.lengths.min() < 0 or len(lists.values) != offsets[-1] - offsets[0]:
            raise self._damaged(shard, f"the lists of {name} do not fit their entries")
        longest = lists.lengths.max()
        if longest > (limit := self._columns.lists[name].max_length):
            raise self._damaged(shard, f"{name} holds a list of {longest:,} entries, but its max_length is {limit:,}")
        self._check_id(shard, name, lists.values.view(np.uint32).max(initial=0))
        return lists

    def _check_id(self, shard: Shard, name: str, largest: np.uint32) -> None:
        """Seen as unsigned, a negative id is too large as well."""
        table = self._tables[name]
        limit = table.hot_rows if shard.kind == "hot" else table.num_embeddings
        if largest >= limit:
            raise self._damaged(shard, f"{name} holds id {largest.view(np.int32)}, but its ids lie below {limit:,}")

    def _damaged(self, shard: Shard, cause: str) -> DatasetError:
        return DatasetError(f"{self.dataset}/{shard.path} is damaged: {cause}.")


def _placed_lists(name: str, rests: list[_Rest], samples: int) -> IdLists:
    entries = sum(len(rest.lists[name].values) for rest in rests)
    placed = IdLists(recycled((entries,), np.int32), np.empty(samples, np.int32))
    for rest in rests:
        shuffle.put(rest.lists[name].lengths, rest.places, placed.lengths)
    for rest in rests:
        shuffle.put_lists(rest.lists[name].values, rest.places, placed.offsets, placed.values)
    return placed


def _placed_kept(name: str, rests: list[_Rest], places: NDArray[np.int32]) -> pa.Array:
    return pa.concat_arrays([rest.kept[name] for rest in rests]).take(as_arrow(_inverse(places)))


def _inverse(permutation: NDArray[np.integer]) -> NDArray[np.int32]:
    inverse = np.empty(len(permutation), np.int32)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


@contextlib.contextmanager
def _threads(count: int) -> Iterator[Executor]:
    pool = ThreadPoolExecutor(count, _THREAD_NAME)
    try:
        yield pool
    finally:
        # The garbage collector may close an abandoned reader on one of its own threads, which cannot wait.
        pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME))
