"""What `frequency` would have given, without ranking the rows a second time.

Rows fall into *levels* that its order never interleaves. Counting the rows at each level, and the samples whose
worst row is at that level, gives exact points of its curve. Most rows have the lowest few counts, and there
ties go by table, so those counts are also divided by table.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.chunks.lookups import Lookups, Owners, owner
from hotset.pipeline.jit import kernel
from hotset.pipeline.values import count_by

_DIVIDED_COUNTS = 8
_TABLE_GROUPS = 32
_STEPS = np.unique(np.round(_DIVIDED_COUNTS * 2 ** (np.arange(160) / 4)).astype(np.int64) + 1)
_DIVIDED_LEVELS = _DIVIDED_COUNTS * _TABLE_GROUPS
_RESERVED = np.uint16(_DIVIDED_LEVELS + (len(_STEPS) - 1) * _TABLE_GROUPS)

LEVELS = _DIVIDED_LEVELS + len(_STEPS)


def levels_of(counts: NDArray[np.int64], table: int, tables: int) -> NDArray[np.intp]:
    """The level of rows with these counts. The highest level is hot first; reserved rows (count 0) are in it."""
    return _level(_merits(counts) + _tie_break(table, tables))


def samples_by_level(
    samples: int, lookups: Sequence[Sequence[Lookups]], counts: Sequence[NDArray[np.int64]]
) -> NDArray[np.int64]:
    """`lookups` has all columns, in the order of their tables. Those of `lookups[n]` index `counts[n]`."""
    worst = np.full(samples, _RESERVED)
    tables = lookups[-1][-1].table + 1
    for columns, own_counts in zip(lookups, counts, strict=True):
        merits = _SMALL_MERITS.take(own_counts, mode="clip")
        large = np.flatnonzero(own_counts >= len(_SMALL_MERITS))
        if len(large):
            merits[large] = _merits(own_counts[large])
        for column in columns:
            _lower(column.codes, column.owners, merits, _tie_break(column.table, tables), worst)
    return count_by(_level(worst), LEVELS)


def _tie_break(table: int, tables: int) -> int:
    return _TABLE_GROUPS - 1 - table * _TABLE_GROUPS // tables


def _merits(counts: NDArray[np.int64]) -> NDArray[np.uint16]:
    """Numbers that order the counts as far as levels do, with room between them for the tie breaks."""
    places = np.where(counts > _DIVIDED_COUNTS, _DIVIDED_COUNTS + _STEPS.searchsorted(counts, side="right"), counts) - 1
    return np.where(counts > 0, places * _TABLE_GROUPS, _RESERVED).astype(np.uint16)


_SMALL_MERITS = _merits(np.arange(1 << 14))


def _level(merits: NDArray[np.uint16]) -> NDArray[np.intp]:
    undivided = _DIVIDED_LEVELS + (merits.astype(np.intp) - _DIVIDED_LEVELS) // _TABLE_GROUPS
    return np.where(merits < _DIVIDED_LEVELS, merits, undivided)


@kernel
def _lower(
    codes: NDArray[Any], owners: Owners, merits: NDArray[np.uint16], tie_break: int, worst: NDArray[np.uint16]
) -> None:
    for lookup in range(len(codes)):
        sample = owner(owners, lookup)
        worst[sample] = min(worst[sample], np.uint16(merits[np.uint32(codes[lookup])] + tie_break))
