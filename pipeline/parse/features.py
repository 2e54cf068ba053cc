"""What becomes of a column's values on their way to the shards: transforms, buckets and hashes.

`standard` and `buckets` take what was fitted on the training split from the shards' `Column`.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.jit import inlined, kernel
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.kernels import MISSING, Keys
from hotset.schemas.manifest import Column

_LARGEST = float(np.finfo(np.float32).max)
_W = np.uint32


def finished_numbers(numbers: NDArray[np.float64], column: Column) -> NDArray[np.float32]:
    """From numbers after their transform, with NaN for a missing one. A column that never varied gives 0."""
    if column.mean is not None:
        numbers = (numbers - column.mean) / column.deviation if column.deviation else np.zeros_like(numbers)
        numbers = numbers.clip(-_LARGEST, _LARGEST)
    return np.where(np.isnan(numbers), 0, numbers).astype(np.float32)


def table_values(batch: LineBatch, slot: int) -> values.Values:
    """A categorical column's values as its table has them. One that is to go in buckets is the bits of its floats."""
    column = batch.schema.columns[slot]
    raw = batch.raw(slot)
    if column.buckets:
        numbers = batch.numbers(raw) if column.type == "float" else values.integers_of(raw).astype(np.float64)
        return np.where(raw == MISSING, MISSING, numbers.view(np.uint64))
    if column.hash:
        distinct, codes = values.factorize(raw)
        hashes = np.empty(len(distinct), np.uint32)
        _murmur3(*values.text_buffers(values.spell(distinct, column)), hashes)
        return np.append(MISSING, values.keys_of_integers(hashes % column.hash)).take(codes)
    return raw


def in_buckets(keys: Keys, edges: tuple[float, ...]) -> Keys:
    """From the bits of floats to their buckets, as integers. Each edge is the least number of its bucket."""
    buckets = np.array(edges, np.float64).searchsorted(keys.view(np.float64), side="right")
    return np.where(keys == MISSING, MISSING, values.keys_of_integers(buckets))


@kernel
def _murmur3(offsets: NDArray[np.int64], text: NDArray[np.uint8], hashes: NDArray[np.uint32]) -> None:
    """MurmurHash3_x86_32 with the seed 0."""
    for index in range(len(hashes)):
        start, stop = offsets[index], offsets[index + 1]
        state = _W(0)
        for first in range(start, stop, 4):
            word = _W(0)
            for place in range(min(stop - first, 4)):
                word = _W(word | _W(text[first + place]) << _W(8 * place))
            state = _W(state ^ _W(_rotated(_W(word * _W(0xCC9E_2D51)), 15) * _W(0x1B87_3593)))
            if stop - first >= 4:
                state = _W(_rotated(state, 13) * _W(5) + _W(0xE654_6B64))
        state = _W(state ^ _W(stop - start))
        state = _W(_W(state ^ state >> _W(16)) * _W(0x85EB_CA6B))
        state = _W(_W(state ^ state >> _W(13)) * _W(0xC2B2_AE35))
        hashes[index] = state ^ state >> _W(16)


@inlined
def _rotated(word: np.uint32, bits: int) -> np.uint32:
    return _W(word << _W(bits) | word >> _W(32 - bits))
