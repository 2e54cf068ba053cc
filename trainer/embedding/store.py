"""Every table's rows by their number: the first ones on the device, and the rest on the host.

The rows below `boundary` are current on the device, where a row's slot is its number. A placement decides where that
boundary is, and answers for any rows that it stages beyond it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer import device as devices
from hotset.trainer.distributed import Ranks
from hotset.trainer.embedding.decay import Decay, settled
from hotset.trainer.embedding.distinct import DistinctRows
from hotset.trainer.embedding.host_rows import HostRows
from hotset.trainer.kernels import choice
from hotset.trainer.kernels.interface import PADDING, Kernels, Optimizer
from hotset.trainer.streams import Link

Slots = Tensor | NDArray[np.integer]
"""What some lookups are of: slots on the device, or as an array the numbers of rows that may lie anywhere."""


@dataclass(frozen=True, kw_only=True)
class StoreOptions:
    rows: int
    hot_rows: int
    dim: int
    optimizer: Optimizer
    weight_decay: float
    device: torch.device
    kernels: str
    staging_rows: int
    cold_storage: Path | None
    owners: Ranks
    """Those among which the host's rows are sharded."""

    @property
    def width(self) -> int:
        """Of a record, which is a row's weights and then its optimiser state, and under weight decay a clock."""
        return self.dim + self.optimizer.state_size(self.dim) + bool(self.weight_decay)


class Store:
    """All rows start as zeros. Where the host's are sharded, `read`, `update` and `copy_out` are collectives."""

    def __init__(self, options: StoreOptions, *, device_slots: int, boundary: int) -> None:
        self.boundary = boundary
        self.dim = options.dim
        self.width = options.width
        self.device = device = options.device
        self.kernels = choice.choose(options.kernels, device)
        self.link = Link(device)
        self.records = devices.zeros((device_slots, self.width), torch.float32, device)
        self.host = HostRows(boundary, options.rows, self.width, options.owners, options.cold_storage)
        self.on_write: Callable[[NDArray[np.int64]], None] = lambda rows: None
        """Hears of the rows that are changed by their numbers."""
        self.decay = Decay(options.weight_decay, device) if options.weight_decay else None
        self.state_size = options.optimizer.state_size(self.dim)
        self._optimizer = options.optimizer
        self._claims = devices.zeros((device_slots,), torch.int32, device)
        self._lr = {place: torch.zeros((), dtype=torch.float32, device=place) for place in (device, devices.HOST)}
        devices.synchronize(device)  # or an upload on the side stream could come before the zeros

    @property
    def nbytes(self) -> dict[str, int]:
        return {"device": self.records.nbytes + self._claims.nbytes, "host": self.host.nbytes}

    def set_lr(self, lr: float) -> None:
        """Kernels read the rate from a tensor, so that a captured step follows a change."""
        for tensor in self._lr.values():
            tensor.fill_(lr)

    def on_device(self, slots: Slots) -> Tensor:
        return slots if isinstance(slots, Tensor) else devices.send(slots, self.device)

    def read(self, slots: Slots) -> Tensor:
        """The weights, [*slots.shape, dim] on the device. It waits for those that are on the host."""
        if self.decay:
            return self.decay.weights_of(self._read(slots, self.width), self.dim)
        return self._read(slots, self.dim)

    def _read(self, slots: Slots, width: int) -> Tensor:
        if isinstance(slots, Tensor):
            with devices.current(self.device):
                return self.kernels.look_up(self.records, slots, width)
        rows = slots.ravel().astype(np.int64, copy=False)
        near, far = self._split(rows)
        if len(near):
            values = self._read(self.on_device(np.minimum(slots, self.boundary - 1)), width)
        else:
            values = self.records.new_zeros(*slots.shape, width)
        if len(far) or self.host.is_sharded:
            fetched = self.link.host_buffer(len(far), width)
            self.host.gather(rows[far], fetched)
            arrived = self.link.upload(fetched, "host_lookups").result()
            values.view(-1, width).index_copy_(0, self.on_device(far), arrived)
        return values

    def update(self, slots_n: Slots, gradients_nd: Tensor) -> None:
        """One step: apply a gradient, which is on the device, for each lookup."""
        if self.decay:
            self.decay.advance(self._lr[self.device])
        if isinstance(slots_n, Tensor):
            self._update_on_device(slots_n, gradients_nd)
            return
        rows = slots_n.astype(np.int64, copy=False)
        self.on_write(rows)
        near, far = self._split(rows)
        if len(near):
            self._update_on_device(self.on_device(rows[near]), _some(gradients_nd, near))
        if len(far):
            self._update_on_host(rows[far], _some(gradients_nd, far))

    def copy_out(self, rows: NDArray[np.int64]) -> Tensor:
        """The records of any rows, on the host."""
        near, far = self._split(rows)
        fetched = torch.empty(len(far), self.width, dtype=torch.float32)
        self.host.gather(rows[far], fetched)
        if not len(near):
            return fetched
        records = self.records.index_select(0, self.on_device(np.minimum(rows, self.boundary - 1))).cpu()
        return records.index_copy_(0, torch.from_numpy(far), fetched)

    def settled(self, records: Tensor) -> Tensor:
        """Records as weights and optimiser state alone."""
        return settled(self.decay.clock, records, self.dim) if self.decay else records

    def copy_in(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """Set distinct rows from the host. Narrower records set the start of each, or under decay all of it."""
        if self.decay and records.shape[1] < self.width:
            records = torch.nn.functional.pad(records, (0, self.width - records.shape[1]))
            records[:, -1] = self.decay.clock.cpu()
        self.on_write(rows)
        near, far = self._split(rows)
        leading = self.records[:, : records.shape[1]]
        leading.index_copy_(0, self.on_device(rows[near]), _some(records, near).to(self.device))
        self.host.scatter(rows[far], _some(records, far).contiguous())

    def _update_on_device(self, slots_n: Tensor, gradients_nd: Tensor) -> None:
        if self.decay:
            self.decay.settle(self.records, slots_n, self.dim)
        with devices.current(self.device):
            lr = self._lr[self.device]
            self.kernels.update_rows(self._optimizer, self.records, self._claims, slots_n, gradients_nd, lr)

    def _update_on_host(self, rows: NDArray[np.int64], gradients: Tensor) -> None:
        leaving = self.link.download(gradients, "host_lookups")
        distinct = DistinctRows(rows)
        records = torch.empty(len(distinct.rows), self.width, dtype=torch.float32)
        self.host.gather(distinct.rows, records)
        claims = torch.zeros(len(records), dtype=torch.int32)
        slots = torch.from_numpy(distinct.inverse)
        if self.decay:
            self.decay.settle(records, torch.arange(len(records)), self.dim)
        lr = self._lr[devices.HOST]
        self._host_kernels.update_rows(self._optimizer, records, claims, slots, leaving.result(), lr)
        self.host.scatter(distinct.rows, records)

    @functools.cached_property
    def _host_kernels(self) -> Kernels:
        return choice.choose(self.kernels.NAME, devices.HOST)

    def _split(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The places in `rows` of those on the device, and of those on the host. Padding is in neither."""
        on_host = rows >= self.boundary
        return np.flatnonzero(~on_host & (rows != PADDING)), np.flatnonzero(on_host)


def _some(tensor: Tensor, places: NDArray[np.int64]) -> Tensor:
    """`tensor[places]`, for ascending places."""
    return tensor if len(places) == len(tensor) else tensor.index_select(0, devices.send(places, tensor.device))
