"""How far each hot row has moved between two snapshots."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.trainer.embedding.placement import Placement

MAX_AGE = 4
"""A drift holds for this many measurements. A row that none of them could measure wakes up."""

_PIECE_ROWS = 1 << 18


class Drift:
    """`distance` is infinite for a row that is not known to be still: no threshold calls it stale.

    A row is measured if it was used, and free to move, between the last two snapshots. With `per_use` its
    distance is divided by its uses, which tells a settled row from one that was merely seldom seen.
    """

    def __init__(self, placement: Placement, *, norm: str, per_use: bool) -> None:
        self._placement, self._per_use = placement, per_use
        self._l2 = norm == "l2"
        self._stores = [placement.device, placement.host] if placement.name == "fae" else [placement.device]
        rows = placement.numbering.hot_rows
        for store in self._stores:
            store.watch(rows)
        self.snapshot = placement.device.records.new_zeros(rows, placement.device.dim)
        self.distance = np.full(rows, np.inf, np.float32)
        self.age = np.zeros(rows, np.int8)
        self.frozen = np.zeros(rows, bool)

    def uses(self) -> NDArray[np.int64]:
        """Each row's uses since the last snapshot."""
        return np.sum([store.uses[:-1].cpu().numpy() for store in self._stores], axis=0, dtype=np.int64)

    def measure(self, *, first: bool, agree: Callable[[NDArray[Any]], None]) -> NDArray[np.int64]:
        """Take a snapshot, and unless it is the first, compare it with the last. Returns the uses in between."""
        uses, moved = self.uses(), self._take_snapshot()
        for store in self._stores:
            store.uses.zero_()
        if not first:
            agree(moved)
            measured = np.flatnonzero((uses > 0) & ~self.frozen)
            self.age = np.minimum(self.age + 1, MAX_AGE, dtype=np.int8)
            self.age[measured] = 0
            self.distance[measured] = moved[measured] / (uses[measured] if self._per_use else 1)
            self.distance[self.age == MAX_AGE] = np.inf
        return uses

    def freeze(self, rows: NDArray[np.bool_]) -> None:
        self.frozen = rows
        for store in self._stores:
            store.frozen[:-1] = torch.from_numpy(rows)

    def state_dict(self) -> dict[str, torch.Tensor]:
        arrays = {"distance": self.distance, "age": self.age, "frozen": self.frozen, "uses": self.uses()}
        return {
            "snapshot": self.snapshot,
            **{name: torch.from_numpy(array) for name, array in arrays.items()},
        }

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self.snapshot.copy_(state["snapshot"])
        self.distance[:], self.age[:] = state["distance"].cpu().numpy(), state["age"].cpu().numpy()
        self.freeze(state["frozen"].cpu().numpy().copy())
        self._stores[-1].uses.zero_()
        self._stores[0].uses[:-1] = state["uses"]

    def _take_snapshot(self) -> NDArray[np.float32]:
        placement, (rows, dim) = self._placement, self.snapshot.shape
        current = (placement.device if placement.boundary else placement.host).records[:rows, :dim]
        moved = []
        for before, now in zip(self.snapshot.split(_PIECE_ROWS), current.split(_PIECE_ROWS), strict=True):
            change = before.sub_(now.to(before.device))
            moved.append(change.norm(dim=1) if self._l2 else change.abs_().amax(dim=1))
            before.copy_(now)
        return torch.cat(moved).cpu().numpy()
