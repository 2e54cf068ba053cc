"""Scratch files of named arrays."""

import numpy as np
import pytest

from hotset.pipeline.runtime.spill import Spill, write_spill
from hotset.schemas import HotsetError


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
