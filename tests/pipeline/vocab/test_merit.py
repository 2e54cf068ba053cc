"""The tuned sort against NumPy."""

import numpy as np
import pytest

from hotset.pipeline.vocab.merit import lexical_order


@pytest.mark.parametrize("size", [1, 2, 4096, 5000])
def test_lexical_order(size):
    generator = np.random.default_rng(size)
    extremes = generator.choice(np.array([-(2**63), -1, 0, 2**62, 2**62 + 1, 2**63 - 1]), size)
    columns = [extremes, np.zeros(size, np.int64), generator.choice(generator.integers(0, 2**64, 99, np.uint64), size)]
    assert np.array_equal(lexical_order(columns), np.lexsort(columns[::-1]))


@pytest.mark.parametrize("leading_values", [1, 40, 400, 10**6])
def test_short_and_long_ties_of_the_leading_digit(leading_values):
    draw = np.random.default_rng(leading_values)
    scores = draw.integers(leading_values, size=3000) << 40 | draw.integers(2, size=3000)
    columns = [scores, draw.integers(-2, 2, 3000), draw.integers(3, size=3000).astype(np.uint64) << 62]
    np.testing.assert_array_equal(lexical_order(columns), np.lexsort(columns[::-1]))
