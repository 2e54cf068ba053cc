"""Write: each window's samples are split into a hot and a cold shard, and tallied for the report on the way."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hotset.pipeline.runtime.build import Build
from hotset.pipeline.shards.files import ShardWriter
from hotset.pipeline.shards.row_tally import RowTally
from hotset.pipeline.shards.sample_tally import SampleCounter, SampleTally
from hotset.pipeline.shards.samples import Samples, Window, windows
from hotset.schemas import layout
from hotset.schemas.manifest import Shard


@dataclass(frozen=True)
class _Written:
    shards: tuple[Shard, ...]
    tally: SampleTally


def write_shards(build: Build, samples: Samples, rows: RowTally) -> tuple[tuple[Shard, ...], list[SampleTally]]:
    todo = windows(samples)
    write_window = partial(_write_window, build.dataset, samples, rows)
    written = build.map("write", write_window, todo, weights=[window.lines for window in todo], unit="samples")
    return tuple(shard for each in written for shard in each.shards), [each.tally for each in written]


def _write_window(dataset: str, samples: Samples, rows: RowTally, window: Window) -> _Written:
    writers = {kind: ShardWriter(samples.columns) for kind in layout.KINDS}
    counter = SampleCounter(samples, window.split, rows.cuts, rows.hot_rows)
    for block in samples.blocks(window):
        cold_lookups = block.cold_lookups(rows.hot_rows)
        counter.add(block, cold_lookups)
        writers["hot"].append(block.take(np.flatnonzero(cold_lookups == 0)).arrays)
        writers["cold"].append(block.take(np.flatnonzero(cold_lookups)).arrays)
    shards = tuple(
        writer.save(dataset, window.split, kind, window.part) for kind, writer in writers.items() if writer.samples
    )
    return _Written(shards, counter.tally)
