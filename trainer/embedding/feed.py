"""Windows in; batches on the device out, with every row that they use in reach of one lookup.

While window w trains, a thread packs w + 1, stages its cold rows and uploads it, and the caller's thread draws
w + 2 from the source. So all that is left to do for a batch is to say where in its window it lies.

Several ranks must bring windows of as many batches. They then go through the same windows and steps together.
"""

import functools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import Transfer, adopt
from hotset.trainer.embedding.packing import Packed, pack
from hotset.trainer.embedding.slots import distinct_by_batch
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


class Distinct(NamedTuple):
    """The slots that a rank's batch uses, each once. PADDING may be one of them."""

    slots: Tensor
    numbers: Tensor
    """[samples, places]: each lookup's place in `slots`."""
    most: int
    """The most that any rank's batch has at this step."""


@dataclass(frozen=True)
class _Repeats:
    """What makes a `Distinct` for each batch of a window."""

    slots: Transfer
    numbers: Transfer
    starts: list[int]
    most: list[int]


class DeviceBatch:
    """A batch on the device. Pass it to the HotEmbedding that gave it, before taking the next."""

    def __init__(self, window: _Arrived, index: int, samples: slice, on_device: bool) -> None:
        self._window = window
        self._index = index
        self._samples = samples
        self.on_device = on_device
        """Whether its rows are all on the device, in `slots`. If not, `row_numbers` names them."""
        self.joined_samples = len(self)
        """Over all ranks."""

    distinct: Distinct
    """Only in `fit` with several ranks."""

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
    joined_samples: list[int]
    repeats: _Repeats | None


def feed(tables: Tables, windows: Iterator[Window], window_samples: int) -> Generator[DeviceBatch, None, None]:
    """Only the caller's thread draws on `windows`. Batches that are empty on every rank are passed over."""
    # Ranks have different numbers of samples, so they would not join the same windows.
    upcoming = _Upcoming(windows, window_samples if tables.ranks.size == 1 else None)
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
    ranks = tables.ranks.for_feed()
    stage = rest = None
    if staging := tables.staging:
        if staging.capacity < min(
            ranks.total(len(packed.cold_rows)), tables.numbering.rows - tables.numbering.hot_rows
        ):
            cold_lookups = ranks.stack(packed.cold_lookups()).sum(axis=0)
            fitting = max(int(np.count_nonzero(cold_lookups.cumsum() <= staging.capacity)), 1)
            if fitting < len(packed.window):
                rest = packed.cut(fitting, len(packed.window))
                packed = packed.cut(0, fitting)
        stage = staging.plan(packed.cold_rows)
        packed.slots.numpy().ravel()[packed.cold_places] = stage.of_lookups
    slots = tables.link.upload(packed.slots, "batches") if tables.has_slots else None
    values = tables.link.upload(packed.values, "batches")
    joined_samples = ranks.stack(np.diff(packed.window.bounds)).sum(axis=0).tolist()
    return _Upload(
        packed, slots, values, stage, rest, joined_samples, _repeats(tables, packed) if ranks.size > 1 else None
    )


def _repeats(tables: Tables, packed: Packed) -> _Repeats:
    link = tables.link
    slots = link.host_buffer(packed.slots.numel(), dtype=torch.int32)
    numbers = link.host_buffer(*packed.slots.shape, dtype=torch.int32)
    bounds = packed.window.bounds * packed.slots.shape[1]
    starts = distinct_by_batch(packed.slots.numpy().ravel(), bounds, slots.numpy(), numbers.numpy().ravel())
    most = tables.ranks.for_feed().stack(np.diff(starts)).max(axis=0)
    uploads = (link.upload(slots[: starts[-1]], "batches"), link.upload(numbers, "batches"))
    return _Repeats(*uploads, starts.tolist(), most.tolist())


def _hand_out(tables: Tables, upload: _Upload) -> Iterator[DeviceBatch]:
    window = upload.host.window
    slots = upload.slots.result() if upload.slots else None
    arrived = _Arrived(tables, upload.host, slots, upload.values.result())
    on_device = np.full(len(window), slots is not None)
    if tables.replica:
        on_device = window.hot & (upload.host.cold_lookups() == 0)
    bounds = window.bounds.tolist()
    if repeats := upload.repeats:
        distinct = repeats.slots.result()
        numbers = repeats.numbers.result()
    for index in np.flatnonzero(upload.joined_samples).tolist():
        samples = slice(bounds[index], bounds[index + 1])
        batch = DeviceBatch(arrived, index, samples, bool(on_device[index]))
        if repeats:
            ours = distinct[repeats.starts[index] : repeats.starts[index + 1]]
            batch.distinct = Distinct(ours, numbers[samples], repeats.most[index])
            batch.joined_samples = upload.joined_samples[index]
        if tables.replica:
            tables.replica.set_phase(batch.on_device)
            if batch.on_device:
                tables.replica.note(batch.row_numbers)
        window.tell(int(window.steps[index]))
        yield batch
    window.tell(int(window.steps[-1]))


class _Upcoming:
    """Collects small windows, such as single batches, until one more of that size would pass any `samples`."""

    def __init__(self, windows: Iterator[Window], samples: int | None) -> None:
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
            self._full = self._limit is None or self._samples + len(window.order) > self._limit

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
