"""The shards, a window at a time: their values, their kind, and that each sample is there once."""

import json
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.checks.audit import Audit
from hotset.pipeline.data.samples import Window, windows
from hotset.pipeline.data.vocabulary import read_checked
from hotset.pipeline.measure.levels import LEVELS, samples_by_level
from hotset.pipeline.measure.rows import RowTally
from hotset.pipeline.measure.samples import SampleCounter, SampleTally
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, StoreError
from hotset.schemas.manifest import Shard

_recounting = threading.Lock()


def check_shards(audit: Audit, rows: RowTally | None) -> tuple[list[SampleTally], NDArray[np.int64]]:
    """Fills `audit.recounted`. Returns the tallies, and the training samples at each level of `frequency`."""
    todo = windows(audit.samples)
    context = (audit, rows, audit.attempt(_rejected_row_numbers, audit))
    sizes = [window.lines for window in todo]
    found = audit.runner.map("shards", _check_window, context, todo, weights=sizes, unit="samples")
    return [tally for tally, _ in found if tally], np.sum([levels for _, levels in found], axis=0)


def _rejected_row_numbers(audit: Audit) -> NDArray[np.int64]:
    location = f"{audit.dataset}/{layout.REJECTED}"
    expected = sum(log.rejected for log in audit.manifest.inputs)
    if not expected:
        return np.empty(0, np.int64)
    try:
        with storage.open_read(location) as file:
            found = np.fromiter((json.loads(line)["row"] for line in file), np.int64)
    except StoreError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DatasetError(f"{location} is missing or damaged: {error}") from error
    audit.expect(len(found) == expected, layout.REJECTED, f"it has {len(found):,} rows, not {expected:,}")
    return found


def _check_window(
    context: tuple[Audit, RowTally | None, NDArray[np.int64] | None], window: Window
) -> tuple[SampleTally | None, NDArray[np.int64]]:
    audit, rows, rejected = context
    levels = np.zeros(LEVELS, np.int64)
    listed = audit.samples.shards_of(window)
    kinds = [arrays for shard in listed if (arrays := audit.attempt(_check_shard, audit, shard, window))]
    if len(kinds) < len(listed) or rejected is None:
        return None, levels

    gaps = rejected[(window.first_row <= rejected) & (rejected < window.end_row)]
    row_numbers = np.concatenate([gaps, *(arrays[0] for arrays in kinds)])
    times = np.bincount(row_numbers - window.first_row, minlength=window.lines)
    for wrong, fault in ((times == 0, "in no shard"), (times > 1, "there more than once")):
        first = wrong.argmax() + window.first_row
        audit.expect(not wrong.any(), window.split, f"{wrong.sum():,} samples are {fault}, first row {first}")
    if not rows:
        return None, levels

    counter = SampleCounter(audit.samples, window.split, rows.cuts, rows.hot_rows)
    for block in audit.samples.merge(window, kinds):
        counter.add(block, block.cold_lookups(rows.hot_rows))
        if window.split == "train":
            levels += samples_by_level([ids.reshape(-1, 1) for ids in block.ids], audit.stated)
            with _recounting:
                for recounted, ids in zip(audit.recounted, block.ids, strict=True):
                    np.add.at(recounted, ids, 1)
    return counter.tally, levels


def _check_shard(audit: Audit, shard: Shard, window: Window) -> list[NDArray[Any]] | None:
    """Its columns, if they are fit to count with."""
    audit.attempt(read_checked, audit.dataset, shard)
    if not audit.expect(shard.rows, shard.path, "it is empty"):
        return None
    arrays = audit.samples.read(shard)
    row_numbers = arrays[0]
    cold = np.zeros(shard.rows, np.bool_)
    sound = audit.expect((np.diff(row_numbers) >= 0).all(), shard.path, "its rows are out of order")
    tables = {table.name: table for table in audit.manifest.tables}
    ranges = {"row": (window.first_row, window.end_row), "label": (0, 2), "dense": (-3.5e38, 3.5e38)}
    for column, array in zip(audit.manifest.columns, arrays, strict=True):
        low, high = (0, tables[column.table].num_embeddings) if column.table else ranges[column.role]
        within = low <= array.min().item() <= array.max().item() < high
        sound &= audit.expect(within, shard.path, f"its column {column.name} has a value out of range")
        if column.table:
            cold |= array >= tables[column.table].hot_rows
    wrong = cold if shard.kind == "hot" else ~cold
    other = "cold" if shard.kind == "hot" else "hot"
    fault = f"{wrong.sum():,} {other} samples are in this {shard.kind} shard, first row {row_numbers[wrong.argmax()]}"
    audit.expect(not wrong.any(), shard.path, fault)
    return arrays if sound else None
