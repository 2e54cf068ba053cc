"""The shards, a range of lines at a time: their values, their kind, and that each sample is there once."""

import collections
import itertools
import json
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.shards.blocks import lookups_in
from hotset.pipeline.shards.row_tally import RowTally
from hotset.pipeline.shards.sample_tally import SampleCounter, SampleTally
from hotset.pipeline.shards.samples import Window, windows
from hotset.pipeline.tools.verify.audit import Audit
from hotset.pipeline.vocab.levels import LEVELS, samples_by_level
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, StoreError
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import as_numpy, read_checked

_recounting = threading.Lock()


@dataclass(frozen=True)
class _Checked:
    """`gaps` counts for each input the lines that are neither samples nor rejected. It is None if a shard is unfit."""

    tallies: list[SampleTally]
    levels: NDArray[np.int64]
    gaps: collections.Counter[int] | None


def check_shards(audit: Audit, rows: RowTally | None) -> tuple[list[SampleTally], NDArray[np.int64]]:
    """Fills `audit.recounted`. Returns the tallies, and the training samples at each level of `frequency`."""
    by_lines: dict[tuple[int, int], list[Window]] = {}  # scattered splits share their lines
    for window in windows(audit.samples):
        by_lines.setdefault((window.first_row, window.end_row), []).append(window)
    check_lines = partial(_check_lines, audit, rows, audit.attempt(_rejected_row_numbers, audit))
    sizes = [end - first for first, end in by_lines]
    found = audit.runner.map("shards", check_lines, list(by_lines.values()), weights=sizes, unit="samples")

    bounds = [0, *itertools.chain.from_iterable(sorted(by_lines)), sum(log.rows for log in audit.manifest.inputs)]
    audit.expect(
        bounds[::2] == bounds[1::2], layout.MANIFEST, "the `splits` do not cover each line of the `inputs` once"
    )
    if all(each.gaps is not None for each in found):
        _check_filtered(audit, sum((each.gaps for each in found if each.gaps), collections.Counter()))
    return [tally for each in found for tally in each.tallies], np.sum([each.levels for each in found], axis=0)


def _check_filtered(audit: Audit, gaps: collections.Counter[int]) -> None:
    """Which lines `where` left out is not stored, but how many is."""
    for index, log in enumerate(audit.manifest.inputs):
        fault = f"{gaps[index]:,} lines of {log.path} are in no shard, and {log.filtered:,} were filtered"
        audit.expect(not log.filtered or gaps[index] == log.filtered, layout.MANIFEST, fault)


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


def _check_lines(
    audit: Audit, rows: RowTally | None, rejected: NDArray[np.int64] | None, alike: list[Window]
) -> _Checked:
    """The windows are of the same lines."""
    tallies = []
    levels = np.zeros(LEVELS, np.int64)
    row_numbers = []
    sound = True
    for window in alike:
        listed = audit.samples.shards_of(window)
        kinds = [arrays for shard in listed if (arrays := audit.attempt(_check_shard, audit, shard, window))]
        sound &= len(kinds) == len(listed)
        row_numbers += [arrays[0] for arrays in kinds]
        if sound and rows:
            tallies.append(_tally(audit, rows, window, kinds, levels))
    if not sound or rejected is None:
        return _Checked([], levels, None)
    row_numbers.append(rejected[(alike[0].first_row <= rejected) & (rejected < alike[0].end_row)])
    return _Checked(tallies, levels, _check_once(audit, alike, np.concatenate(row_numbers)))


def _check_once(audit: Audit, alike: list[Window], row_numbers: NDArray[np.int64]) -> collections.Counter[int]:
    """Returns how many lines of each input are not among `row_numbers`."""
    first_row = alike[0].first_row
    times = np.bincount(row_numbers - first_row, minlength=alike[0].lines)
    absent = np.flatnonzero(times == 0) + first_row
    inputs = audit.manifest.inputs
    sources = np.searchsorted([log.first_row for log in inputs], absent, side="right") - 1
    lost = absent[~np.isin(sources, [index for index, log in enumerate(inputs) if log.filtered])]
    repeated = np.flatnonzero(times > 1) + first_row
    place = ", ".join(window.split for window in alike)
    for wrong, fault in ((lost, "in no shard"), (repeated, "there more than once")):
        if len(wrong):
            audit.expect(False, place, f"{len(wrong):,} samples are {fault}, first row {wrong[0]}")
    indices, counts = np.unique(sources, return_counts=True)
    return collections.Counter(dict(zip(indices.tolist(), counts.tolist(), strict=True)))


def _tally(
    audit: Audit, rows: RowTally, window: Window, kinds: list[list[Any]], levels: NDArray[np.int64]
) -> SampleTally:
    """Training samples are also added to `levels`, and to `audit.recounted`."""
    counter = SampleCounter(audit.samples, window.split, rows.cuts, rows.hot_rows)
    for block in audit.samples.merge(window, kinds):
        counter.add(block, block.cold_lookups(rows.hot_rows))
        if window.split == "train":
            levels += samples_by_level(len(block), *audit.as_entries(itertools.chain.from_iterable(block.lookups)))
            with _recounting:
                for column in itertools.chain.from_iterable(block.lookups):
                    np.add.at(audit.recounted[column.table], column.codes, 1)
    return counter.tally


def _check_shard(audit: Audit, shard: Shard, window: Window) -> list[Any] | None:
    """Its columns, if they are fit to count with."""
    audit.attempt(read_checked, audit.dataset, shard)
    if not audit.expect(shard.rows, shard.path, "it is empty"):
        return None
    arrays = audit.samples.read(shard)
    row_numbers = arrays[0]
    cold_lookups = np.zeros(shard.rows, np.uint16)
    sound = audit.expect((np.diff(row_numbers) >= 0).all(), shard.path, "its rows are out of order")
    tables = {table.name: table for table in audit.manifest.tables}
    ranges = {
        "row": (window.first_row, window.end_row),
        "label": (0, 2),
        "dense": (-3.5e38, 3.5e38),
        "weight": (0, 3.5e38),
    }
    for column, array in zip(audit.manifest.columns, arrays, strict=True):
        if column.role == "keep":
            continue
        if column.role == "list":
            fits = as_numpy(array.value_lengths()).max() <= column.max_length
            sound &= audit.expect(fits, shard.path, f"its column {column.name} has a list beyond its max_length")
        if column.table:
            lookups = lookups_in(array, 0)
            lookups.count_cold(tables[column.table].hot_rows, cold_lookups)
            array = lookups.codes
        numbers = as_numpy(array) if column.role == "weight" else array
        low, high = (0, tables[column.table].num_embeddings) if column.table else ranges[column.role]
        within = not len(numbers) or low <= numbers.min().item() <= numbers.max().item() < high
        sound &= audit.expect(within, shard.path, f"its column {column.name} has a value out of range")
    wrong = cold_lookups > 0 if shard.kind == "hot" else cold_lookups == 0
    other = "cold" if shard.kind == "hot" else "hot"
    fault = f"{wrong.sum():,} {other} samples are in this {shard.kind} shard, first row {row_numbers[wrong.argmax()]}"
    audit.expect(not wrong.any(), shard.path, fault)
    return arrays if sound else None
