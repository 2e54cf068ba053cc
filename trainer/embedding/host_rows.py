"""The rows on the host. They are only ever gathered and scattered: all arithmetic is done on copies."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas.compiling import compiled
from hotset.trainer import host, intrinsics
from hotset.trainer.device import HOST, zeros
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding import mapped

_AHEAD_ROWS = 32


class HostRows:
    """The records of the rows from `first_row` to `end_row`, in memory or in a file in `folder`.

    With several `owners` it holds only this rank's shard. Rows go to them in turn, so that each has its share of the
    frequent ones. The tensors that it takes are contiguous, on the host, and may cover just the start of each record.
    """

    def __init__(self, first_row: int, end_row: int, width: int, owners: Ranks, folder: Path | None) -> None:
        self._first_row = first_row
        self._owners = owners
        self._rows = rows = -(-(end_row - first_row) // owners.size)
        self.is_sharded = owners.size > 1 and rows > 0
        self._file = mapped.MappedRecords(folder, rows, width) if folder and rows else None
        self._records = self._file.records if self._file else zeros((rows, width), torch.float32, HOST).numpy()

    @property
    def nbytes(self) -> int:
        return self._records[: self._rows].nbytes

    def gather(self, rows: NDArray[np.int64], records: Tensor, ranks: Ranks | None = None) -> None:
        """If sharded, all owners must call it, each for rows of its choice. A second thread names its own `ranks`."""
        if not self.is_sharded:
            self._move(rows, records.numpy(), outward=True)
            return
        ranks = ranks or self._owners
        owners = (rows % ranks.size).astype(np.int16)  # NumPy sorts so narrow a type in linear time
        order = np.argsort(owners, kind="stable")
        counts = ranks.all_gather(np.bincount(owners, minlength=ranks.size))
        sent = counts[ranks.rank].tolist()
        received = counts[:, ranks.rank].tolist()
        asked = ranks.all_to_all(rows[order], sent, received)
        found = host.recycled((len(asked), records.shape[1]), np.float32)
        self._move(asked, found, outward=True)
        _move(records.numpy(), order, ranks.all_to_all(found, received, sent), outward=False)

    def scatter(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """`rows` must be distinct. Those of other owners are passed over."""
        values = records.numpy()
        if self.is_sharded:
            ours = np.flatnonzero(rows % self._owners.size == self._owners.rank)
            rows = rows[ours]
            values = host.recycled((len(ours), values.shape[1]), np.float32)
            _move(records.numpy(), ours, values, outward=True)
        self._move(rows, values, outward=False)

    def _move(self, rows: NDArray[np.int64], records: NDArray[np.float32], *, outward: bool) -> None:
        places = (rows - self._first_row) // self._owners.size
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
        host.spread(lambda share: _move(self._records, places[share], records[share], outward), len(rows))


@compiled
def _move(store: NDArray[np.float32], places: NDArray[np.int64], records: NDArray[np.float32], outward: bool) -> None:
    """`records[:] = store[places]`, or inward the reverse."""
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
