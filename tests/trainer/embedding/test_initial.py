import numpy as np
import pyarrow as pa
import pytest

from tests.trainer.generated import write_dataset
from tests.trainer.reference import layer


@pytest.mark.parametrize("threads", [1, 3])
def test_first_weights_follow_from_the_seed_alone(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(pa, "cpu_count", lambda: threads)
    dataset = write_dataset(tmp_path, train=1, table_rows=(5, 40, 2**19))
    uniform = [np.random.default_rng([7, 2, first]).random((2**18, 4), np.float32) for first in (0, 2**18)]
    expected = (2 * np.concatenate(uniform) - 1) * np.float32(2**-9.5)
    expected[1] = 0
    rows = layer(dataset, seed=7).state_dict()
    np.testing.assert_array_equal(rows["C3.weight"], expected)
    assert not rows["C3.squares"].any()
