"""Shards in, blocks out: whole shards that are decoded, checked and shuffled together, as one large Batch."""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, layout
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import as_numpy, by_part, open_parquet, shard_schema
from hotset.trainer.memory import recycled
from hotset.trainer.reader import kernels
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.columns import table_numbers

_DTYPES = {"row": "int64", "label": "int8", "dense": "float32", "id": "int32"}
_THREAD_NAME = "hotset-reader"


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
class Decoder:
    dataset: str
    manifest: Manifest
    threads: int

    def __post_init__(self) -> None:
        """The kernels work on raw memory, so they may meet no other types."""
        if not self.manifest.tables or any(c.dtype != _DTYPES.get(c.role) for c in self.manifest.columns):
            raise DatasetError(f"The manifest of {self.dataset} is damaged: its columns are not the format's.")

    def read(
        self, blocks: list[list[Shard]], seed: list[int] | None, start: int, stop: int, is_hot: bool
    ) -> Generator[Batch, None, None]:
        """Samples `start` to `stop` of the blocks laid end to end. One is decoded while the one before is in use."""
        sizes = [sum(shard.rows for shard in block) for block in blocks]
        pending: deque[Future[Batch]] = deque()
        with _threads(self.threads) as pool, _threads(1) as ahead:
            for number, (low, high) in enumerate(itertools.pairwise(itertools.accumulate([0, *sizes]))):
                if max(low, start) < min(high, stop):
                    wanted = slice(max(start - low, 0), stop - low)
                    block_seed = seed and [*seed, number + 1]
                    pending.append(ahead.submit(self._block, blocks[number], block_seed, wanted, is_hot, pool))
                while len(pending) > (1 if high < stop else 0):
                    yield pending.popleft().result()

    def blank(self, samples: int, is_hot: bool) -> Batch:
        return Batch(
            dense=recycled((samples, len(self.manifest.dense_columns)), np.float32),
            ids=recycled((samples, len(self.manifest.id_columns)), np.int32),
            labels=np.empty(samples, np.float32) if self.manifest.labelled else None,
            rows=np.empty(samples, np.int64),
            is_hot=is_hot,
        )

    def _block(self, shards: list[Shard], seed: list[int] | None, wanted: slice, is_hot: bool, pool: Executor) -> Batch:
        groups = [(shard, group, size) for shard in shards for group, size in enumerate(self._group_sizes(shard))]
        block = self.blank(sum(shard.rows for shard in shards), is_hot)
        places = self._places_by_row(shards) if seed is None else kernels.shuffled_places(len(block), seed)
        jobs = []
        first = 0
        for shard, group, size in groups:
            if size:
                jobs.append(pool.submit(self._decode, shard, group, places[first : first + size], block))
            first += size
        for job in jobs:
            job.result()
        return block[wanted]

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
        order = np.argsort(np.concatenate(rows), kind="stable")
        places = np.empty(len(order), np.int32)
        places[order] = np.arange(len(order))
        return places

    def _decode(self, shard: Shard, group: int, places: NDArray[np.int32], block: Batch) -> None:
        manifest = self.manifest
        with open_parquet(self.dataset, shard) as parquet:
            table = parquet.read_row_group(group, use_threads=False)
        if any(len(column) != len(places) for column in table.columns):
            raise self._damaged(shard, f"row group {group} is incomplete")
        ids = [as_numpy(table[name]).view(np.uint32) for name in manifest.id_columns]
        largest = kernels.scatter(ids, places, block.ids.view(np.uint32))
        for name, id_, number in zip(manifest.id_columns, largest, table_numbers(manifest), strict=True):
            spec = manifest.tables[number]
            limit = spec.hot_rows if shard.kind == "hot" else spec.num_embeddings
            if id_ >= limit:  # seen as unsigned, a negative id is too large as well
                raise self._damaged(shard, f"{name} holds id {id_.view(np.int32)}, but its ids lie below {limit:,}")
        dense = [as_numpy(table[name]).view(np.uint32) for name in manifest.dense_columns]
        kernels.scatter(dense, places, block.dense.view(np.uint32))
        kernels.put(as_numpy(table[layout.ROW]), places, block.rows)
        if block.labels is not None:
            kernels.put(as_numpy(table[layout.LABEL]), places, block.labels)

    def _damaged(self, shard: Shard, cause: str) -> DatasetError:
        return DatasetError(f"{self.dataset}/{shard.path} is damaged: {cause}.")


@contextlib.contextmanager
def _threads(count: int) -> Iterator[Executor]:
    pool = ThreadPoolExecutor(count, _THREAD_NAME)
    try:
        yield pool
    finally:
        # The garbage collector may close an abandoned reader on one of its own threads, which cannot wait.
        pool.shutdown(wait=not threading.current_thread().name.startswith(_THREAD_NAME))
