"""How far each hot row has moved between two snapshots."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray

from hotset.trainer.embedding.tables import Placement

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

    def uses(self) -> NDArray[np.int32]:
        """Each row's uses since the last snapshot."""
        uses = np.zeros(len(self.distance), np.int32)
        for store in self._stores:
            uses += store.uses[:-1].cpu().numpy()
        return uses

    def measure(self, *, first: bool, agree: Callable[[NDArray[Any]], None]) -> NDArray[np.int32]:
        """Take a snapshot, and compare it with the last, if any. Returns the uses in between."""
        uses, moved = self.uses(), self._take_snapshot()
        for store in self._stores:
            store.uses.zero_()
        if not first:
            agree(moved)
            _revise(self.distance, self.age, self.frozen, uses, moved, self._per_use)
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
        for first in range(0, rows, _PIECE_ROWS):
            before, now = self.snapshot[first : first + _PIECE_ROWS], current[first : first + _PIECE_ROWS]
            change = before.sub_(now.to(before.device))
            moved.append(change.norm(dim=1) if self._l2 else change.abs_().amax(dim=1))
            before.copy_(now)
        return torch.cat(moved).cpu().numpy()


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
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
            distance[row], age[row] = moved[row] / (uses[row] if per_use else 1), 0
        elif age[row] + 1 < MAX_AGE:
            age[row] += 1
        else:
            distance[row] = np.inf
