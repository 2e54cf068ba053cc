"""The reader's inner loops: a permutation, and a row group's columns to their shuffled places in a block.

Parquet decodes at about 2 ns a value, and plain loops take twice as long again to transpose and shuffle.
So these move 4 x 4 values at a time, and ask for scattered cache lines before they need them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics

_TILE_SAMPLES = 64
_AHEAD_SAMPLES = 16


def shuffled_places(samples: int, seed: Sequence[int]) -> NDArray[np.int32]:
    """Where each sample goes. Saved positions rely on it, so a seed's result must never change."""
    places = np.arange(samples, dtype=np.int32)
    _fisher_yates(np.random.default_rng(seed).random(samples), places)
    return places


def scatter(
    columns: Sequence[NDArray[np.uint32]], places: NDArray[np.int32], matrix: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """`matrix[places, c] = columns[c]`, for contiguous columns as long as `places`, which is not checked.

    It returns each column's largest value, which costs next to nothing on the way.
    """
    if not columns:
        return np.empty(0, np.uint32)
    done = len(places) // _TILE_SAMPLES * _TILE_SAMPLES
    padded = [*columns, *[columns[0]] * (-len(columns) % 4)]
    largest = _scatter_tiles(np.array([column.ctypes.data for column in padded]), places[:done], matrix)
    rest = matrix[places[done:]] = np.stack([column[done:] for column in columns], axis=1)
    return np.vstack([largest[:, : len(columns)], rest]).max(axis=0)  # type: ignore[no-any-return]


@compiled
def put(column: NDArray[Any], places: NDArray[np.integer], target: NDArray[Any]) -> None:
    """`target[places] = column`, unchecked too."""
    for i in range(len(places)):
        intrinsics.prefetch_row(target, places[min(i + 2 * _AHEAD_SAMPLES, len(places) - 1)])
        target[np.uint64(places[i])] = column[i]


@compiled
def put_lists(
    values: NDArray[np.int32], places: NDArray[np.int32], offsets: NDArray[np.int64], target: NDArray[np.int32]
) -> None:
    """Copy the lists that lie end to end in `values` to their `places` among the target's. Unchecked too."""
    source = np.int64(values.ctypes.data)
    for i in range(len(places)):
        intrinsics.prefetch_row(offsets, places[min(i + 2 * _AHEAD_SAMPLES, len(places) - 1)])
        intrinsics.prefetch_row(target, offsets[places[min(i + _AHEAD_SAMPLES, len(places) - 1)]])
        size = 4 * (offsets[places[i] + 1] - offsets[places[i]])
        intrinsics.copy(np.int64(target.ctypes.data) + 4 * offsets[places[i]], source, size)
        source += size


@compiled
def _fisher_yates(uniform: NDArray[np.float64], places: NDArray[np.int32]) -> None:
    for i in range(len(places) - 1, 0, -1):
        j = min(int(uniform[i] * (i + 1)), i)
        places[i], places[j] = places[j], places[i]


@compiled
def _scatter_tiles(
    columns: NDArray[np.int64], places: NDArray[np.int32], matrix: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """Returns the largest value that each place of the tile has held."""
    largest = np.zeros((_TILE_SAMPLES, len(columns)), np.uint32)
    tile = np.empty((_TILE_SAMPLES, len(columns)), np.uint32)
    tile_width = 4 * len(columns)
    width = 4 * matrix.shape[1]
    target = np.int64(matrix.ctypes.data)
    for first in range(0, len(places), _TILE_SAMPLES):
        for c in range(0, len(columns), 4):
            four = (columns[c], columns[c + 1], columns[c + 2], columns[c + 3])
            for i in range(0, _TILE_SAMPLES, 4):
                corner = np.int64(tile.ctypes.data) + i * tile_width + 4 * c
                intrinsics.transpose_four(four, 4 * (first + i), corner, tile_width)
            for column in four:
                intrinsics.prefetch(column + 4 * (first + _TILE_SAMPLES), 4 * _TILE_SAMPLES)
        _raise_to(largest.ravel(), tile.ravel())
        for i in range(_TILE_SAMPLES):
            intrinsics.prefetch_row(matrix, places[min(first + i + _AHEAD_SAMPLES, len(places) - 1)])
            intrinsics.copy(target + places[first + i] * width, np.int64(tile.ctypes.data) + i * tile_width, width)
    return largest


@compiled
def _raise_to(largest: NDArray[np.uint32], values: NDArray[np.uint32]) -> None:
    for i in range(len(values)):
        largest[i] = max(largest[i], values[i])
