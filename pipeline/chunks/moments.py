"""The mean and the deviation of floats, from exact sums, which do not depend on how the floats are grouped."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.values import sum_by

_UNIT_BITS = 1126
"""Every float is a whole number of units of 2 to the minus this."""
_LIMB_BITS = 18
"""Three limbs hold a float's 53 bits, and a chunk's sum of products of two fits 64."""


@dataclass(frozen=True)
class Moments:
    """How many numbers there are, their sum in units, and the sum of their squares in squared units."""

    count: int
    total: int
    squares: int

    @classmethod
    def of(cls, numbers: NDArray[np.float64], counts: NDArray[np.int64]) -> "Moments":
        """Each of the numbers stands so many times."""
        fractions, exponents = np.frexp(numbers)
        whole = np.ldexp(np.abs(fractions), 53).astype(np.int64)
        shifts = exponents + (_UNIT_BITS - 53)
        limbs = {place: whole >> place & (1 << _LIMB_BITS) - 1 for place in range(0, 53, _LIMB_BITS)}
        signed = np.where(numbers < 0, -counts, counts)
        total = sum(_shifted_sum(limb * signed, shifts) << place for place, limb in limbs.items())
        pairs = itertools.product(limbs, repeat=2)
        squares = sum(
            _shifted_sum(limbs[one] * limbs[other] * counts, 2 * shifts) << one + other for one, other in pairs
        )
        return cls(int(counts.sum()), total, squares)


def _shifted_sum(amounts: NDArray[np.int64], shifts: NDArray[np.int32]) -> int:
    """The sum of `amounts << shifts`, without a bound."""
    sums = sum_by(shifts, amounts, int(shifts.max(initial=0)) + 1)
    return sum(int(sums[shift]) << shift for shift in np.flatnonzero(sums).tolist())


def mean_and_deviation(parts: Iterable[Moments]) -> tuple[float, float]:
    """The deviation is that of the numbers themselves, not an estimate for others. Without any, both are 0."""
    count, total, squares = map(sum, zip((0, 0, 0), *(vars(part).values() for part in parts), strict=True))
    scale = max(count, 1) << _UNIT_BITS
    return float(Fraction(total, scale)), float(Fraction(math.isqrt(count * squares - total**2), scale))
