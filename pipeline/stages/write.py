"""Write: each window's samples are split into a hot and a cold shard, and tallied for the report on the way."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.samples import Samples, Window, windows
from hotset.pipeline.measure.rows import RowTally
from hotset.pipeline.measure.samples import SampleCounter, SampleTally
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import ShardWriter


@dataclass(frozen=True)
class _Writing:
    dataset: str
    samples: Samples
    table_rows: dict[str, int]
    hot_rows: NDArray[np.int64]
    cuts: NDArray[np.int64]


@dataclass(frozen=True)
class _Written:
    shards: tuple[Shard, ...]
    tally: SampleTally


def write(build: Build, samples: Samples, rows: RowTally) -> tuple[tuple[Shard, ...], list[SampleTally]]:
    table_rows = dict(zip(rows.vocabulary.tables, rows.vocabulary.table_rows, strict=True))
    writing = _Writing(build.dataset, samples, table_rows, rows.hot_rows, rows.cuts)
    todo = windows(samples)
    sizes = [window.lines for window in todo]
    written = build.map("write", _write_window, writing, todo, weights=sizes, unit="samples")
    return tuple(shard for each in written for shard in each.shards), [each.tally for each in written]


def _write_window(writing: _Writing, window: Window) -> _Written:
    writers = {kind: ShardWriter(writing.samples.columns, writing.table_rows) for kind in layout.KINDS}
    counter = SampleCounter(writing.samples, window.split, writing.cuts, writing.hot_rows)
    for block in writing.samples.blocks(window):
        cold_lookups = block.cold_lookups(writing.hot_rows)
        counter.add(block, cold_lookups)
        writers["hot"].append(block.take(np.flatnonzero(cold_lookups == 0)).arrays)
        writers["cold"].append(block.take(np.flatnonzero(cold_lookups)).arrays)
    shards = tuple(
        writer.save(writing.dataset, window.split, kind, window.part)
        for kind, writer in writers.items()
        if writer.samples
    )
    return _Written(shards, counter.tally)
