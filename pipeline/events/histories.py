"""Histories: each partition's samples, true and false, go to a Parquet file of each split, in a random order.

A sample is at first only the place of its target among the partition's events. Its history is the events just
before that one's time, and is spelt out a row group at a time, so memory does not grow with `--length`.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hotset.pipeline.events.negatives import Negatives
from hotset.pipeline.events.settings import SequenceSettings
from hotset.pipeline.events.timelines import Timelines, Users
from hotset.pipeline.runtime import tasks
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.frames import cut_evenly, random_keys, row_bytes
from hotset.schemas import layout, storage
from hotset.schemas.shards import DATA_PAGE_VERSION, as_arrow

ROW_GROUP_BYTES = 16 << 20


def write_histories(build: Build, users: Users, negatives: Negatives) -> dict[str, int]:
    """The size of each file that was written, by its path."""
    write = partial(_write_partition, build.dataset, users, negatives)
    partitions = range(len(users.partitions))
    written = build.map("histories", write, partitions, weights=users.partition_events, unit="events")
    return dict(sorted(file for files in written for file in files.items()))


@dataclass(frozen=True)
class _Samples:
    """A sample has its user, history and moment at `places` in the timelines, and its item's columns in `items`."""

    labels: NDArray[np.int8]
    places: NDArray[np.intp]
    items: pl.DataFrame


def _write_partition(folder: str, users: Users, negatives: Negatives, partition: int) -> dict[str, int]:
    settings = users.settings
    timelines = users.timelines(partition)
    sizes = {}
    for split in layout.SPLITS:
        if negatives.pairs[split] and (false_items := negatives.of(split, partition)).height:
            path = f"{split}/part-{partition:05d}.parquet"
            sizes[path] = _write_file(
                f"{folder}/{path}", timelines, _shuffled(timelines, false_items, settings), settings
            )
    return sizes


def _shuffled(timelines: Timelines, false_items: pl.DataFrame, settings: SequenceSettings) -> _Samples:
    places = false_items[layout.ROW].to_numpy()
    rows = timelines.events[layout.ROW].to_numpy()[places]
    order = random_keys(np.concatenate([2 * rows + 1, 2 * rows]), "order", settings.seed).argsort()
    items = pl.concat([timelines.events.select(false_items.columns)[places], false_items]).drop(layout.ROW)
    return _Samples((order < len(places)).astype(np.int8), places[order % len(places)], items[order])


def _write_file(location: str, timelines: Timelines, samples: _Samples, settings: SequenceSettings) -> int:
    lengths = np.minimum(timelines.before[samples.places], settings.length)
    row_groups = cut_evenly(_sample_bytes(timelines, samples, lengths, settings), ROW_GROUP_BYTES)
    own = timelines.events.drop(layout.ROW, *samples.items.columns)
    entries = timelines.events.select(list(settings.histories)).rechunk().to_arrow()
    names = [column.name for column in settings.sample_schema.columns]

    def table_of(part: slice) -> pa.Table:
        places = samples.places[part]
        table = own[places].hstack(samples.items[part]).to_arrow()
        table = table.append_column(layout.LABEL, as_arrow(samples.labels[part]))
        offsets = np.concatenate([[0], np.cumsum(lengths[part])])
        ends = timelines.history_ends[places]
        earlier = as_arrow(np.repeat(ends - offsets[1:], lengths[part]) + np.arange(offsets[-1]))
        for name, history in settings.histories.items():
            lists = pa.ListArray.from_arrays(as_arrow(offsets.astype(np.int32)), entries[name].chunk(0).take(earlier))
            table = table.append_column(history.name, lists)
        return table.select(names)

    with storage.open_write(location) as file:
        with _writer(file, table_of(slice(0, 0)).schema) as writer:
            for group in row_groups:
                writer.write_table(table_of(slice(group.start, group.stop)), row_group_size=len(group))
                tasks.advance(group.stop / len(timelines.before) / 2)
        return file.tell()


def _sample_bytes(
    timelines: Timelines, samples: _Samples, lengths: NDArray[np.int64], settings: SequenceSettings
) -> NDArray[np.int64]:
    running = np.concatenate([[0], np.cumsum(row_bytes(timelines.events.select(list(settings.histories))))])
    ends = timelines.history_ends[samples.places]
    sizes: NDArray[np.int64] = running[ends] - running[ends - lengths] + row_bytes(samples.items)
    return sizes + row_bytes(timelines.events.drop(samples.items.columns))[samples.places]


def _writer(file: object, schema: pa.Schema) -> pq.ParquetWriter:
    """Ids in a random order leave a codec little to gain over bit-packing, which is much faster."""
    leaves = {}
    for field in schema:
        is_list = pa.types.is_list(field.type)
        leaves[field.name + ".list.element" * is_list] = field.type.value_type if is_list else field.type
    packed = {path: "DELTA_BINARY_PACKED" for path, kind in leaves.items() if kind == pa.int64()}
    return pq.ParquetWriter(
        file,
        schema,
        use_dictionary=[path for path in leaves if path not in packed],
        column_encoding=packed,
        compression={path: "none" if path in packed else "zstd" for path in leaves},
        data_page_version=DATA_PAGE_VERSION,
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=1 << 14,
        store_schema=False,
    )
