"""FAE's replica of the hot rows: current on the device during a hot phase, and on the host during a cold one."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.trainer.device import Link
from hotset.trainer.embedding.numbering import PIECE_ROWS
from hotset.trainer.embedding.store import ColdStore
from hotset.trainer.kernels.interface import PADDING


class Replica:
    def __init__(self, records: Tensor, host: ColdStore, link: Link) -> None:
        self.is_current = False
        self._records = records
        self._host = host
        self._link = link
        self._changed: list[NDArray[np.integer]] = []
        self._changes = len(records)
        """The lookups since the last phase change. Once they outnumber the hot rows, they are not kept."""

    def note(self, rows: NDArray[np.integer]) -> None:
        """These rows, hot or not, may change in this phase."""
        self._changes += rows.size
        if self._changes < len(self._records):
            self._changed.append(rows.ravel())
        else:
            self._changed = []

    def set_phase(self, is_hot: bool) -> None:
        """Copy the hot rows across. After a short phase it is enough to copy those that it used."""
        if is_hot == self.is_current:
            return
        if self._changes < len(self._records):
            used = np.unique(np.concatenate([np.empty(0, np.int64), *self._changed]))
            rows = used[(used != PADDING) & (used < len(self._records))]
        else:
            rows = np.arange(len(self._records))
        for first in range(0, len(rows), PIECE_ROWS):
            self._copy(rows[first : first + PIECE_ROWS], to_device=is_hot)
        self.is_current = is_hot
        self._changed = []
        self._changes = 0

    def _copy(self, rows: NDArray[np.int64], *, to_device: bool) -> None:
        link = self._link
        places = torch.from_numpy(rows).to(link.device)
        if to_device:
            records = link.host_buffer(len(rows), self._records.shape[1])
            self._host.gather(rows, records)
            self._records.index_copy_(0, places, link.upload(records, "phase_changes").result())
        else:
            self._host.scatter(rows, link.download(self._records.index_select(0, places), "phase_changes").result())
