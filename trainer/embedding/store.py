"""The rows on the host. They are only ever gathered and scattered: all arithmetic is done on copies."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics, threads
from hotset.trainer.device import HOST, zeros
from hotset.trainer.embedding import mapped
from hotset.trainer.embedding.ranks import Ranks

_AHEAD_ROWS = 16


class ColdStore:
    """Holds the records of the rows from `first_row` to `end_row` that this rank owns, in memory or in a `folder`.

    The tensors that it takes are contiguous and on the host. Narrower ones stand for the start of each record.
    """

    def __init__(
        self, first_row: int, end_row: int, width: int, ranks: Ranks, folder: mapped.ColdFolder | None
    ) -> None:
        self._ranks = ranks
        self._first_row = first_row
        rows = -(-(end_row - first_row) // ranks.size)
        self.is_shared = ranks.size > 1 and rows > 0
        self._rows = rows
        self._file = mapped.MappedRecords(folder, rows, width) if folder and rows else None
        self._records = self._file.records if self._file else zeros((rows, width), torch.float32, HOST).numpy()

    @property
    def nbytes(self) -> int:
        return self._records[: self._rows].nbytes

    def owns(self, rows: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Rows go to the ranks in turn, so that each has its share of the frequent ones."""
        owned: NDArray[np.bool_] = rows % self._ranks.size == self._ranks.rank
        return owned

    def fetch(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """Gather any rank's rows. If the store `is_shared`, all ranks must call it, each for rows of its choice."""
        if not self.is_shared:
            self.gather(rows, records)
            return
        asked, reply = self._ranks.ask_owners(rows)
        found = records.new_empty(len(asked), records.shape[1])
        self.gather(asked, found)
        records.numpy()[:] = reply(found.numpy())

    def gather(self, rows: NDArray[np.int64], records: Tensor) -> None:
        self._move(rows, records.numpy(), outward=True)

    def scatter(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """`rows` must be distinct."""
        self._move(rows, records.numpy(), outward=False)

    def _move(self, rows: NDArray[np.int64], records: NDArray[np.float32], *, outward: bool) -> None:
        places = (rows - self._first_row) // self._ranks.size
        fits = len(records) == len(rows) and records.shape[1] <= self._records.shape[1]
        inside = not len(rows) or 0 <= places.min() <= places.max() < self._rows
        if not (fits and inside and records.flags.c_contiguous and records.dtype == np.float32):
            raise ValueError("these rows or records are not the store's")  # the loop works on raw memory
        if self._file:
            if not outward and records.shape[1] == self._records.shape[1]:
                self._file.replace(places, records)
                return
            places = self._file.find(places)
            if outward:  # writes come in order, which the system's own reading ahead serves in larger pieces
                mapped.ask_ahead(self._records, places)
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
