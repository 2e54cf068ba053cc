"""Holdout: under `--holdout-by`, where the held-out splits start in the order of the samples' keys.

Nothing is sorted. It is a radix selection: each pass over the keys narrows the range of the one sought a thousandfold.
Among the samples that tie on that key, `row` is then found in the same way.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.data.chunks import Chunk, ParsedLog
from hotset.pipeline.data.scatter import Ordering, Scatter
from hotset.pipeline.runtime.build import Build
from hotset.pipeline.runtime.spill import Spill
from hotset.pipeline.settings import DatasetSettings
from hotset.schemas import layout
from hotset.schemas.errors import InputError
from hotset.schemas.manifest import Split

_DIGIT_BITS = 10
_CHUNKS_IN_A_TASK = 8
_LEAST = -(2**63)
_GREATEST = 2**63 - 1


@dataclass(frozen=True)
class _Search:
    """For a key from `low` to `high`; or, given the key that they are `tied` on, for a `row`."""

    ordering: Ordering
    tied: int | None = None
    low: int = _LEAST
    high: int = _GREATEST

    @property
    def shift(self) -> int:
        return max((self.high - self.low).bit_length() - _DIGIT_BITS, 0)


@dataclass(frozen=True)
class _Found:
    """The numbers in a search's range: how many have each leading digit, and their extremes."""

    counts: NDArray[np.int64]
    least: int
    greatest: int


def hold_out(build: Build, log: ParsedLog, settings: DatasetSettings) -> ParsedLog:
    """A tail needs nothing here, since `parse` splits by lines."""
    samples = log.splits["train"].samples
    held = math.floor(samples * Fraction(settings.holdout) + Fraction(1, 2))
    if not settings.is_scattered or not held:
        return log
    if held == samples:
        raise InputError(f"--holdout {settings.holdout} leaves none of the {samples:,} rows to train on.")
    by = settings.holdout_by
    ordering = Ordering(None if by == "random" else log.schema.slot_of_name[by.lower()], settings.seed)
    keyed = int(_survey(build, log, "holdout", _Search(ordering)).counts.sum())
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
        key, tied_before = _select(build, log, f"{split} key", _Search(ordering), before)
        row, _ = _select(build, log, f"{split} row", _Search(ordering, key, 0, log.train_end), tied_before)
        firsts.append((key, row))
    splits = {name: Split(0, log.train_end, size) for name, size in sizes.items()}
    return replace(log, splits=splits, scatter=Scatter(ordering, tuple(firsts)))


def _select(build: Build, log: ParsedLog, name: str, search: _Search, before: int) -> tuple[int, int]:
    """The number that has so many `before` it in rising order, and how many of those are equal to it."""
    turn = 0
    while search.low < search.high:
        turn += 1
        found = _survey(build, log, f"{name} {turn}", search)
        digit = int(found.counts.cumsum().searchsorted(before, side="right"))
        before -= int(found.counts[:digit].sum())
        low = search.low + (digit << search.shift)
        search = replace(search, low=max(low, found.least), high=min(low + (1 << search.shift) - 1, found.greatest))
    return search.low, before


def _survey(build: Build, log: ParsedLog, name: str, search: _Search) -> _Found:
    groups = [log.chunks[first : first + _CHUNKS_IN_A_TASK] for first in range(0, len(log.chunks), _CHUNKS_IN_A_TASK)]
    return _merged(build.map(name, _survey_chunks, search, groups))


def _survey_chunks(search: _Search, chunks: tuple[Chunk, ...]) -> _Found:
    found = []
    for chunk in chunks:
        row_numbers = chunk.select(chunk.first_row, chunk.end_row)[2]
        with Spill(chunk.location) as spill:
            keys, present = search.ordering.keys(spill, 0, row_numbers)
        numbers = keys[present] if search.tied is None else row_numbers[present & (keys == search.tied)]
        numbers = numbers[(search.low <= numbers) & (numbers <= search.high)]
        digits = (numbers - search.low).view(np.uint64) >> search.shift  # the difference may need all 64 bits
        counts = values.count_by(digits, 1 << _DIGIT_BITS)
        found.append(_Found(counts, int(numbers.min(initial=_GREATEST)), int(numbers.max(initial=_LEAST))))
    return _merged(found)


def _merged(found: list[_Found]) -> _Found:
    counts = np.sum([each.counts for each in found], axis=0)
    return _Found(counts, min(each.least for each in found), max(each.greatest for each in found))
