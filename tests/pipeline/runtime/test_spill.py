"""Scratch files give back any slice of any array, in its own type, from as few bits as its range needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pytest

from hotset.pipeline.runtime.spill import Array, Matrix, open_spill, write_spill
from hotset.schemas import HotsetError


@dataclass(frozen=True)
class Inner:
    numbers: Array
    texts: Array | None


@dataclass(frozen=True)
class Outer:
    arrays: Sequence[Array]
    by_slot: Mapping[int, Inner]
    matrix: Matrix | None = None


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint32, np.int32, np.uint64, np.int64])
def test_integers_of_every_width(dtype, tmp_path):
    draw = np.random.default_rng(0)
    limits = np.iinfo(dtype)
    arrays = [np.empty(0, dtype)]
    for bits in range(limits.bits + 1):
        for least in (limits.min, limits.max - 2**bits + 1):
            arrays.append(draw.integers(least, least + 2**bits - 1, 41, dtype, endpoint=True))
    write_spill(str(tmp_path / "x"), Outer(arrays, {}))
    with open_spill(str(tmp_path / "x"), Outer) as stored:
        for number, array in enumerate(arrays):
            for part in (slice(None), slice(5, 5), slice(*sorted(draw.integers(42, size=2)))):
                np.testing.assert_array_equal(stored.arrays[number][part], array[part], strict=True)


@pytest.mark.parametrize("length", [0, 1, 2047, 2048, 4099])
def test_any_columns_of_a_matrix(length, tmp_path):
    draw = np.random.default_rng(length)
    matrix = np.array([draw.integers(7, 7 + 2**bits, length, np.uint32) for bits in (0, 1, 13, 15, 29, 31)])
    write_spill(str(tmp_path / "x"), Outer([], {}, matrix))
    with open_spill(str(tmp_path / "x"), Outer) as stored:
        for start, stop in [(0, length), *np.sort(draw.integers(length + 1, size=(20, 2))).tolist()]:
            np.testing.assert_array_equal(stored.matrix[:, start:stop], matrix[:, start:stop], strict=True)


def test_records_within_records(tmp_path):
    texts = pa.array(["", "ä", "long" * 9, "z"], pa.large_string())
    by_slot = {1: Inner(np.array([0.5, np.inf]), None), 11: Inner(np.array([True, False]), texts[1:])}
    write_spill(str(tmp_path / "x"), Outer([], by_slot))
    with open_spill(str(tmp_path / "x"), Outer) as stored:
        assert (stored.matrix, stored.by_slot[1].texts) == (None, None)
        assert stored.by_slot[11].texts[1:3] == texts[2:]
        for slot, inner in by_slot.items():
            np.testing.assert_array_equal(stored.by_slot[slot].numbers[:], inner.numbers, strict=True)


def test_numbers_take_the_bits_of_their_range_and_a_cut_file_is_noticed(tmp_path):
    path = tmp_path / "x"
    write_spill(str(path), Outer([10**15 + np.arange(8000) % 32], {}))
    assert 5000 < path.stat().st_size < 5100
    path.write_bytes(path.read_bytes()[:-1])
    with open_spill(str(path), Outer) as stored, pytest.raises(HotsetError, match="missing or damaged"):
        stored.arrays[0][:]
