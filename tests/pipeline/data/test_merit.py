"""The tuned sort against NumPy."""

import numpy as np
import pytest

from hotset.pipeline.data.merit import lexical_order


@pytest.mark.parametrize("size", [1, 2, 4096, 5000])
def test_lexical_order(size):
    generator = np.random.default_rng(size)
    extremes = generator.choice(np.array([-(2**63), -1, 0, 2**62, 2**62 + 1, 2**63 - 1]), size)
    columns = [extremes, np.zeros(size, np.int64), generator.choice(generator.integers(0, 2**64, 99, np.uint64), size)]
    assert np.array_equal(lexical_order(columns), np.lexsort(columns[::-1]))
