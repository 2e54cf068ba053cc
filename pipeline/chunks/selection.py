"""The number at a given place in the rising order of many tasks' numbers, without sorting them.

It is a radix selection: each pass over the numbers narrows the range of the one sought a thousandfold.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.runtime.runner import Runner

_DIGIT_BITS = 10
_LEAST = -(2**63)
_GREATEST = 2**63 - 1


@dataclass(frozen=True)
class Numbers:
    """`of(task)` gives a task's numbers. Only those from `low` to `high` count."""

    of: Callable[[Any], NDArray[np.int64]]
    low: int = _LEAST
    high: int = _GREATEST

    @property
    def shift(self) -> int:
        return max((self.high - self.low).bit_length() - _DIGIT_BITS, 0)


@dataclass(frozen=True)
class Selected:
    """A number, how many are `below` it, and how many `equal` it."""

    number: int
    below: int
    equal: int


@dataclass(frozen=True)
class _Found:
    """How many numbers have each leading digit, and their extremes."""

    counts: NDArray[np.int64]
    least: int
    greatest: int


def count(runner: Runner, name: str, numbers: Numbers, tasks: Sequence[Any]) -> int:
    return sum(int(found.counts.sum()) for found in runner.map(name, partial(_survey, numbers), tasks))


def select(runner: Runner, name: str, numbers: Numbers, tasks: Sequence[Any], place: int) -> Selected:
    """`place` counts from 0."""
    below = 0
    turn = 0
    while True:
        turn += 1
        found = runner.map(f"{name} {turn}", partial(_survey, numbers), tasks)
        counts = np.sum([each.counts for each in found], axis=0)
        digit = int(counts.cumsum().searchsorted(place - below, side="right"))
        below += int(counts[:digit].sum())
        low = numbers.low + (digit << numbers.shift)
        high = min(low + (1 << numbers.shift) - 1, max(each.greatest for each in found))
        numbers = replace(numbers, low=max(low, min(each.least for each in found)), high=high)
        if numbers.low == numbers.high:
            return Selected(numbers.low, below, int(counts[digit]))


def _survey(numbers: Numbers, task: Any) -> _Found:
    own = numbers.of(task)
    own = own[(numbers.low <= own) & (own <= numbers.high)]
    digits = (own - numbers.low).view(np.uint64) >> numbers.shift  # the difference may need all 64 bits
    counts = values.count_by(digits, 1 << _DIGIT_BITS)
    return _Found(counts, int(own.min(initial=_GREATEST)), int(own.max(initial=_LEAST)))
