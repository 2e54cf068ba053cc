"""FAE's placement: the host has all rows, and the device a replica of the hot ones.

In a phase of hot batches the replica is current, and in a phase of cold ones the host is. The hot rows are copied
across at each change of phase.
"""

import numpy as np
from numpy.typing import NDArray

from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.numbering import PIECE_ROWS
from hotset.trainer.embedding.packing import PackedWindow
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.store import Store, StoreOptions
from hotset.trainer.kernels.interface import PADDING


class FAE(Placement):
    def __init__(self, options: StoreOptions) -> None:
        self.store = Store(options, device_slots=options.hot_rows, boundary=0)
        self._hot_rows = options.hot_rows
        self._changed = _ChangedRows(options.hot_rows)
        self.store.on_write = self._changed.add

    def prepare(self, window: PackedWindow, ranks: Ranks) -> NDArray[np.bool_]:
        return np.asarray(ranks.all_gather(window.source.hot & (window.cold_lookups() == 0)).all(axis=0))

    def begin_batch(self, on_device: bool, slots: NDArray[np.integer] | None) -> None:
        self._set_phase(is_hot=on_device)
        if on_device:
            self._changed.add(slots)

    def flush_hot_rows(self) -> None:
        if not self.store.boundary:
            self._set_phase(is_hot=True)
            self._set_phase(is_hot=False)

    def _set_phase(self, *, is_hot: bool) -> None:
        boundary = self._hot_rows if is_hot else 0
        if boundary != self.store.boundary:
            rows = self._changed.take()
            for first in range(0, len(rows), PIECE_ROWS):
                self._copy(rows[first : first + PIECE_ROWS], to_device=is_hot)
            self.store.boundary = boundary

    def _copy(self, rows: NDArray[np.int64], *, to_device: bool) -> None:
        store = self.store
        link = store.link
        slots = store.on_device(rows)
        if to_device:
            records = link.host_buffer(len(rows), store.width)
            store.host.gather(rows, records)
            store.records.index_copy_(0, slots, link.upload(records, "phase_changes").result())
        else:
            store.host.scatter(rows, link.download(store.records.index_select(0, slots), "phase_changes").result())


class _ChangedRows:
    """The hot rows that a phase may have changed. After a short phase it is enough to copy those."""

    def __init__(self, hot_rows: int) -> None:
        self._hot_rows = hot_rows
        self._lookups: list[NDArray[np.integer]] = []
        self._count = 0
        """Of the lookups. Once they outnumber the hot rows they are not kept, and all rows count as changed."""

    def add(self, rows: NDArray[np.integer] | None) -> None:
        """None stands for any rows."""
        self._count += self._hot_rows if rows is None else rows.size
        if rows is not None and self._count < self._hot_rows:
            self._lookups.append(rows.ravel())
        else:
            self._lookups = []

    def take(self) -> NDArray[np.int64]:
        used = np.unique(np.concatenate([np.empty(0, np.int64), *self._lookups]))
        rows = used[(used != PADDING) & (used < self._hot_rows)]
        are_all = self._count >= self._hot_rows
        self._lookups = []
        self._count = 0
        return np.arange(self._hot_rows) if are_all else rows
