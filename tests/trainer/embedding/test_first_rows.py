import numpy as np
import pytest

from hotset.trainer import threads
from hotset.trainer.embedding import numbering
from tests.trainer.reference import layer


@pytest.mark.parametrize("count", [1, 3])
def test_first_weights_follow_from_the_seed_alone(dataset, monkeypatch, count):
    monkeypatch.setattr(numbering, "PIECE_ROWS", 100)
    monkeypatch.setattr(threads, "count", lambda: count)
    uniform = [np.random.default_rng([7, 2, first]).random((100, 4), np.float32) for first in (0, 100, 200)]
    expected = (2 * np.concatenate(uniform) - 1) * np.float32(300**-0.5)
    expected[1] = 0
    rows = layer(dataset, seed=7).state_dict()
    np.testing.assert_array_equal(rows["C3.weight"], expected)
    assert not rows["C3.squares"].any()
