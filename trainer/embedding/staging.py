"""Batches in, batches on the device out, with every row that they use in reach of one lookup.

Batches are taken in windows. While window w trains, a thread numbers the ids of w + 1 and uploads it. Under
`staged` it also gives each distinct cold row a slot in the staging area, and uploads those rows. A row must
arrive with its latest value, and there are three cases:

- last used by w: it is handed from slot to slot on the device, when w ends;
- last used by w - 1: the thread completes that window's write-back before it gathers;
- older: the host has it.
"""

from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import SettingsError
from hotset.trainer.device import Transfer
from hotset.trainer.embedding.store import Store
from hotset.trainer.embedding.tables import Placement
from hotset.trainer.reader.batch import Batch

_NO_ROWS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class DeviceBatch:
    """A batch on the device. Pass it to the HotEmbedding that gave it, before taking the next."""

    source: Batch
    packed: Tensor
    """[samples, dense columns + 2]: dense values, label and weight."""
    store: Store
    slots: Tensor
    """[samples, tables]: where the rows lie in `store`."""

    def __len__(self) -> int:
        return len(self.source)

    @property
    def dense(self) -> Tensor:
        return self.packed[:, :-2]

    @property
    def labels(self) -> Tensor | None:
        return None if self.source.labels is None else self.packed[:, -2]

    @property
    def weights(self) -> Tensor:
        return self.packed[:, -1]


@dataclass(frozen=True)
class _Window:
    batches: list[Batch]
    host_slots: Tensor
    slots: Transfer | None
    packed: Transfer
    cold_rows: NDArray[np.int64]
    """The row in each staging slot."""
    cold_records: Transfer
    handed_on: Transfer
    """[2, rows]: the slots in the window before, and in this one, of the rows that both use."""


