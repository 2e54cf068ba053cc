"""The tuned table work against NumPy."""

import numpy as np
import pytest

from hotset.pipeline import values
from hotset.pipeline.data.merit import lexical_order
from hotset.pipeline.logs.kernels import MISSING
from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.schemas import HotsetError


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


@pytest.mark.parametrize("size", [1, 2, 4096, 5000])
def test_lexical_order(size):
    generator = np.random.default_rng(size)
    extremes = generator.choice(np.array([-(2**63), -1, 0, 2**62, 2**62 + 1, 2**63 - 1]), size)
    columns = [extremes, np.zeros(size, np.int64), generator.choice(generator.integers(0, 2**64, 99, np.uint64), size)]
    assert np.array_equal(lexical_order(columns), np.lexsort(columns[::-1]))


def test_a_spill_gives_back_slices_in_their_own_type(tmp_path):
    arrays = {
        "a": np.array([0, 255, 256, 2**40]),
        "a1": np.array([3, -1, 5, 7]),
        "b": np.array([1, 2, 3, 4], np.uint64),
    }
    write_spill(str(tmp_path / "x"), arrays)
    with Spill(str(tmp_path / "x")) as spill:
        for name, array in arrays.items():
            np.testing.assert_array_equal(spill.read(name, 1, 4), array[1:], strict=True)
    (tmp_path / "x").write_bytes((tmp_path / "x").read_bytes()[:-1])
    with Spill(str(tmp_path / "x")) as spill, pytest.raises(HotsetError, match="missing or damaged"):
        spill.read("b")
