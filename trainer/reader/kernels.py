"""The reader's inner loops: columns to records, a permutation, and records to a batch.

Parquet decodes at about 2 ns a value, and plain loops take twice as long again to transpose and shuffle.
So these move 4 x 4 values at a time, and ask for scattered cache lines before they need them. A record is
one sample as 4-byte values: its ids, its dense values, its label, and the two halves of its `row`.
"""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

_TILE_SAMPLES = 64
_AHEAD_SAMPLES = 16


def transpose(columns: Sequence[NDArray[np.uint32]], records: NDArray[np.uint32]) -> None:
    """`records[:, c] = columns[c]`, for at least four contiguous columns."""
    done = len(records) // _TILE_SAMPLES * _TILE_SAMPLES
    _transpose_tiles(np.array([column.ctypes.data for column in columns]), records[:done])
    records[done:] = np.stack([column[done:] for column in columns], axis=1)


def permutation(samples: int, seed: Sequence[int]) -> NDArray[np.int64]:
    """Like NumPy's, in under half the time."""
    order = np.empty(samples, np.int64)
    _fisher_yates(np.random.default_rng(seed).random(samples), order)
    return order


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def gather(
    records: NDArray[np.uint32],
    chosen: NDArray[np.int64],
    ids: NDArray[np.int32],
    dense: NDArray[np.float32],
    labels: NDArray[np.float32],
    rows: NDArray[np.int64],
) -> None:
    """Unpack `records[chosen]` into the other arrays. `chosen` is not checked."""
    width, id_bytes, dense_bytes = 4 * records.shape[1], 4 * ids.shape[1], 4 * dense.shape[1]
    first = np.int64(records.ctypes.data)
    for i in range(len(chosen)):
        later = first + chosen[min(i + _AHEAD_SAMPLES, len(chosen) - 1)] * width
        for byte in range(0, width + 63, 64):
            _prefetch(later + min(byte, width - 1))
        record = first + chosen[i] * width
        _copy(np.int64(ids.ctypes.data) + i * id_bytes, record, id_bytes)
        _copy(np.int64(dense.ctypes.data) + i * dense_bytes, record + id_bytes, dense_bytes)
        _copy(np.int64(labels.ctypes.data) + i * 4, record + width - 12, 4)
        _copy(np.int64(rows.ctypes.data) + i * 8, record + width - 8, 8)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _fisher_yates(uniform: NDArray[np.float64], order: NDArray[np.int64]) -> None:
    for i in range(len(order)):
        j = min(int(uniform[i] * (i + 1)), i)
        order[i] = order[j]
        order[j] = i


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _transpose_tiles(columns: NDArray[np.int64], records: NDArray[np.uint32]) -> None:
    width, first = 4 * len(columns), np.int64(records.ctypes.data)
    for tile in range(0, len(records), _TILE_SAMPLES):
        for start in range(0, len(columns), 4):
            c = min(start, len(columns) - 4)  # the last four may overlap the four before
            four = (columns[c], columns[c + 1], columns[c + 2], columns[c + 3])
            for i in range(tile, tile + _TILE_SAMPLES, 4):
                _transpose_four(four, 4 * i, first + i * width + 4 * c, width)
            for column in four:
                for byte in range(0, 4 * _TILE_SAMPLES, 64):
                    _prefetch(column + 4 * (tile + _TILE_SAMPLES) + byte)


@intrinsic  # type: ignore[untyped-decorator]
def _transpose_four(_: Any, columns: Any, offset: Any, target: Any, width: Any) -> Any:
    """Read four values from each of four columns, and write them to four records that are `width` apart."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns, offset, target, width = arguments
        vector = ir.VectorType(ir.IntType(32), 4)
        sources = [builder.add(builder.extract_value(columns, i), offset) for i in range(4)]
        values = [builder.load(builder.inttoptr(source, vector.as_pointer()), align=4) for source in sources]
        halves = [ir.Constant(vector, [0, 4, 1, 5]), ir.Constant(vector, [2, 6, 3, 7])]
        for _ in range(2):  # to interleave twice is to transpose
            values = [builder.shuffle_vector(values[i], values[i + 2], h) for i in range(2) for h in halves]
        for value in values:
            builder.store(value, builder.inttoptr(target, vector.as_pointer()), align=4)
            target = builder.add(target, width)

    return numba.void(columns, numba.int64, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _copy(_: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], itemsize=1)

    return numba.void(numba.int64, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, number = cgutils.voidptr_t, cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [pointer, number, number, number])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        for_reading, keep_near, data = number(0), number(3), number(1)
        builder.call(prefetch, [builder.inttoptr(arguments[0], pointer), for_reading, keep_near, data])

    return numba.void(numba.int64), generate
