"""A draft: the lines that a reader has just put behind a batch's samples, before it is known which will stay.

At first each line has a *place* in the draft, whether it is good, bad or blank. Later steps find further faults, or
filter lines out, and `prune` closes the gaps. `places` then says which lines are left.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.logs.plain import BadLine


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


class Draft:
    """`faults`, `blanks` and `line_breaks` go by place. `finished` has the slots whose keys stand for no text now."""

    def __init__(self, room: NDArray[np.uint64]) -> None:
        self.room = room
        self.size = 0
        self.faults: dict[int, BadLine] = {}
        self.blanks: list[int] = []
        self.line_breaks: dict[int, int] = {}
        self.lists: dict[int, Lists] = {}
        self.finished: set[int] = set()
        self._places: NDArray[np.int64] | None = None

    @property
    def places(self) -> NDArray[np.int64]:
        return np.arange(self.size) if self._places is None else self._places

    @property
    def keys(self) -> NDArray[np.uint64]:
        """[slots, the lines that are left]"""
        return self.room[:, : self.size if self._places is None else len(self._places)]

    def fail(self, index: int, fault: BadLine) -> None:
        """`index` counts the lines that are left. A line's first fault is the one that is told."""
        self.faults.setdefault(index if self._places is None else int(self._places[index]), fault)

    def cut(self, size: int) -> None:
        """Leave the lines from that place on for the next draft."""
        self._places = self.places[self.places < size]
        self.size = size
        self.faults = {place: fault for place, fault in self.faults.items() if place < size}
        self.blanks = [place for place in self.blanks if place < size]

    def lines_before(self) -> NDArray[np.int64]:
        """How many lines of the log lie before each place, and before the draft's end."""
        lines = np.ones(self.size + 1, np.int64)
        lines[0] = 0
        places, line_breaks = np.array([list(self.line_breaks), list(self.line_breaks.values())], np.int64)
        lines[places[places < self.size] + 1] += line_breaks[places < self.size]
        return lines.cumsum()

    def prune(self, wanted: NDArray[np.bool_] | None = None) -> None:
        """Take out the bad and blank lines, and those of the rest that are not `wanted`."""
        if wanted is None and not self.faults and not self.blanks:
            return
        sound = np.ones(self.size, np.bool_)
        sound[[*self.faults, *self.blanks]] = False
        kept = sound[self.places] if wanted is None else sound[self.places] & wanted
        if not kept.all():
            _close_gaps(self.keys, np.flatnonzero(kept))
            self.lists = {slot: lists.where(kept) for slot, lists in self.lists.items()}
            self._places = self.places[kept]


@kernel
def _close_gaps(keys: NDArray[np.uint64], kept: NDArray[np.intp]) -> None:
    for slot in range(len(keys)):
        for index in range(len(kept)):
            keys[slot, index] = keys[slot, np.uint64(kept[index])]
