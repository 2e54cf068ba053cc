"""Windows in; batches on the device out, with every row that they use in reach of one lookup.

While window w trains, a thread packs w + 1, stages its cold rows and uploads it, and the caller's thread draws
w + 2 from the source. So all that is left to do for a batch is to say where in its window it lies.
"""

import functools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import Transfer, adopt
from hotset.trainer.embedding.packing import Packed, pack
from hotset.trainer.embedding.staging import Stage
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.reader.batch import Batch
from hotset.trainer.reader.window import Window, join


@dataclass(frozen=True)
class _Arrived:
    """A window on the device."""

    tables: Tables
    host: Packed
    slots: Tensor | None
    values: Tensor

    @property
    def lists(self) -> int:
        return len(self.tables.numbering.columns.lists)


class DeviceBatch:
    """A batch on the device. Pass it to the HotEmbedding that gave it, before taking the next."""

    def __init__(self, window: _Arrived, index: int, samples: slice, on_device: bool) -> None:
        self._window = window
        self._index = index
        self._samples = samples
        self.on_device = on_device
        """Whether its rows are all on the device, in `slots`. If not, `row_numbers` names them."""

    def __len__(self) -> int:
        return int(self._samples.stop - self._samples.start)

    @functools.cached_property
    def source(self) -> Batch:
        return self._window.host.window.batch(self._index)

    @property
    def packed(self) -> Tensor:
        """[samples, dense columns + lists + 2]: dense values, the lists' lengths, label and weight."""
        return self._window.values[self._samples]

    @property
    def dense(self) -> Tensor:
        return self._window.values[self._samples, : -2 - self._window.lists]

    @property
    def lengths(self) -> Tensor:
        """[samples, lists]"""
        return self._window.values[self._samples, -2 - self._window.lists : -2].long()

    @property
    def labels(self) -> Tensor | None:
        labelled = self._window.host.window.labelled(self._index)
        return self._window.values[self._samples, -2] if labelled else None

    @property
    def weights(self) -> Tensor:
        return self._window.values[self._samples, -1]

    @property
    def slots(self) -> Tensor:
        window = self._window
        return (window.host.slots if window.slots is None else window.slots)[self._samples]

    @property
    def row_numbers(self) -> NDArray[np.integer]:
        return self._window.host.slots[self._samples].numpy()

    def comes_from(self, tables: Tables) -> bool:
        return self._window.tables is tables


@dataclass(frozen=True)
class _Upload:
    """A window on its way, and those of its batches that the staging area had no room for."""

    host: Packed
    slots: Transfer | None
    values: Transfer
    stage: Stage | None
    rest: Packed | None


def feed(tables: Tables, windows: Iterator[Window], window_samples: int) -> Generator[DeviceBatch, None, None]:
    """Only the caller's thread draws on `windows`. Empty batches are passed over."""
    upcoming = _Upcoming(windows, window_samples)
    try:
        with ThreadPoolExecutor(1, "hotset-feed", adopt, (tables.device,)) as thread:
            job = thread.submit(_prepare, tables, upcoming.take())
            upcoming.fill()
            while (upload := job.result()) is not None:
                if tables.staging and upload.stage:
                    tables.staging.enter(upload.stage)
                job = thread.submit(_prepare, tables, upload.rest or upcoming.take())
                for batch in _hand_out(tables, upload):
                    yield batch
                    upcoming.grow()
    finally:
        if tables.staging:
            tables.staging.clear()


def _prepare(tables: Tables, work: list[Window] | Packed) -> _Upload | None:
    if not work:
        return None
    packed = work if isinstance(work, Packed) else pack(join(work), tables)
    stage = rest = None
    if staging := tables.staging:
        if staging.capacity < min(len(packed.cold_rows), tables.numbering.rows - tables.numbering.hot_rows):
            fitting = max(int(np.count_nonzero(packed.cold_lookups().cumsum() <= staging.capacity)), 1)
            if fitting < len(packed.window):
                rest = packed.cut(fitting, len(packed.window))
                packed = packed.cut(0, fitting)
        stage = staging.plan(packed.cold_rows)
        packed.slots.numpy().ravel()[packed.cold_places] = stage.slots.of_lookups + np.int64(stage.first_slot)
    slots = None if tables.placement == "hybrid" else tables.link.upload(packed.slots, "batches")
    return _Upload(packed, slots, tables.link.upload(packed.values, "batches"), stage, rest)


def _hand_out(tables: Tables, upload: _Upload) -> Iterator[DeviceBatch]:
    window = upload.host.window
    slots = upload.slots.result() if upload.slots else None
    arrived = _Arrived(tables, upload.host, slots, upload.values.result())
    on_device = np.full(len(window), slots is not None)
    if tables.replica:
        on_device = window.hot & (upload.host.cold_lookups() == 0)
    bounds = window.bounds.tolist()
    for index in np.flatnonzero(np.diff(bounds)).tolist():
        batch = DeviceBatch(arrived, index, slice(bounds[index], bounds[index + 1]), bool(on_device[index]))
        if tables.replica:
            tables.replica.set_phase(batch.on_device)
            if batch.on_device:
                tables.replica.note(batch.row_numbers)
        window.tell(int(window.steps[index]))
        yield batch
    window.tell(int(window.steps[-1]))


class _Upcoming:
    """Collects small windows, such as single batches, until one more of that size would be too much."""

    def __init__(self, windows: Iterator[Window], samples: int) -> None:
        self._windows = windows
        self._limit = samples
        self._drawn: list[Window] = []
        self._samples = 0
        self._full = False

    def grow(self) -> None:
        """Draw once. It is called after each step, so that a slow source holds up no one step for long."""
        if self._full:
            return
        window = next(self._windows, None)
        if window is None:
            self._full = True
        else:
            self._drawn.append(window)
            self._samples += len(window.order)
            self._full = self._samples + len(window.order) > self._limit

    def fill(self) -> None:
        while not self._full:
            self.grow()

    def take(self) -> list[Window]:
        self.fill()
        drawn = self._drawn
        self._drawn = []
        self._samples = 0
        self._full = False
        return drawn
