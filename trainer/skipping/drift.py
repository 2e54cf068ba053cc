"""How far each hot row has moved between two snapshots."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer.device import zeros
from hotset.trainer.embedding.tables import Tables

MAX_AGE = 4
"""A drift holds for this many measurements. A row that none of them could measure wakes up."""


class Drift:
    """`distance` is infinite for a row that is not known to be still: no threshold calls it stale.

    A row is measured if it was used, and free to move, between the last two snapshots. With `per_use` its
    distance is divided by its uses, which tells a settled row from one that was merely seldom seen.
    """

    def __init__(self, tables: Tables, *, norm: str, per_use: bool) -> None:
        self._tables = tables
        self._per_use = per_use
        self._l2 = norm == "l2"
        rows = tables.numbering.hot_rows
        tables.watch()
        self.snapshot = zeros((rows, tables.dim), torch.float32, tables.device)
        self.snapshot.zero_()  # the host grants memory only once it is touched, and that should not wait for a check
        self.distance = np.full(rows, np.inf, np.float32)
        self.age = np.zeros(rows, np.int8)
        self.frozen = np.zeros(rows, bool)

    def uses(self) -> NDArray[np.int32]:
        """Each row's uses since the last snapshot."""
        return self._tables.on_device.uses[:-1].to("cpu", copy=True).numpy()

    def measure(self, *, first: bool, agree: Callable[[NDArray[Any]], None]) -> NDArray[np.int32]:
        """Take a snapshot, and compare it with the last, if any. Returns the uses in between."""
        uses = self.uses()
        rows = self._tables.hot_on_device()
        if first:
            rows.uses.fill_(1)  # later on, only the rows that were used can have moved
        on_device = zeros((len(uses),), torch.float32, self._tables.device)
        self._tables.kernels.renew_snapshot(rows, self.snapshot, self._l2, on_device)
        rows.uses.zero_()
        if not first:
            moved = on_device.cpu().numpy()
            agree(moved)
            _revise(self.distance, self.age, self.frozen, uses, moved, self._per_use)
        return uses

    def freeze(self, rows: NDArray[np.bool_]) -> None:
        self.frozen = rows
        self._tables.on_device.frozen[:-1].copy_(torch.from_numpy(rows))

    def state_dict(self) -> dict[str, torch.Tensor]:
        arrays = {"distance": self.distance, "age": self.age, "frozen": self.frozen, "uses": self.uses()}
        return {
            "snapshot": self.snapshot,
            **{name: torch.from_numpy(array) for name, array in arrays.items()},
        }

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.snapshot.copy_(state["snapshot"])
        self.distance[:] = state["distance"].cpu().numpy()
        self.age[:] = state["age"].cpu().numpy()
        self.freeze(state["frozen"].cpu().numpy().copy())
        self._tables.on_device.uses[:-1].copy_(state["uses"])


@compiled
def _revise(
    distance: NDArray[np.float32],
    age: NDArray[np.int8],
    frozen: NDArray[np.bool_],
    uses: NDArray[np.int32],
    moved: NDArray[np.float32],
    per_use: bool,
) -> None:
    for row in range(len(distance)):
        if uses[row] > 0 and not frozen[row]:
            distance[row] = moved[row] / (uses[row] if per_use else 1)
            age[row] = 0
        elif age[row] + 1 < MAX_AGE:
            age[row] += 1
        else:
            distance[row] = np.inf
