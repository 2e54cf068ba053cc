"""Things of many sizes, laid end to end: the batches of a window, and the lists of a column."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class IdLists:
    """A list of ids for each sample. [7, 8], [] and [9] are the values 7 8 9 with the lengths 2 0 1."""

    values: NDArray[np.int32]
    lengths: NDArray[np.int32]

    @functools.cached_property
    def offsets(self) -> NDArray[np.int64]:
        """[samples + 1]: where each list starts in `values`."""
        return bounds_of(self.lengths)

    def __getitem__(self, which: slice | NDArray[Any]) -> "IdLists":
        lengths = self.lengths[which]
        if not isinstance(which, slice) or which.step is not None:
            return IdLists(self.values.take(ranges(self.offsets[:-1][which], lengths)), lengths)
        # A block is cut from its front again and again, and that must not add up the rest of it each time.
        start, stop, _ = which.indices(len(self.lengths))
        first = self.lengths[:start].sum()
        end = len(self.values) if stop == len(self.lengths) else first + lengths.sum()
        return IdLists(self.values[first:end], lengths)

    def padded(self, length: int, fill: int = 0) -> NDArray[np.int32]:
        """[samples, length]: each list, and then `fill`. No list may be longer."""
        ids = np.full((len(self.lengths), length), fill, self.values.dtype)
        ids[np.arange(length, dtype=np.int32) < self.lengths[:, None]] = self.values
        return ids


def join_lists(parts: Sequence[IdLists]) -> IdLists:
    return IdLists(np.concatenate([part.values for part in parts]), np.concatenate([part.lengths for part in parts]))


def bounds_of(sizes: Sequence[int] | NDArray[Any]) -> NDArray[np.int64]:
    """Where things of these sizes start when laid end to end, and where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def ranges(starts: NDArray[np.int64], sizes: NDArray[np.integer]) -> NDArray[np.int64]:
    """`range(start, start + size)` for each pair, laid end to end."""
    bounds = bounds_of(sizes)
    numbers = np.repeat(starts - bounds[:-1], sizes)
    numbers += np.arange(bounds[-1])
    return numbers
