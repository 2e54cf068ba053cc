"""Windows in; batches on the device out, with the rows that they use as near as the placement brings them.

While window w trains, a thread packs w + 1, has the placement prepare it and uploads it, and the caller's thread draws
w + 2 from the source. So all that is left to do for a batch is to say where in its window it lies.

Several ranks go through the same windows and steps together, so they must bring as many batches.
"""

import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.data.batch import Batch
from hotset.trainer.data.window import Window
from hotset.trainer.device import set_for_thread
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.exchange import Exchange, plan_exchanges
from hotset.trainer.embedding.packing import PackedWindow, split_values
from hotset.trainer.embedding.placements.protocol import Placement
from hotset.trainer.embedding.store import Slots
from hotset.trainer.errors import RunError
from hotset.trainer.streams import Transfer

_ENDED = -1


class DeviceBatch:
    """A view of a window on the device. Pass it to the HotEmbedding that gave it, before taking the next."""

    def __init__(
        self, window: PackedWindow, index: int, slots: Slots, values: Tensor, exchange: Exchange | None, owner: object
    ) -> None:
        self._window = window
        self._index = index
        self.slots = slots
        self.values = values
        self.exchange = exchange
        self.owner = owner

    def __len__(self) -> int:
        return self.values.shape[0]

    @functools.cached_property
    def source(self) -> Batch:
        return self._window.source.batch(self._index)

    @property
    def kept(self) -> Mapping[str, pa.Array]:
        return self.source.kept

    @property
    def dense(self) -> Tensor:
        return self._columns[0]

    @property
    def lengths(self) -> Tensor:
        """[samples, lists]"""
        return self._columns[1].long()

    @property
    def labels(self) -> Tensor | None:
        return self._columns[2] if self._window.source.labelled(self._index) else None

    @property
    def weights(self) -> Tensor:
        return self._columns[3]

    @functools.cached_property
    def _columns(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return split_values(self.values, self._window.columns)


@dataclass(frozen=True)
class DeviceWindow:
    """A window on its way to the device, or there."""

    host: PackedWindow
    slots: Transfer | None
    values: Transfer
    on_device: list[bool]
    """For each batch, whether its rows are all there."""
    samples: NDArray[np.int64]
    """Of each batch, over all ranks."""
    exchanges: list[Exchange]
    """With several ranks, one for each batch."""
    rest: PackedWindow | None
    """The batches that the placement, or another rank, was not ready for."""


def feed(
    windows: Iterator[Window], pack: Callable[[Window], PackedWindow], placement: Placement, ranks: Ranks
) -> Generator[DeviceBatch, None, None]:
    """Only the caller's thread draws on `windows`. Batches that are empty on every rank are passed over."""
    prepare = functools.partial(_prepare, pack, placement, ranks.for_thread)
    try:
        with ThreadPoolExecutor(1, "hotset-feed", set_for_thread, (placement.store.device,)) as thread:
            job = thread.submit(prepare, next(windows, None))
            upcoming = next(windows, None)
            while (window := job.result()) is not None:
                placement.begin_window()
                job = thread.submit(prepare, window.rest or upcoming)
                yield from _batches(window, placement)
                if not window.rest:
                    upcoming = next(windows, None)
    finally:
        placement.end_windows()


def _prepare(
    pack: Callable[[Window], PackedWindow], placement: Placement, ranks: Ranks, work: Window | PackedWindow | None
) -> DeviceWindow | None:
    whole = pack(work) if isinstance(work, Window) else work
    batches = ranks.all_gather(np.array([_ENDED if whole is None else len(whole)]))
    if batches.max() == _ENDED:
        return None
    if whole is None or batches.min() == _ENDED:
        raise RunError("The ranks have different numbers of batches. A ShardReader gives each of them as many.")
    on_device = placement.prepare(whole.cut(0, int(batches.min())), ranks)
    window = whole.cut(0, len(on_device))
    link = placement.store.link
    by_batch = np.split(window.slots.numpy(), window.source.bounds[1:])[:-1] if ranks.size > 1 else []
    return DeviceWindow(
        host=window,
        slots=link.upload(window.slots, "batches") if on_device.any() else None,
        values=link.upload(window.values, "batches"),
        on_device=on_device.tolist(),
        samples=ranks.all_gather(np.diff(window.source.bounds)).sum(axis=0),
        exchanges=plan_exchanges(by_batch, ranks),
        rest=whole.cut(len(window), len(whole)) if len(window) < len(whole) else None,
    )


def _batches(window: DeviceWindow, placement: Placement) -> Iterator[DeviceBatch]:
    source = window.host.source
    bounds = source.bounds.tolist()
    host_slots = window.host.slots.numpy()
    device_slots = window.slots.result() if window.slots else None
    values = window.values.result()
    for index in np.flatnonzero(window.samples).tolist():
        samples = slice(bounds[index], bounds[index + 1])
        on_device = window.on_device[index]
        slots = device_slots[samples] if on_device and device_slots is not None else host_slots[samples]
        exchange = window.exchanges[index] if window.exchanges else None
        placement.begin_batch(on_device, None if exchange else host_slots[samples])
        source.set_step(int(source.steps[index]))
        yield DeviceBatch(window.host, index, slots, values[samples], exchange, owner=placement)
    source.set_step(int(source.steps[-1]))
