"""From the rows' drift to the threshold that makes a share of the samples stale.

A sample is stale when at least alpha of its columns are, which is to say that its score, the alpha-th smallest
drift among them, is below the threshold. So the threshold for a share of samples is a quantile of scores.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.trainer.kernels.interface import PADDING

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


def scores(
    rows: NDArray[np.int64], starts: NDArray[np.int64], distance: NDArray[np.float32], alpha: int
) -> NDArray[np.float32]:
    """`starts` has each column's first place in `rows`. A list has the largest drift of its rows, or if empty none."""
    drifts = np.where(rows == PADDING, np.float32(0), distance.take(rows))
    if len(starts) < rows.shape[1]:
        drifts = np.maximum.reduceat(drifts, starts, axis=1)
    return np.sort(drifts, axis=1)[:, alpha - 1]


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
