"""Polars frames on their way between tasks: each task spills its rows in groups, and others gather ranges of groups."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.runtime.spill import Array, Spills
from hotset.pipeline.settings import fingerprint

_TEXT_OVERHEAD_BYTES = 16


@dataclass(frozen=True)
class _Column:
    values: Array
    nulls: Array | None


@dataclass(frozen=True)
class Frame:
    """Rows in order of their groups. `starts` is where each group starts, and the last one ends."""

    starts: Array
    columns: Sequence[_Column]

    @classmethod
    def of(cls, frame: pl.DataFrame, starts: NDArray[np.int64]) -> "Frame":
        nulls = [column.is_null().to_numpy() if column.has_nulls() else None for column in frame]
        return cls(starts, list(map(_Column, map(as_values, frame), nulls)))


def as_values(column: pl.Series) -> values.Values:
    """A column as NumPy's numbers or Arrow's strings, in which a null is 0 or empty."""
    if column.dtype == pl.String:
        return column.fill_null("").rechunk().to_arrow().cast(pa.large_string())
    return column.to_physical().fill_null(0).to_numpy()


def row_bytes(frame: pl.DataFrame) -> NDArray[np.int64]:
    """About the memory that each row takes. It depends on the row alone, so files may be cut by it."""
    sizes = np.full(frame.height, 8 * frame.width, np.int64)
    for column in frame.select(pl.selectors.string()):
        sizes += column.str.len_bytes().fill_null(0).to_numpy() + _TEXT_OVERHEAD_BYTES
    return sizes


def random_keys(numbers: NDArray[np.int64], purpose: str, seed: int) -> NDArray[np.uint64]:
    """Keys to shuffle by. Different numbers get different keys, whichever task holds them."""
    salt = np.uint64(int(fingerprint(purpose, seed)[:16], 16))
    return values.scramble(values.scramble(numbers.astype(np.uint64)) ^ salt)


def gather_frame(spills: Spills[Frame], tasks: Iterable[int], groups: range, types: pl.Schema) -> pl.DataFrame:
    """The rows that some tasks spilled in a range of groups, task by task."""
    pieces = []
    for task in tasks:
        with spills.open(task) as frame:
            starts = frame.starts[groups.start : groups.stop + 1]
            pieces.append([_read_column(frame.columns[index], starts[0], starts[-1]) for index in range(len(types))])
    columns = []
    for (name, dtype), own in zip(types.items(), zip(*pieces, strict=True), strict=True):
        column = pl.Series(name, values.concatenate([found for found, _ in own])).cast(dtype)
        nulls = np.flatnonzero(np.concatenate([is_null for _, is_null in own]))
        columns.append(column.scatter(nulls, None) if len(nulls) else column)
    return pl.DataFrame(columns)


def _read_column(column: _Column, start: int, stop: int) -> tuple[values.Values, NDArray[np.bool_]]:
    return column.values[start:stop], column.nulls[start:stop] if column.nulls else np.zeros(stop - start, bool)


def cut_evenly(sizes: NDArray[np.int64], target: int) -> list[range]:
    """Ranges of neighbours whose sizes add up to about `target` each. None adds up to 0."""
    ends = np.cumsum(sizes)
    total = int(ends[-1])
    count = -(-total // target)
    stops = ends.searchsorted([-(-total * n // count) for n in range(1, count + 1)]) + 1
    return [range(start, stop) for start, stop in itertools.pairwise([0, *np.unique(stops).tolist()])]


def size_of(groups: Sequence[range], sizes: NDArray[np.int64]) -> list[int]:
    return [int(sizes[own.start : own.stop].sum()) for own in groups]
