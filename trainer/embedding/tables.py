"""Which memory holds the current value of each row.

    placement   on the device                  on the host
    staged      hot rows, and a staging area   cold rows
    fae         a replica of the hot rows      all rows
    hybrid                                     all rows
    resident    all rows

At any moment the rows below `boundary` are current on the device, and the others on the host. Only `fae`
moves the boundary. Staged rows are the one exception, and `staging` answers for them.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import Link, free_bytes
from hotset.trainer.embedding.numbering import Numbering
from hotset.trainer.embedding.store import Store
from hotset.trainer.errors import RunError


class Placement:
    def __init__(
        self, name: str, numbering: Numbering, dim: int, width: int, staging_rows: int, device: torch.device
    ) -> None:
        hot, rows = numbering.hot_rows, numbering.rows
        self.name, self.numbering, self.link = name, numbering, Link(device)
        self.staging_rows = min(staging_rows, rows - hot) if name == "staged" else 0
        self.boundary = self.host_first = {"staged": hot, "resident": rows}.get(name, 0)
        device_rows = hot if name == "fae" else self.boundary + self.staging_rows
        self.device = self._allocate(device_rows, dim, width, device)
        self.host = self._allocate(rows - self.host_first, dim, width, torch.device("cpu"))
        self._changed: list[NDArray[np.int64]] | None = None
        """Under `fae`, the lookups since the last synchronisation; None once they outnumber the hot rows."""
        self._changed_lookups = 0

    def _allocate(self, rows: int, dim: int, width: int, device: torch.device) -> Store:
        needed, free = rows * (width + 1) * 4, free_bytes(device)
        if free is not None and needed > free:
            way_out = "Use --placement staged" if self.name == "resident" else "Shrink it with `hotset rebudget`"
            if device.type == "cpu":
                way_out = "Lower --embedding-dim, or preprocess with --min-count or --max-table-rows"
            raise RunError(
                f"--placement {self.name} puts {rows:,} rows on {device}. With their optimiser state they "
                f"take {needed / 2**30:,.1f} GiB, and {free / 2**30:,.1f} GiB is free. {way_out}."
            )
        return Store(rows, dim, width, device)

    def read(self, rows: NDArray[np.int64]) -> Tensor:
        """The records of any rows, on the device."""
        far = np.flatnonzero(rows >= self.boundary)
        fetched = self.host.records.index_select(0, torch.from_numpy(rows[far] - self.host_first))
        fetched = self.link.upload(fetched, "host_lookups").result()
        if len(far) == len(rows):
            return fetched
        records = self.device.records.index_select(0, self._indices(np.minimum(rows, self.boundary - 1)))
        return records.index_copy_(0, self._indices(far), fetched)

    def copy_out(self, rows: NDArray[np.int64]) -> Tensor:
        """The records of any rows, on the host."""
        near, far = self._split(rows)
        records = torch.empty(len(rows), self.host.records.shape[1])
        records[torch.from_numpy(near)] = self.device.records.index_select(0, self._indices(rows[near])).cpu()
        records[torch.from_numpy(far)] = self.host.records[torch.from_numpy(rows[far] - self.host_first)]
        return records

    def copy_in(self, rows: NDArray[np.int64], records: Tensor) -> None:
        near, far = self._split(rows)
        arriving = records[torch.from_numpy(near)].to(self.link.device)
        self.device.records.index_copy_(0, self._indices(rows[near]), arriving)
        self.host.records[torch.from_numpy(rows[far] - self.host_first)] = records[torch.from_numpy(far)]
        self._changed = None

    def update(self, rows: NDArray[np.int64], gradients: Tensor, lr: float) -> None:
        """Apply gradients, [lookups, dim] on the device, to any rows."""
        near, far = self._split(rows)
        self.device.update(self._indices(rows[near]), gradients[self._indices(near)], lr)
        leaving = self.link.download(gradients[self._indices(far)], "host_lookups").result()
        self.host.update(torch.from_numpy(rows[far] - self.host_first), leaving, lr)
        self._changed = None

    def begin_batch(self, rows: NDArray[np.int64], is_hot: bool) -> None:
        """Under `fae`, synchronise if the phase changes, and note the rows that the batch will change."""
        if self.name == "fae":
            self.set_phase(is_hot)
            self._changed_lookups += rows.size
            if self._changed is not None and self._changed_lookups < self.numbering.hot_rows:
                self._changed.append(rows.ravel())
            else:
                self._changed = None

    def set_phase(self, is_hot: bool) -> None:
        """Copy the hot rows across. After a short phase it is enough to copy those that it used."""
        hot = self.numbering.hot_rows
        if self.name != "fae" or is_hot == (self.boundary == hot):
            return
        # Blocking copies, since the source may be changed next.
        source, target = (self.host, self.device) if is_hot else (self.device, self.host)
        if self._changed is None:
            records = target.records[:hot].copy_(source.records[:hot])
        else:
            used = np.unique(np.concatenate([np.empty(0, np.int64), *self._changed]))
            rows = torch.from_numpy(used[used < hot])
            records = source.records[rows].to(target.records.device)
            target.records[rows] = records
        self.link.count(records, "phase_changes")
        self.boundary, self._changed, self._changed_lookups = hot if is_hot else 0, [], 0

    def _split(self, rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The places in `rows` of those on the device, and of those on the host."""
        on_device = rows < self.boundary
        return np.flatnonzero(on_device), np.flatnonzero(~on_device)

    def _indices(self, values: NDArray[np.int64]) -> Tensor:
        return torch.from_numpy(values).to(self.link.device)
