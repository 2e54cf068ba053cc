"""Shards in, batches out, by way of blocks: whole shards that are decoded, checked and shuffled together."""

import contextlib
import functools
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
from hotset.trainer.reader import kernels
from hotset.trainer.reader.batch import Batch

Records = NDArray[np.uint32]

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
        self, blocks: list[list[Shard]], seed: list[int] | None, start: int, stop: int
    ) -> Generator[tuple[Records, NDArray[np.int64]], None, None]:
        """Samples `start` to `stop` of the blocks laid end to end: each block's records, and their order.

        One block is decoded while the one before is in use, and then takes its memory.
        """
        sizes = [sum(shard.rows for shard in block) for block in blocks]
        shape = (max(sizes, default=0), len(self.manifest.tables) + len(self.manifest.dense_columns) + 3)
        buffers = itertools.cycle([np.empty(shape, np.uint32) for _ in range(2)])
        pending: deque[tuple[Records, Future[NDArray[np.int64]], slice]] = deque()
        with _threads(self.threads) as pool, _threads(1) as ahead:
            for number, (low, high) in enumerate(itertools.pairwise(itertools.accumulate([0, *sizes]))):
                if max(low, start) < min(high, stop):
                    records = next(buffers)[: high - low]
                    job = ahead.submit(self._fill, records, blocks[number], seed and [*seed, number + 1], pool)
                    pending.append((records, job, slice(max(start - low, 0), stop - low)))
                while len(pending) > (1 if high < stop else 0):
                    records, job, wanted = pending.popleft()
                    yield records, job.result()[wanted]

    def unpack(self, records: Records, chosen: NDArray[np.int64], is_hot: bool) -> Batch:
        samples, tables = len(chosen), len(self.manifest.tables)
        ids, dense = np.empty((samples, tables), np.int32), np.empty((samples, self._dense), np.float32)
        labels, rows = np.empty(samples, np.float32), np.empty(samples, np.int64)
        kernels.gather(records, chosen, ids, dense, labels, rows)
        return Batch(dense=dense, ids=ids, labels=labels if self._labelled else None, rows=rows, is_hot=is_hot)

    @functools.cached_property
    def _dense(self) -> int:
        return len(self.manifest.dense_columns)

    @functools.cached_property
    def _labelled(self) -> bool:
        return self.manifest.labelled

    def _fill(self, records: Records, shards: list[Shard], seed: list[int] | None, pool: Executor) -> NDArray[np.int64]:
        jobs, first = [], 0
        for shard in shards:
            for group, samples in enumerate(self._group_sizes(shard)):
                if samples:
                    jobs.append(pool.submit(self._decode, shard, group, records[first : first + samples]))
                first += samples
        order = None if seed is None else kernels.permutation(len(records), seed)
        for job in jobs:
            job.result()
        if order is None:
            return np.argsort(records[:, -2:].copy().view(np.int64)[:, 0], kind="stable")
        return order

    def _group_sizes(self, shard: Shard) -> list[int]:
        with open_parquet(self.dataset, shard) as parquet:
            sizes = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
            fits = parquet.schema_arrow.equals(shard_schema(self.manifest.columns))
        if not fits or sum(sizes) != shard.rows or min(sizes, default=0) < 0:
            raise self._damaged(shard, "its columns or row groups are not those of the manifest")
        return sizes

    def _decode(self, shard: Shard, group: int, records: Records) -> None:
        with open_parquet(self.dataset, shard) as parquet:
            table = parquet.read_row_group(group, use_threads=False)
        if table.num_rows != len(records):
            raise self._damaged(shard, f"row group {group} is incomplete")
        ids = [as_numpy(table[name]).view(np.uint32) for name in self.manifest.id_columns]
        for column, spec in zip(ids, self.manifest.tables, strict=True):
            limit = spec.hot_rows if shard.kind == "hot" else spec.num_embeddings
            if column.max() >= limit:  # seen as unsigned, a negative id is too large as well
                found = column.max().view(np.int32)
                raise self._damaged(shard, f"{spec.name} holds id {found}, but its ids lie below {limit:,}")
        dense = [as_numpy(table[name]).view(np.uint32) for name in self.manifest.dense_columns]
        labels = as_numpy(table[layout.LABEL]) if self._labelled else np.zeros(len(records))
        halves = as_numpy(table[layout.ROW]).view(np.uint32).reshape(-1, 2).T.copy()
        kernels.transpose([*ids, *dense, labels.astype(np.float32).view(np.uint32), *halves], records)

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
