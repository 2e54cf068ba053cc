"""One training step, the same for every placement: look up, differentiate, exchange, update.

It works on tensors of one fixed shape, and reads nothing back from the device, so that it can be replayed as
a CUDA graph. A short batch is padded with samples of weight zero, which change nothing.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hotset.trainer.device import capture
from hotset.trainer.embedding.feed import DeviceBatch
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.training.exchange import Exchange
from hotset.trainer.training.learner import Learner


class Step:
    """What it captures must not refer to it, or the tables and graphs would wait for the garbage collector."""

    def __init__(self, learner: Learner, tables: Tables, samples: int) -> None:
        self._tables = tables
        device = tables.device
        columns = tables.numbering.columns
        # Every sample has weight zero for now, so the trial runs of a capture change nothing.
        self._values = torch.zeros(samples, len(columns.dense) + len(columns.lists) + 2, device=device)
        self._slots = torch.zeros(samples, columns.places, dtype=tables.slot_type, device=device)
        self._exchange = Exchange(tables, learner.gradients, self._slots) if tables.ranks.size > 1 else None
        if self._exchange:
            self._on_device = _step_among_ranks(learner, tables, self._values, self._slots, self._exchange)
        elif tables.placement != "hybrid":
            self._on_device = _step_on_device(learner, tables, self._values, self._slots)
        if tables.placement in ("fae", "hybrid"):
            self._vectors = torch.zeros(samples, columns.places, tables.dim, device=device)
            self._on_vectors = _step_on_vectors(learner, self._values, self._vectors)

    def __call__(self, batch: DeviceBatch) -> None:
        _fill(self._values, batch.packed)
        if batch.on_device:
            _fill(self._slots, batch.slots)
            self._on_device(batch)
        else:
            _fill(self._vectors, self._tables.read(batch.row_numbers))
            self._tables.update(batch.row_numbers, self._on_vectors()[: len(batch)])

    def settle(self) -> None:
        """After the last step of a stretch: make the tables' counts of uses those of all ranks."""
        if self._exchange:
            self._exchange.pool_uses()


def _fill(target: Tensor, source: Tensor) -> None:
    """Slots are padded too: one left from an earlier batch could lie where the next window is arriving."""
    samples = source.shape[0]
    if samples == target.shape[0]:
        target.copy_(source)
    else:
        target[:samples].copy_(source)
        target[samples:].zero_()


def _step_on_device(learner: Learner, tables: Tables, values: Tensor, slots: Tensor) -> Callable[[DeviceBatch], None]:
    def step() -> None:
        of_lookups = learner.differentiate(values, tables.on_device.records, slots)
        learner.update()
        tables.update_slots(slots, of_lookups)

    captured = capture(tables.device, step)
    return lambda batch: captured()


def _step_among_ranks(
    learner: Learner, tables: Tables, values: Tensor, slots: Tensor, exchange: Exchange
) -> Callable[[DeviceBatch], None]:
    def differentiate() -> None:
        exchange.collect(learner.differentiate(values, tables.on_device.records, slots))

    def update() -> None:
        learner.update()
        exchange.apply()

    forth = capture(tables.device, differentiate)
    back = capture(tables.device, update)

    def step(batch: DeviceBatch) -> None:
        _fill(exchange.numbers, batch.distinct.numbers)
        forth()
        exchange.swap(batch)
        back()

    return step


def _step_on_vectors(learner: Learner, values: Tensor, vectors: Tensor) -> Callable[[], Tensor]:
    """For rows that are looked up and updated on the host. It returns their gradients."""
    records = vectors.flatten(0, 1)
    slots = torch.arange(len(records), dtype=torch.int32, device=records.device).view(vectors.shape[:2])

    def step() -> Tensor:
        of_lookups = learner.differentiate(values, records, slots)
        learner.update()
        return of_lookups

    return capture(values.device, step)
