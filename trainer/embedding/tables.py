"""Every table's rows by their number, wherever a placement keeps them.

    placement   on the device                  on the host
    staged      hot rows, and a staging area   cold rows
    fae         a replica of the hot rows      all rows
    hybrid                                     all rows
    resident    all rows

At any moment the rows below `boundary` are current on the device, where a row's slot is its number, and the
others on the host. Only `fae` moves the boundary. Staged rows are the one exception, and `staging` answers for them.

With several ranks each has all of the device's rows and a share of the host's. Then `read` and `copy_out` are
collectives: all ranks call them as often, each for rows of its choice.
"""

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import memory
from hotset.trainer import device as devices
from hotset.trainer.embedding import room
from hotset.trainer.embedding.mapped import ColdFolder
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.optimizers import Optimizer
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.embedding.replica import Replica
from hotset.trainer.embedding.slots import Slots
from hotset.trainer.embedding.staging import Staging
from hotset.trainer.embedding.store import ColdStore
from hotset.trainer.kernels import choice, plain
from hotset.trainer.kernels.interface import PADDING, Kernels, Rows, look_up


class Tables:
    def __init__(
        self,
        numbering: Numbering,
        dim: int,
        optimizer: Optimizer,
        placement: str,
        staging_rows: int,
        kernels: str,
        device: torch.device,
        ranks: Ranks | None = None,
        folder: ColdFolder | None = None,
    ) -> None:
        """All rows start as zeros."""
        self._arguments = (numbering, dim, optimizer, placement, staging_rows, kernels, device)
        self.numbering = numbering
        self.dim = dim
        self.optimizer = optimizer
        self.placement = placement
        self.device = device
        self.ranks = ranks = ranks or Ranks()
        squares = optimizer.rule.state_size(dim)
        self.fields = {"weight": dim, "squares": squares} if squares else {"weight": dim}
        """What a record holds."""
        self.width = sum(self.fields.values())
        self.slot_type = torch.int32 if 2 * numbering.rows < 1 << 31 else torch.int64
        self.link = devices.Link(device)
        self._choose = functools.partial(choice.choose, kernels, rule=optimizer.rule, dim=dim, columns=None)
        self.kernels = self._choose(device, tell=warnings.warn)

        hot = numbering.hot_rows
        cold = numbering.rows - hot
        room.require(memory.of_rows(hot, cold, self.width, placement, staging_rows, ranks.size, bool(folder)), device)
        capacity = min(staging_rows, cold) if placement == "staged" else 0
        self._host_first = {"staged": hot, "resident": numbering.rows}.get(placement, 0)
        slots = hot if placement == "fae" else self._host_first + 2 * capacity
        self.on_device = Rows.unwatched(devices.zeros((slots, self.width), torch.float32, device))
        self._on_host = ColdStore(self._host_first, numbering.rows, self.width, ranks, folder)
        self.staging = None
        if capacity:
            self.staging = Staging(self.on_device.records, capacity, self._on_host, self.link, ranks.for_feed())
        self.has_slots = placement != "hybrid" and not (placement == "staged" and cold and not capacity)
        """Whether the feed gives a batch's lookups slots on the device."""
        self.replica = Replica(self.on_device.records, self._on_host, self.link) if placement == "fae" else None
        devices.finish(device)  # or an upload on the side stream could come before the zeros

    @property
    def boundary(self) -> int:
        return self.numbering.hot_rows if self.replica and self.replica.is_current else self._host_first

    @property
    def nbytes(self) -> dict[str, int]:
        return {"device": self.on_device.records.nbytes + self.on_device.claims.nbytes, "host": self._on_host.nbytes}

    def watch(self) -> None:
        """Count the uses of hot rows from now on, and let them be frozen."""
        rows = self.on_device
        entries = self.numbering.hot_rows + 1
        self.on_device = dataclasses.replace(
            rows, uses=rows.uses.new_zeros(entries), frozen=rows.frozen.new_zeros(entries)
        )

    def hot_on_device(self) -> Rows:
        """The device's rows, with all hot ones current in any phase."""
        if self.replica and not self.replica.is_current:
            self.replica.set_phase(True)
            self.replica.set_phase(False)
        return self.on_device

    def update_slots(self, slots: Tensor, gradients: Tensor) -> None:
        """Apply a gradient for each lookup of a slot on the device."""
        lr = self.optimizer.lr_on(self.device)
        gradients = gradients.reshape(-1, self.dim).contiguous()
        with devices.current(self.device):
            self.kernels.update_rows(self.optimizer.rule, self.on_device, slots.flatten(), gradients, lr)

    def read_slots(self, slots: Tensor) -> Tensor:
        """The weights in slots on the device, [*slots.shape, dim]."""
        return look_up(self.on_device.records, slots, self.dim, padded=self.numbering.padded)

    def read(self, rows: NDArray[np.integer]) -> Tensor:
        """The weights of any rows, [*rows.shape, dim] on the device. It waits for those that are on the host."""
        flat = rows.ravel().astype(np.int64, copy=False)
        near, far = self._split(flat)
        if len(near):
            weights = self.read_slots(self._upload(np.minimum(flat, self.boundary - 1)))
        elif len(far) < len(flat):
            weights = torch.zeros(len(flat), self.dim, dtype=torch.float32, device=self.device)
        else:
            return self._fetch(flat).view(*rows.shape, self.dim)
        if len(far) or self._on_host.is_shared:
            weights.index_copy_(0, self._upload(far), self._fetch(flat[far]))
        return weights.view(*rows.shape, self.dim)

    def update(self, rows: NDArray[np.integer], gradients: Tensor) -> None:
        """Apply a gradient, on the device, for each lookup of any row. No row may be staged."""
        flat = rows.ravel().astype(np.int64, copy=False)
        gradients = gradients.reshape(-1, self.dim)
        near, far = self._split(flat)
        if self.replica:
            self.replica.note(flat)
        if len(near):
            self.update_slots(self._upload(flat[near]).to(self.slot_type), _some(gradients, near))
        if len(far):
            self._update_on_host(flat[far], _some(gradients, far))

    def copy_out(self, rows: NDArray[np.int64]) -> Tensor:
        """The records of any rows, on the host."""
        near, far = self._split(rows)
        fetched = torch.empty(len(far), self.width, dtype=torch.float32)
        self._settled().fetch(rows[far], fetched)
        if not len(near):
            return fetched
        records = self.on_device.records.index_select(0, self._upload(np.minimum(rows, self.boundary - 1))).cpu()
        return records.index_copy_(0, torch.from_numpy(far), fetched)

    def copy_in(self, rows: NDArray[np.int64], records: Tensor) -> None:
        """Set distinct rows, none of them staged, from the host. Narrower records set the start of each.

        Those that another rank stores are passed over.
        """
        near, far = self._split(rows)
        if self._on_host.is_shared:
            far = far[self._on_host.owns(rows[far])]
        if self.replica:
            self.replica.note(rows)
        leading = self.on_device.records[:, : records.shape[1]]
        leading.index_copy_(0, self._upload(rows[near]), _some(records, near).to(self.device))
        self._on_host.scatter(rows[far], _some(records, far).contiguous())

    def __reduce__(self) -> tuple[Any, ...]:
        """Streams and locks cannot be copied, so a copy is built afresh and given the rows."""
        state = (self.copy_out(np.arange(self.numbering.rows)), self.on_device.uses.cpu(), self.on_device.frozen.cpu())
        return Tables, self._arguments, state

    def __setstate__(self, state: tuple[Tensor, Tensor, Tensor]) -> None:
        records, uses, frozen = state
        self.copy_in(np.arange(self.numbering.rows), records.cpu())
        self.on_device = dataclasses.replace(self.on_device, uses=uses.to(self.device), frozen=frozen.to(self.device))

    @functools.cached_property
    def _host_kernels(self) -> Kernels:
        return self.kernels if self.device == devices.HOST else self._choose(devices.HOST, tell=warnings.warn)

    def _fetch(self, rows: NDArray[np.int64]) -> Tensor:
        weights = self.link.host_buffer(len(rows), self.dim)
        self._settled().fetch(rows, weights)
        return self.link.upload(weights, "host_lookups").result()

    def _update_on_host(self, rows: NDArray[np.int64], gradients: Tensor) -> None:
        if self.replica:  # hot rows are among them
            gradients = plain.watch(self.on_device, self._upload(rows), gradients)
        leaving = self.link.download(gradients.contiguous(), "host_lookups")
        slots = Slots(rows)
        records = torch.empty(len(slots.rows), self.width, dtype=torch.float32)
        self._on_host.gather(slots.rows, records)
        lookups = torch.from_numpy(slots.of_lookups)
        lr = self.optimizer.lr_on(devices.HOST)
        self._host_kernels.update_rows(self.optimizer.rule, Rows.unwatched(records), lookups, leaving.result(), lr)
        self._on_host.scatter(slots.rows, records)

    def _settled(self) -> ColdStore:
        if self.staging:
            self.staging.settle()
        return self._on_host

    def _split(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The places in `rows` of those on the device, and of those on the host. Padding is in neither."""
        on_host = rows >= self.boundary
        return np.flatnonzero(~on_host & (rows != PADDING)), np.flatnonzero(on_host)

    def _upload(self, numbers: NDArray[np.integer]) -> Tensor:
        return torch.from_numpy(numbers).to(self.device)


def _some(tensor: Tensor, places: NDArray[np.int64]) -> Tensor:
    """`tensor[places]`, for ascending places."""
    if len(places) == len(tensor):
        return tensor
    return tensor.index_select(0, torch.from_numpy(places).to(tensor.device))
