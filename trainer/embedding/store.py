"""The rows in host memory. They are only ever gathered and scattered: all arithmetic is done on copies."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics, threads
from hotset.trainer.device import HOST, zeros

_AHEAD_ROWS = 16


class ColdStore:
    """Holds the records of the rows from `first_row` to `end_row`.

    The tensors that it takes are contiguous and on the host. Narrower ones stand for the start of each record.
    """

    def __init__(self, first_row: int, end_row: int, width: int) -> None:
        self._first_row = first_row
        self._records = zeros((end_row - first_row, width), torch.float32, HOST).numpy()

    @property
    def nbytes(self) -> int:
        return self._records.nbytes

    def gather(self, rows: NDArray[np.int64], records: Tensor) -> None:
        self._move(rows, records.numpy(), outward=True)

    def scatter(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """`rows` must be distinct."""
        self._move(rows, records.numpy(), outward=False)

    def _move(self, rows: NDArray[np.int64], records: NDArray[np.float32], *, outward: bool) -> None:
        places = rows - self._first_row
        fits = len(records) == len(rows) and records.shape[1] <= self._records.shape[1]
        inside = not len(rows) or 0 <= places.min() <= places.max() < len(self._records)
        if not (fits and inside and records.flags.c_contiguous and records.dtype == np.float32):
            raise ValueError("these rows or records are not the store's")  # the loop works on raw memory
        threads.spread(lambda share: _move(self._records, places[share], records[share], outward), len(rows))


@compiled
def _move(store: NDArray[np.float32], places: NDArray[np.int64], records: NDArray[np.float32], outward: bool) -> None:
    size = 4 * records.shape[1]
    stride = 4 * store.shape[1]
    for i in range(len(places)):
        intrinsics.prefetch(np.int64(store.ctypes.data) + places[min(i + _AHEAD_ROWS, len(places) - 1)] * stride, size)
        stored = np.int64(store.ctypes.data) + places[i] * stride
        given = np.int64(records.ctypes.data) + i * size
        if outward:
            intrinsics.copy(given, stored, size)
        else:
            intrinsics.copy(stored, given, size)
