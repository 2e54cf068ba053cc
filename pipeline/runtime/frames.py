"""Polars frames on their way between tasks: each task spills its rows in groups, and others gather ranges of groups."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.runtime.spill import Array, open_spill
from hotset.pipeline.settings import fingerprint
from hotset.schemas.shards import as_arrow

_TEXT_OVERHEAD_BYTES = 16


@dataclass(frozen=True)
class _Column:
    """For a list, `values` are the bounds between its `entries`."""

    values: Array
    nulls: Array | None
    entries: "_Column | None"

    @classmethod
    def of(cls, column: pl.Series) -> "_Column":
        if column.dtype == pl.List:
            lists = column.rechunk().to_arrow()
            bounds = np.append(0, np.cumsum(column.list.len().fill_null(0).to_numpy(), dtype=np.int64))
            return cls(bounds, None, cls.of(pl.Series(lists.flatten())))
        return cls(as_values(column), column.is_null().to_numpy() if column.has_nulls() else None, None)

    def read(self, start: int, stop: int) -> pa.Array:
        if self.entries:
            bounds = self.values[start : stop + 1]
            return pa.LargeListArray.from_arrays(as_arrow(bounds - bounds[0]), self.entries.read(bounds[0], bounds[-1]))
        stored = self.values[start:stop]
        if self.nulls:
            return values.with_nulls(stored, ~self.nulls[start:stop])
        return as_arrow(stored) if isinstance(stored, np.ndarray) else stored


@dataclass(frozen=True)
class Frame:
    """Rows in order of their groups. `starts` is where each group starts, and the last one ends."""

    starts: Array
    columns: Sequence[_Column]

    @classmethod
    def of(cls, frame: pl.DataFrame, starts: NDArray[np.int64]) -> "Frame":
        return cls(starts, [_Column.of(column) for column in frame])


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
    for column in frame.select(pl.selectors.list()):
        ends = np.cumsum(column.list.len().fill_null(0).to_numpy(), dtype=np.int64)
        running = np.append(0, np.cumsum(row_bytes(pl.Series(column.rechunk().to_arrow().flatten()).to_frame())))
        sizes += np.diff(running[ends], prepend=0)
    return sizes


def group_bytes(frame: pl.DataFrame, starts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The sum of `row_bytes` for each group, given where each starts and the last one ends."""
    return np.diff(np.append(0, np.cumsum(row_bytes(frame)))[starts])


def random_keys(numbers: NDArray[np.int64], purpose: str, seed: int) -> NDArray[np.uint64]:
    """Keys to shuffle by. Different numbers get different keys, whichever task holds them."""
    salt = np.uint64(int(fingerprint(purpose, seed)[:16], 16))
    return values.scramble(values.scramble(numbers.astype(np.uint64)) ^ salt)


def gather_frame(locations: Iterable[str], groups: range, types: pl.Schema) -> pl.DataFrame:
    """The rows that some spills have in a range of groups, spill by spill."""
    pieces = []
    for location in locations:
        with open_spill(location, Frame) as frame:
            starts = frame.starts[groups.start : groups.stop + 1]
            pieces.append([frame.columns[index].read(starts[0], starts[-1]) for index in range(len(types))])
    columns = [pl.Series(pa.concat_arrays(own)) for own in zip(*pieces, strict=True)]
    return pl.DataFrame(dict(zip(types, columns, strict=True))).cast(types)


def cut_evenly(sizes: NDArray[np.int64], target: int) -> list[range]:
    """Ranges of neighbours whose sizes add up to about `target` each. None adds up to 0."""
    ends = np.cumsum(sizes)
    total = int(ends[-1])
    count = -(-total // target)
    stops = ends.searchsorted([-(-total * n // count) for n in range(1, count + 1)]) + 1
    return [range(start, stop) for start, stop in itertools.pairwise([0, *np.unique(stops).tolist()])]


def size_of(groups: Sequence[range], sizes: NDArray[np.int64]) -> list[int]:
    return [int(sizes[own.start : own.stop].sum()) for own in groups]
