"""Holdout: under `--holdout-by`, where the held-out splits start in the order of the samples' keys.

Among the samples that tie on a key, it is the order of `row`.
"""

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks import selection
from hotset.pipeline.chunks.chunk import Chunk, ParsedLog
from hotset.pipeline.chunks.scatter import Ordering, Scatter
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.settings import DatasetSettings
from hotset.schemas import layout
from hotset.schemas.errors import InputError
from hotset.schemas.manifest import Split

_CHUNKS_IN_A_TASK = 4


def hold_out(build: Build, log: ParsedLog, settings: DatasetSettings) -> ParsedLog:
    """A tail needs nothing here, since `parse` splits by lines."""
    samples = log.splits["train"].samples
    held = math.floor(samples * Fraction(settings.holdout) + Fraction(1, 2))
    if not settings.is_scattered or not held:
        return log
    if held == samples:
        raise InputError(f"--holdout {settings.holdout} leaves none of the {samples:,} rows to train on.")
    by = settings.holdout_by
    slots = {column.name: slot for slot, column in enumerate(log.schema.columns)}
    ordering = Ordering(None if by == "random" else slots[by], settings.seed)
    tasks = [log.chunks[first : first + _CHUNKS_IN_A_TASK] for first in range(0, len(log.chunks), _CHUNKS_IN_A_TASK)]
    keys = selection.Numbers(partial(_keys_or_rows, ordering, None))
    keyed = selection.count(build, "holdout", keys, tasks)
    if keyed < held:
        raise InputError(
            f"--holdout {settings.holdout} is {held:,} samples, and only {keyed:,} have a value in the column {by}."
        )
    if keyed < samples:
        build.progress.warn(
            f"Warning: {samples - keyed:,} of {samples:,} samples have no {by}, and go to the training split."
        )

    sizes = dict(zip(layout.SPLITS, (samples - held, held // 2, held - held // 2), strict=True))
    firsts = []
    for split, before in (("validation", keyed - held), ("test", keyed - sizes["test"])):
        key = selection.select(build, f"{split} key", keys, tasks, before)
        rows = selection.Numbers(partial(_keys_or_rows, ordering, key.number), 0, log.train_end)
        firsts.append((key.number, selection.select(build, f"{split} row", rows, tasks, before - key.below).number))
    splits = {name: Split(0, log.train_end, size) for name, size in sizes.items()}
    return replace(log, splits=splits, scatter=Scatter(ordering, tuple(firsts)))


def _keys_or_rows(ordering: Ordering, tied: int | None, chunks: tuple[Chunk, ...]) -> NDArray[np.int64]:
    """The samples' keys; or, given a key, the `row` of the samples that tie on it."""
    found = []
    for chunk in chunks:
        row_numbers = chunk.select(chunk.first_row, chunk.end_row)[2]
        with chunk.open() as arrays:
            keys, present = ordering.keys(arrays.kept, 0, row_numbers)
        found.append(keys[present] if tied is None else row_numbers[present & (keys == tied)])
    return np.concatenate(found)
