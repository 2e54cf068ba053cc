"""Gauge: how much text each kept string takes where it is thickest, so that windows can be short enough for it.

The figure is the mean over the heaviest run of lines. Unlike the longest string, one outlier barely moves it.
"""

import collections
from dataclasses import replace
from functools import partial

import numpy as np

from hotset.pipeline import values
from hotset.pipeline.chunks.chunk import Chunk, ParsedLog
from hotset.pipeline.runtime.build import Build

_RUN_LINES = 256


def gauge(build: Build, log: ParsedLog) -> ParsedLog:
    columns = log.schema.columns
    slots = [slot for slot in log.schema.slots("keep") if columns[slot].type == "string"]
    if not slots:
        return log
    found = build.map("gauge", partial(_heavy_runs, slots), [chunk for chunk in log.chunks if chunk.samples])
    kept_bytes = {}
    for slot, by_chunk in zip(slots, zip(*found, strict=True), strict=True):
        runs = collections.Counter[str]()
        for own in by_chunk:
            runs.update(own)
        kept_bytes[columns[slot].name] = -(-max(runs.values()) // _RUN_LINES)
    return replace(log, kept_bytes=kept_bytes)


def _heavy_runs(slots: list[int], chunk: Chunk) -> list[dict[str, int]]:
    """For each column, the bytes of the chunk's heaviest run, and of the two that it may share with its neighbours."""
    row_numbers = chunk.select(chunk.first_row, chunk.end_row)[2]
    runs, starts = np.unique(row_numbers // _RUN_LINES, return_index=True)
    found = []
    with chunk.open() as arrays:
        for slot in slots:
            offsets = values.text_buffers(arrays.kept[slot].values[:])[0]
            sizes = np.diff(offsets[starts], append=offsets[-1])
            found.append({str(runs[n]): int(sizes[n]) for n in (0, int(sizes.argmax()), -1)})
    return found
