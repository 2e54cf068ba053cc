"""Pending lines: those that a parser has just put behind a batch's samples, before it is known which will stay.

At first each line has a *place* among them, whether it is good, bad or blank. Later steps find further faults, or
filter lines out, and `prune` closes the gaps. `places` then says which lines are left.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.parse.faults import Faults


@dataclass(frozen=True)
class Lists:
    """A list column: the keys of its entries, laid end to end, and the length of each list."""

    keys: NDArray[np.uint64]
    lengths: NDArray[np.int32]

    def where(self, kept: NDArray[np.bool_]) -> "Lists":
        return Lists(self.keys[kept.repeat(self.lengths)], self.lengths[kept])

    def last(self, count: int) -> "Lists":
        """The last entries of each list."""
        if self.lengths.max(initial=0) <= count:
            return self
        from_the_end = np.cumsum(self.lengths).repeat(self.lengths) - np.arange(len(self.keys))
        return Lists(self.keys[from_the_end <= count], np.minimum(self.lengths, count))


class Pending:
    """`faults`, `is_blank` and `lines_before` go by place. The last has one entry more, for the end.

    `unread` has the slots of lists and times whose keys still refer to their text.
    """

    def __init__(self, room: NDArray[np.uint64], size: int) -> None:
        self.size = size
        self.keys = room[:, :size]
        """[slots, the lines that are left]"""
        self.places = np.arange(size)
        self.faults = Faults(size)
        self.is_blank = np.zeros(size, np.bool_)
        self.lines_before = np.arange(size + 1)
        self.lists: dict[int, Lists] = {}
        self.unread: set[int] = set()

    def fail(self, faults: Faults) -> None:
        """`faults` are of the lines that are left."""
        self.faults.merge(faults, self.places)

    def prune(self, wanted: NDArray[np.bool_] | None = None) -> None:
        """Take out the bad and blank lines, and those of the rest that are not `wanted`."""
        if wanted is None and not self.faults and not self.is_blank.any():
            return
        kept = ((self.faults.numbers == 0) & ~self.is_blank)[self.places]
        if wanted is not None:
            kept &= wanted
        if not kept.all():
            _close_gaps(self.keys, np.flatnonzero(kept))
            self.lists = {slot: lists.where(kept) for slot, lists in self.lists.items()}
            self.places = self.places[kept]
            self.keys = self.keys[:, : len(self.places)]


@kernel
def _close_gaps(keys: NDArray[np.uint64], kept: NDArray[np.intp]) -> None:
    for slot in range(len(keys)):
        for index in range(len(kept)):
            keys[slot, index] = keys[slot, np.uint64(kept[index])]
