"""How far each hot row has moved between two snapshots."""

import numpy as np
import torch
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.trainer.device import zeros
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.embedding.optimizer import Usage

MAX_AGE = 4
"""A drift holds for this many measurements. A row that none of them could measure wakes up."""


class Drift:
    """`distance` is infinite for a row that is not known to be still: no threshold calls it stale.

    A row is measured if it was used, and free to move, between the last two snapshots. With `per_use` its
    distance is divided by its uses, which tells a settled row from one that was merely seldom seen.
    """

    def __init__(self, embedding: HotEmbedding, *, norm: str, per_use: bool, may_freeze: bool) -> None:
        self._embedding = embedding
        self._per_use = per_use
        self._l2 = norm == "l2"
        rows = embedding.numbering.hot_rows
        device = embedding.device
        frozen = zeros((rows + 1,), torch.bool, device) if may_freeze else None
        embedding.usage = self._usage = Usage(zeros((rows,), torch.int32, device), frozen)
        # The host grants memory only once it is touched, and that should not wait for a check.
        self._snapshot = zeros((rows, embedding.dim), torch.float32, device).zero_()
        self._moved = zeros((rows,), torch.float32, device).zero_()
        self.distance = np.full(rows, np.inf, np.float32)
        self.frozen = np.zeros(rows, bool)
        self._age = np.zeros(rows, np.int8)

    def uses(self) -> NDArray[np.int32]:
        """Each row's uses on this rank since the last snapshot."""
        return self._usage.uses.to("cpu", copy=True).numpy()

    def measure(self, *, first: bool) -> NDArray[np.int32]:
        """Take a snapshot, and compare it with the last, if any. Returns all ranks' uses in between."""
        embedding = self._embedding
        counts = self._usage.uses
        embedding.ranks.all_reduce(counts)
        uses = self.uses()
        if first:
            counts.fill_(1)  # later on, only the rows that were used can have moved
        embedding.kernels.renew_snapshot(embedding.hot_records(), counts, self._snapshot, self._l2, self._moved)
        counts.zero_()
        if not first:
            moved = self._moved.cpu().numpy()
            embedding.ranks.broadcast(moved)  # GPUs sum in varying order, so their rows differ in the last bits
            _revise(self.distance, self._age, self.frozen, uses, moved, self._per_use)
        return uses

    def freeze(self, rows: NDArray[np.bool_]) -> None:
        self.frozen = rows
        if self._usage.frozen is not None:
            self._usage.frozen[:-1].copy_(torch.from_numpy(rows))

    def state_dict(self) -> dict[str, torch.Tensor]:
        arrays = {"distance": self.distance, "age": self._age, "frozen": self.frozen, "uses": self.uses()}
        return {"snapshot": self._snapshot, **{name: torch.from_numpy(array) for name, array in arrays.items()}}

    def load_state_dict(self, state: dict[str, torch.Tensor]) -> None:
        self._snapshot.copy_(state["snapshot"])
        self.distance[:] = state["distance"].cpu().numpy()
        self._age[:] = state["age"].cpu().numpy()
        self.freeze(state["frozen"].cpu().numpy().copy())
        self._usage.uses.copy_(state["uses"])


@compiled
def _revise(
    distance: NDArray[np.float32],
    age: NDArray[np.int8],
    frozen: NDArray[np.bool_],
    uses: NDArray[np.int32],
    moved: NDArray[np.float32],
    per_use: bool,
) -> None:
    """Without branches, which could not be predicted."""
    for row in range(len(distance)):
        is_measured = (uses[row] > 0) & ~frozen[row]
        has_lapsed = age[row] + 1 >= MAX_AGE
        measured = np.float32(moved[row] / (uses[row] if per_use else 1))
        unmeasured = np.float32(np.inf) if has_lapsed else distance[row]
        distance[row] = measured if is_measured else unmeasured
        age[row] = 0 if is_measured else age[row] + (not has_lapsed)
