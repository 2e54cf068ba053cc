"""Lookups: what one column of some samples asks of its table. Single values and lists take the same kernels.

The lists [7, 9], [] and [5] have the codes [7, 9, 5] and the owners [0, 0, 2].
"""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.jit import inlined, kernel

Codes: TypeAlias = NDArray[np.uint32]
Owners: TypeAlias = NDArray[np.uint32] | None


@dataclass(frozen=True)
class Lookups:
    """`codes` are ids, or a chunk's codes. `owners` has the sample of each, or is None where a sample has just one."""

    table: int
    codes: NDArray[Any]
    owners: Owners = None

    def codes_of(self, chosen: NDArray[np.bool_]) -> NDArray[Any]:
        """Given a flag for each sample."""
        return self.codes[chosen if self.owners is None else chosen[self.owners]]

    def count_cold(self, hot_rows: int, counts: NDArray[np.uint16]) -> None:
        """Add to each sample's count its ids that are not below `hot_rows`."""
        _count_cold(self.codes, self.owners, np.int32(hot_rows), counts)


def owners_of(lengths: NDArray[np.integer]) -> NDArray[np.uint32]:
    return np.arange(len(lengths), dtype=np.uint32).repeat(lengths)


@inlined
def owner(owners: Owners, lookup: int) -> Any:
    """Numba compiles each case apart, so single values pay nothing for it."""
    if owners is None:
        return lookup
    return owners[lookup]


@kernel
def _count_cold(ids: NDArray[np.int32], owners: Owners, hot_rows: np.int32, counts: NDArray[np.uint16]) -> None:
    for lookup in range(len(ids)):
        counts[owner(owners, lookup)] += ids[lookup] >= hot_rows
