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
from hotset.pipeline.values import sum_by

_DIVIDED_COUNTS = 8
_TABLE_GROUPS = 32
_STEPS = np.unique(np.round(_DIVIDED_COUNTS * 2 ** (np.arange(160) / 4)).astype(np.int64) + 1)
_LEAST_MERIT = np.concatenate([np.arange(_TABLE_GROUPS, _STEPS[0] * _TABLE_GROUPS), _STEPS * _TABLE_GROUPS])
_RESERVED = np.iinfo(np.int64).max

LEVELS = len(_LEAST_MERIT)


def levels_of(counts: NDArray[np.int64], table: int, tables: int) -> NDArray[np.intp]:
    """The level of rows with these counts. The highest level is hot first; reserved rows (count 0) are in it."""
    return _level(_merits(counts, table, tables))


def samples_by_level(
    samples: int, lookups: Sequence[Sequence[Lookups]], counts: Sequence[NDArray[np.int64]]
) -> NDArray[np.int64]:
    """`lookups` has all columns, in the order of their tables. Those of `lookups[n]` index `counts[n]`."""
    worst = np.full(samples, _RESERVED)
    tables = lookups[-1][-1].table + 1
    for columns, own_counts in zip(lookups, counts, strict=True):
        for column in columns:
            _lower(column.codes, column.owners, own_counts, _tie_break(column.table, tables), worst)
    merits, amounts = np.unique(worst, return_counts=True)
    return sum_by(_level(merits), amounts, LEVELS)


def _tie_break(table: int, tables: int) -> int:
    return _TABLE_GROUPS - 1 - table * _TABLE_GROUPS // tables


def _merits(counts: NDArray[np.int64], table: int, tables: int) -> NDArray[np.int64]:
    return np.where(counts > 0, counts * _TABLE_GROUPS + _tie_break(table, tables), _RESERVED)


def _level(merits: NDArray[np.int64]) -> NDArray[np.intp]:
    return _LEAST_MERIT.searchsorted(merits, side="right") - 1


@kernel
def _lower(
    codes: NDArray[Any], owners: Owners, counts: NDArray[np.int64], tie_break: int, worst: NDArray[np.int64]
) -> None:
    for lookup in range(len(codes)):
        count = counts[np.uint32(codes[lookup])]
        sample = owner(owners, lookup)
        worst[sample] = min(worst[sample], count * _TABLE_GROUPS + tie_break if count else _RESERVED)
