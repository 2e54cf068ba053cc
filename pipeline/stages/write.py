"""Write: each window's samples go to a hot and a cold shard, and are tallied for the report on the way."""

from dataclasses import dataclass

import numpy as np

from hotset.pipeline.data.samples import Samples, Window, windows
from hotset.pipeline.measure.samples import Tally, Yardstick
from hotset.pipeline.runtime.build import Build
from hotset.schemas import layout
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import ShardWriter


@dataclass(frozen=True)
class _Written:
    shards: tuple[Shard, ...]
    tally: Tally


def write_shards(
    build: Build, samples: Samples, yardstick: Yardstick, table_rows: dict[str, int]
) -> tuple[tuple[Shard, ...], list[Tally]]:
    todo = windows(samples)
    sizes = [window.rows for window in todo]
    context = (samples, yardstick, table_rows, build.dataset)
    written = build.map("write", _write_window, context, todo, weights=sizes, unit="samples")
    return tuple(shard for each in written for shard in each.shards), [each.tally for each in written]


def _write_window(context: tuple[Samples, Yardstick, dict[str, int], str], window: Window) -> _Written:
    samples, yardstick, table_rows, dataset = context
    writers = [ShardWriter(samples.columns, table_rows) for _ in layout.KINDS]
    tally = yardstick.blank(window.split)
    for block in samples.blocks(window):
        hot = yardstick.measure(block, tally)
        for writer, chosen in zip(writers, (np.flatnonzero(hot), np.flatnonzero(~hot)), strict=True):
            writer.append([array.take(chosen, mode="clip") for array in block.arrays])
    filled = ((kind, writer) for kind, writer in zip(layout.KINDS, writers, strict=True) if writer.samples)
    return _Written(tuple(writer.save(dataset, window.split, kind, window.part) for kind, writer in filled), tally)
