"""A window's cold rows, brought to the device ahead of their turn, and written back after it.

The staging area has two halves. While window w trains in one, a thread plans w + 1: it gives each distinct
cold row a slot in the other half, and uploads those rows. A row must arrive with its latest value, and there
are three cases:

- last used by w: it is handed from half to half on the device, when w ends;
- last used by w - 1: the thread completes that window's write-back before it gathers;
- older: the host has it.
"""

import functools
import threading
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import SettingsError
from hotset.trainer.device import Link, Transfer
from hotset.trainer.embedding.slots import Slots
from hotset.trainer.embedding.store import ColdStore


@dataclass(frozen=True)
class Stage:
    """A window's cold rows, which lie in the device's records from `first_slot` on."""

    slots: Slots
    first_slot: int
    records: Transfer
    handed_on: Transfer | None
    """[2, rows]: where the rows that the window before used too lie for that one, and for this one."""


class Staging:
    def __init__(self, records: Tensor, capacity: int, cold: ColdStore, link: Link) -> None:
        """The area is the end of the device's `records`. Each half has room for `capacity` rows."""
        self.capacity = capacity
        self._records = records
        self._halves = (len(records) - 2 * capacity, len(records) - capacity)
        self._cold = cold
        self._link = link
        self._current: Stage | None = None
        self._leaving: tuple[NDArray[np.int64], Transfer] | None = None
        self._landing = threading.Lock()

    def plan(self, cold_lookups: NDArray[np.int64]) -> Stage:
        """The stage that follows the current one. Any thread may call it, between two calls of `enter`."""
        current = self._current
        slots = Slots(cold_lookups)
        if len(slots.rows) > self.capacity:
            raise SettingsError(
                f"One batch uses {len(slots.rows):,} cold rows, and the staging area holds "
                f"{self.capacity:,}. Raise --staging-rows, or lower --batch-size."
            )
        first_slot = self._halves[0]
        handed_on = None
        if current:
            first_slot = sum(self._halves) - current.first_slot
            shared = current.slots.shared_with(slots) + np.array([[current.first_slot], [first_slot]])
            handed_on = self._link.upload(torch.from_numpy(shared), "staging")
        with self._landing:
            self._land()  # as late as can be, since it waits for the device
            half = self._records[first_slot : first_slot + len(slots.rows)]
            records = self._link.fill(half, functools.partial(self._cold.gather, slots.rows), "staging")
        return Stage(slots, first_slot, records, handed_on)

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
            half = self._records[stage.first_slot : stage.first_slot + len(stage.slots.rows)]
            self._leaving = (stage.slots.rows, self._link.download(half, "staging"))

    def _land(self) -> None:
        if self._leaving:
            rows, records = self._leaving
            self._cold.scatter(rows, records.result())
            self._leaving = None
