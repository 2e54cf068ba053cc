"""The tuned table work against NumPy."""

import numpy as np
import pytest

from hotset.pipeline import values
from hotset.pipeline.parse.kernels import MISSING


@pytest.mark.parametrize("size", [0, 1, 300_000])
@pytest.mark.parametrize(("spread", "shift"), [(3, 0), (200_000, 0), (200_000, 40), (2**64, 0)])
def test_factorize(size, spread, shift):
    keys = np.random.default_rng(0).integers(0, spread, size, np.uint64) << np.uint64(shift)
    keys[1::7] = MISSING
    distinct, codes = values.factorize(keys)
    assert np.array_equal(np.sort(distinct), np.unique(keys[keys != MISSING]))
    assert np.array_equal(np.append(MISSING, distinct)[codes], keys)


def test_group_by():
    groups = np.random.default_rng(0).integers(1, 9, 1000)
    order, starts = values.group_by(groups, 10)
    assert np.array_equal(order, groups.argsort(kind="stable"))
    assert np.array_equal(starts, np.sort(groups).searchsorted(range(11)))
