"""The hot rows stay on the device. A window's cold rows are brought there ahead of their turn, and written back after.

The staging area has two halves. While window w trains in one, a thread prepares w + 1: it gives each distinct
cold row a slot in the other half, and uploads those rows. A row must arrive with its latest value, and there
are three cases:

- last used by w: it is handed from half to half on the device, when w ends;
- last used by w - 1: the thread completes that window's write-back before it gathers;
- older: the host has it.

With several ranks every device stages the rows of all, in the same slots, and updates them alike. A batch with more
cold rows than a half holds is a window of its own, and is looked up and updated on the host.
"""

import threading
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.data.shuffle import put
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.distinct import DistinctRows
from hotset.trainer.embedding.packing import PackedWindow
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.store import Store, StoreOptions
from hotset.trainer.errors import SlowPathWarning
from hotset.trainer.streams import Transfer


@dataclass
class _Half:
    """A window's cold rows, which lie in the device's records from `first_slot` on."""

    first_slot: int
    distinct: DistinctRows
    ranks: Ranks
    overflowed: bool
    """If so, it holds none of them."""
    upload: Transfer | None = None
    handed_on: Transfer | None = None
    """[2, rows]: where the rows that the window before used too lie for that one, and for this one."""


class Staged(Placement):
    def __init__(self, options: StoreOptions) -> None:
        hot = options.hot_rows
        self._cold_rows = options.rows - hot
        self._capacity = min(options.staging_rows, self._cold_rows)
        self._first_slots = (hot, hot + self._capacity)
        self.store = Store(options, device_slots=hot + 2 * self._capacity, boundary=hot)
        self._current: _Half | None = None
        self._next: _Half | None = None
        self._write_back: tuple[NDArray[np.int64], Transfer] | None = None
        self._host_lock = threading.Lock()

    def prepare(self, window: PackedWindow, ranks: Ranks) -> NDArray[np.bool_]:
        window = window.cut(0, self._batches_that_fit(window, ranks))
        distinct = DistinctRows(ranks.concatenate(window.cold_rows))
        overflowed = len(distinct.rows) > self._capacity
        current = self._current
        first_slot = sum(self._first_slots) - current.first_slot if current else self._first_slots[0]
        half = _Half(first_slot, DistinctRows(distinct.rows[:0]) if overflowed else distinct, ranks, overflowed)
        if not overflowed:
            lookups_before_ours = ranks.all_gather(np.array([len(window.cold_rows)]))[: ranks.rank].sum()
            slots = distinct.inverse[lookups_before_ours:].astype(np.int64) + first_slot
            put(slots, window.cold_places, window.slots.numpy().ravel())
        if current:
            shared = current.distinct.shared_with(half.distinct) + np.array([[current.first_slot], [first_slot]])
            half.handed_on = self.store.link.upload(torch.from_numpy(shared), "staging")
        if not (current and current.overflowed):  # or the host's rows are being updated, and must be read after that
            half.upload = self._upload(half)
        self._next = half
        return np.full(len(window), not overflowed)

    def begin_window(self) -> None:
        half = self._next
        assert half
        (half.upload or self._upload(half)).result()
        if half.handed_on:
            before, now = half.handed_on.result()
            self.store.records.index_copy_(0, now, self.store.records.index_select(0, before))
        # After the handing on: the next upload follows this download, and overwrites the half that both read.
        self._start_write_back()
        self._current = half
        if half.overflowed:
            self.flush()
            warnings.warn(
                f"A batch uses more cold rows than the {self._capacity:,} that can be staged. Such batches are looked "
                "up on the host, which is slower: raise --staging-rows, or lower --batch-size.",
                SlowPathWarning,
                stacklevel=4,
            )

    def end_windows(self) -> None:
        self.flush()
        self._current = self._next = None

    def flush(self) -> None:
        with self._host_lock:
            self._finish_write_back()
            self._start_write_back()
            self._finish_write_back()

    def _batches_that_fit(self, window: PackedWindow, ranks: Ranks) -> int:
        """At least one. It goes by lookups, which are quicker to count than distinct rows, and never fewer."""
        if min(ranks.total(len(window.cold_rows)), self._cold_rows) <= self._capacity:
            return len(window)
        lookups = ranks.all_gather(window.cold_lookups()).sum(axis=0)
        return max(int(np.count_nonzero(lookups.cumsum() <= self._capacity)), 1)

    def _upload(self, half: _Half) -> Transfer:
        def gather(records: Tensor) -> None:
            self.store.host.gather(half.distinct.rows, records, half.ranks)

        with self._host_lock:
            self._finish_write_back()  # as late as can be, since it waits for the device
            return self.store.link.fill(self._records_of(half), gather, "staging")

    def _start_write_back(self) -> None:
        if half := self._current:
            self._write_back = (half.distinct.rows, self.store.link.download(self._records_of(half), "staging"))

    def _finish_write_back(self) -> None:
        if self._write_back:
            rows, records = self._write_back
            self.store.host.scatter(rows, records.result())
            self._write_back = None

    def _records_of(self, half: _Half) -> Tensor:
        return self.store.records[half.first_slot : half.first_slot + len(half.distinct.rows)]
