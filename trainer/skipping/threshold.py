"""From the rows' drift to each sample's chance of being dropped.

A sample is stale when at least alpha of its rows are, which is to say that its score, the alpha-th smallest
drift among its rows, is below the threshold. So the threshold for a share of samples is a quantile of scores.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray

_Z_95 = 1.96


@dataclass(frozen=True)
class Threshold:
    """Scores below `value` are stale, and so is `tie_share` of those equal to it.

    `low` to `high` is the 95% interval of the quantile that `value` estimates. `share` of the scores are
    stale, which is less than was asked for if too few are finite.
    """

    value: float
    tie_share: float
    low: float
    high: float
    share: float


def scores(rows: NDArray[np.int64], distance: NDArray[np.float32], alpha: int) -> NDArray[np.float32]:
    return np.partition(distance[rows], alpha - 1, axis=1)[:, alpha - 1]


def find(sample: NDArray[np.float32], share: float) -> Threshold | None:
    """The threshold for `share` of the population that `sample` is drawn from. None if no score is finite."""
    finite, size = np.sort(sample[np.isfinite(sample)]), len(sample)
    if not len(finite):
        return None
    wanted = min(max(round(share * size), 1), len(finite))
    spread = _Z_95 * math.sqrt(wanted * (1 - wanted / size))
    ranks = np.array([math.floor(wanted - spread), math.ceil(wanted), math.ceil(wanted + spread) + 1])
    low, value, high = finite[ranks.clip(1, len(finite)) - 1]
    below, not_above = (int(np.searchsorted(finite, value, side)) for side in ("left", "right"))
    return Threshold(float(value), (wanted - below) / (not_above - below), float(low), float(high), wanted / size)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def staleness(
    ids: NDArray[np.int32],
    hot_offsets: NDArray[np.int64],
    candidates: NDArray[np.bool_],
    distance: NDArray[np.float32],
    alpha: int,
    value: float,
    tie_share: float,
) -> NDArray[np.float64]:
    """For hot candidates: 1 where the score is below `value`, and `tie_share` where equal. Otherwise 0."""
    result = np.zeros(len(ids))
    for sample in np.flatnonzero(candidates):
        below = not_above = 0
        for t in range(len(hot_offsets)):
            drift = distance[hot_offsets[t] + ids[sample, t]]
            below += drift < value
            not_above += drift <= value
        if not_above >= alpha:
            result[sample] = 1.0 if below >= alpha else tie_share
    return result


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def all_below(ids: NDArray[np.int32], limits: NDArray[np.int64]) -> NDArray[np.bool_]:
    result = np.empty(len(ids), np.bool_)
    for sample in range(len(ids)):
        inside = True
        for t in range(len(limits)):
            inside &= (ids[sample, t] >= 0) & (ids[sample, t] < limits[t])
        result[sample] = inside
    return result


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def coin(rows: NDArray[np.int64], seed: int, toss: int) -> NDArray[np.float64]:
    """A number in [0, 1) for each sample: a hash, so that neither batching nor resuming changes it."""
    x = np.zeros(len(rows), np.uint64)
    for part in (np.full(len(rows), seed), np.full(len(rows), toss), rows.astype(np.int64)):
        x = (x + part.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)  # SplitMix64's constants
        x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        x ^= x >> np.uint64(31)
    return (x >> np.uint64(11)) * 2.0**-53