class Stager:
    def __init__(self, placement: Placement) -> None:
        self._placement, self._link = placement, placement.link
        self._area = placement.device.records[placement.numbering.hot_rows :][: placement.staging_rows]
        self._staged = _NO_ROWS
        self._job: Future[_Window | None] | None = None

    @property
    def running(self) -> bool:
        return self._job is not None

    def run(self, batches: Iterable[Batch], window_samples: int) -> Generator[DeviceBatch, None, None]:
        """Only the caller's thread draws on `batches`: one for each that it is given, two windows ahead."""
        windows = _Windows(batches, window_samples, self._placement)
        with ThreadPoolExecutor(1) as thread:
            try:
                self._job = thread.submit(self._prepare, windows.take(), _NO_ROWS, _NO_ROWS, None)
                while True:
                    upcoming = windows.take()
                    if (window := self._job.result()) is None:
                        return
                    leaving, write_back = self._staged, self._swap(window)
                    self._job = thread.submit(self._prepare, upcoming, self._staged, leaving, write_back)
                    for batch in self._unpack(window):
                        yield batch
                        windows.grow()
            finally:
                self.settle()
                self._staged, self._job = _NO_ROWS, None

    def settle(self) -> None:
        """Make the host's cold rows current. Staging can go on afterwards."""
        if self._job is not None:
            wait([self._job])
            self._land(self._staged, self._link.download(self._area[: len(self._staged)], "staging"))

    def _swap(self, window: _Window) -> Transfer:
        """Put a window's cold rows into the staging area, and start the write-back of those it held."""
        leaving = self._area[: len(self._staged)].clone()
        write_back = self._link.download(leaving, "staging")
        self._area[: len(window.cold_rows)] = window.cold_records.result()
        before, now = window.handed_on.result()
        self._area.index_copy_(0, now, leaving.index_select(0, before))
        self._staged = window.cold_rows
        return write_back

    def _unpack(self, window: _Window) -> Generator[DeviceBatch, None, None]:
        placement, sizes = self._placement, [len(batch) for batch in window.batches]
        host_slots = torch.split(window.host_slots, sizes)
        slots = torch.split(window.slots.result(), sizes) if window.slots else host_slots
        for i, packed in enumerate(torch.split(window.packed.result(), sizes)):
            batch = window.batches[i]
            placement.begin_batch(host_slots[i].numpy(), batch.is_hot)
            if placement.boundary:
                yield DeviceBatch(batch, packed, placement.device, slots[i])
            else:
                yield DeviceBatch(batch, packed, placement.host, host_slots[i])

    def _prepare(
        self,
        batches: list[Batch],
        staged: NDArray[np.int64],
        leaving: NDArray[np.int64],
        write_back: Transfer | None,
    ) -> _Window | None:
        placement, link = self._placement, self._link
        try:
            if not batches:
                return None
            slots, packed = self._pack(batches)
            cold_rows, handed_on = _NO_ROWS, np.empty((2, 0), np.int64)
            if placement.staging_rows:
                claims = placement.host.claims.numpy()
                cold_rows, handed_on = _assign_slots(slots.numpy().ravel(), placement.boundary, claims, staged)
            if len(cold_rows) > placement.staging_rows:
                raise SettingsError(
                    f"One batch uses {len(cold_rows):,} cold rows, and the staging area holds "
                    f"{placement.staging_rows:,}. Raise --staging-rows, or lower --batch-size."
                )
        finally:
            if write_back is not None:  # as late as can be, since it waits for the device
                self._land(leaving, write_back)
        records = link.host_buffer(len(cold_rows), self._area.shape[1])
        torch.index_select(placement.host.records, 0, self._on_host(cold_rows), out=records)
        return _Window(
            batches=batches,
            host_slots=slots,
            slots=None if placement.name == "hybrid" else link.upload(slots, "batches"),
            packed=link.upload(packed, "batches"),
            cold_rows=cold_rows,
            cold_records=link.upload(records, "staging"),
            handed_on=link.upload(torch.from_numpy(handed_on), "staging"),
        )

    def _pack(self, batches: list[Batch]) -> tuple[Tensor, Tensor]:
        numbering, samples = self._placement.numbering, sum(map(len, batches))
        slots = self._link.host_buffer(samples, len(numbering.tables), dtype=torch.int64)
        packed = self._link.host_buffer(samples, batches[0].dense.shape[1] + 2)
        numbers, values, start = slots.numpy(), packed.numpy(), 0
        for batch in batches:
            part = slice(start, start := start + len(batch))
            numbering.number(batch.ids, out=numbers[part])
            values[part, :-2] = batch.dense
            values[part, -2] = 0 if batch.labels is None else batch.labels
            values[part, -1] = 1 if batch.weights is None else batch.weights
        return slots, packed

    def _land(self, rows: NDArray[np.int64], records: Transfer) -> None:
        self._placement.host.records.index_copy_(0, self._on_host(rows), records.result())

    def _on_host(self, rows: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(rows - self._placement.host_first)


class _Windows:
    """Groups batches until a window is long enough, or its cold lookups might overflow the staging area."""

    def __init__(self, batches: Iterable[Batch], samples: int, placement: Placement) -> None:
        self._batches, self._limit, self._placement = filter(len, batches), samples, placement
        self._hot_sizes = placement.numbering.hot_sizes.astype(np.int32)
        self._open: list[Batch] = []
        self._full: list[Batch] = []
        self._samples = self._cold_lookups = 0

    def grow(self) -> bool:
        """Draw a batch, unless a window is ready or there is none."""
        if self._full or (batch := next(self._batches, None)) is None:
            return False
        capacity, cold = self._placement.staging_rows, 0
        if 0 < capacity < len(self._placement.host.records) and not batch.is_hot:
            self._placement.numbering.check_shape(batch.ids)
            cold = int(np.count_nonzero(batch.ids >= self._hot_sizes))
        if self._samples >= self._limit or self._cold_lookups + cold > capacity:
            self._full, self._open, self._samples, self._cold_lookups = self._open, [], 0, 0
        self._open.append(batch)
        self._samples, self._cold_lookups = self._samples + len(batch), self._cold_lookups + cold
        return True

    def take(self) -> list[Batch]:
        while self.grow():
            pass
        if not self._full:
            self._full, self._open = self._open, []
        window, self._full = self._full, []
        return window


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _assign_slots(
    rows: NDArray[np.int64], hot_rows: int, claims: NDArray[np.int32], before: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Rewrite cold rows to staging slots. A row's claim is its last slot, which may have been reused."""
    places = np.flatnonzero(rows >= hot_rows)
    cold_rows, count = np.empty(len(places), np.int64), 0
    handed_on, shared = np.empty((2, len(places)), np.int64), 0
    for place in places:
        row = rows[place]
        slot = claims[row - hot_rows]
        if slot >= count or cold_rows[slot] != row:
            if slot < len(before) and before[slot] == row:
                handed_on[0, shared], handed_on[1, shared] = slot, count
                shared += 1
            slot = claims[row - hot_rows] = count
            cold_rows[count] = row
            count += 1
        rows[place] = hot_rows + slot
    return cold_rows[:count], handed_on[:, :shared].copy()
