"""A tally of the rows' loads, in the bins that `Loads` keeps."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.data.loads import BIN_BITS, Loads
from hotset.pipeline.values import count_by, sum_by

_BINS = 64 << BIN_BITS


def tally_loads(loads: NDArray[np.int64]) -> NDArray[np.int64]:
    """[0 or 1, bin]: how many of these rows are in each bin, or the sum of their loads. Unused rows are in none."""
    loads = loads[loads > 0]
    # A float starts with its exponent, which is 1023 for 1.0, and goes on with the bits after the number's first.
    bins = (loads.astype(np.float64).view(np.int64) >> (52 - BIN_BITS)) - (1023 << BIN_BITS)
    return np.array([count_by(bins, _BINS), sum_by(bins, loads, _BINS)])


def add_up_loads(tallies: Iterable[NDArray[np.int64]], free_samples: int) -> Loads:
    rows, sums = sum(tallies, np.zeros((2, _BINS), np.int64))
    bins = np.flatnonzero(rows)[::-1]
    least = tuple(map(_least_load, bins.tolist()))
    return Loads(free_samples, least, tuple(rows[bins].tolist()), tuple(sums[bins].tolist()))


def _least_load(bin_number: int) -> int:
    exponent, step = divmod(bin_number, 1 << BIN_BITS)
    return (((1 << BIN_BITS) + step) << exponent) >> BIN_BITS
