"""A window's cold rows, brought to the device ahead of their turn, and written back after it.

The staging area has two halves. While window w trains in one, a thread plans w + 1: it gives each distinct
cold row a slot in the other half, and uploads those rows. A row must arrive with its latest value, and there
are three cases:

- last used by w: it is handed from half to half on the device, when w ends;
- last used by w - 1: the thread completes that window's write-back before it gathers;
- older: the host has it.

With several ranks every device stages the rows of all, and updates them alike. A half then has a stretch for each
rank's own rows, and that rank alone gives them their slots, gathers them and writes them back.
"""

import threading
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import SettingsError
from hotset.trainer.device import Link, Transfer
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.embedding.slots import Slots
from hotset.trainer.embedding.store import ColdStore
from hotset.trainer.reader.ragged import bounds_of


@dataclass(frozen=True)
class Stage:
    """A window's cold rows, which lie in the device's records from `first_slot` on."""

    first_slot: int
    of_lookups: NDArray[np.int64]
    """The slots of the lookups that it was planned for."""
    own: Slots
    own_first_slot: int
    records: Transfer
    handed_on: Transfer | None
    """[2, rows]: where the rows that the window before used too lie for that one, and for this one."""


class Staging:
    def __init__(self, records: Tensor, capacity: int, cold: ColdStore, link: Link, ranks: Ranks) -> None:
        """The area is the end of the device's `records`. Each half has room for `capacity` rows."""
        self.capacity = capacity
        self._records = records
        self._halves = (len(records) - 2 * capacity, len(records) - capacity)
        self._cold = cold
        self._link = link
        self._ranks = ranks
        self._current: Stage | None = None
        self._leaving: tuple[NDArray[np.int64], Transfer] | None = None
        self._landing = threading.Lock()

    def plan(self, cold_lookups: NDArray[np.int64]) -> Stage:
        """The stage that follows the current one. Any thread may call it, between two calls of `enter`."""
        current = self._current
        ranks = self._ranks
        asked, reply = ranks.ask_owners(cold_lookups)
        own = Slots(asked)
        bounds = bounds_of(ranks.stack(np.array([len(own.rows)]))[:, 0])
        if bounds[-1] > self.capacity:
            raise SettingsError(
                f"One batch uses {bounds[-1]:,} cold rows, and the staging area holds "
                f"{self.capacity:,}. Raise --staging-rows, or lower --batch-size."
            )
        first_slot = sum(self._halves) - current.first_slot if current else self._halves[0]
        own_first_slot = first_slot + int(bounds[ranks.rank])
        of_lookups = reply(own.of_lookups + np.int64(own_first_slot))
        handed_on = None
        if current:
            shared = ranks.concatenate(
                current.own.shared_with(own) + np.array([current.own_first_slot, own_first_slot])
            )
            handed_on = self._link.upload(torch.from_numpy(shared.T.copy()), "staging")

        def gather(records: Tensor) -> None:
            self._cold.gather(own.rows, records[bounds[ranks.rank] : bounds[ranks.rank + 1]])
            ranks.complete(records.numpy(), bounds)

        with self._landing:
            self._land()  # as late as can be, since it waits for the device
            records = self._link.fill(self._records[first_slot : first_slot + bounds[-1]], gather, "staging")
        return Stage(first_slot, of_lookups, own, own_first_slot, records, handed_on)

    def enter(self, stage: Stage) -> None:
        """Make `stage` the current one, and start the write-back of the one before."""
        stage.records.result()
        if stage.handed_on:
            before, now = stage.handed_on.result()
            self._records.index_copy_(0, now, self._records.index_select(0, before))
        # After the handing on: the next upload follows this download, and overwrites the half that both read.
        self._start_write_back()
        self._current = stage

    def settle(self) -> None:
        """Make the host's rows current. Staging can go on afterwards."""
        with self._landing:
            self._land()
            self._start_write_back()
            self._land()

    def clear(self) -> None:
        self.settle()
        self._current = None

    def _start_write_back(self) -> None:
        if stage := self._current:
            stretch = self._records[stage.own_first_slot : stage.own_first_slot + len(stage.own.rows)]
            self._leaving = (stage.own.rows, self._link.download(stretch, "staging"))

    def _land(self) -> None:
        if self._leaving:
            rows, records = self._leaving
            self._cold.scatter(rows, records.result())
            self._leaving = None
