"""The unit that passes from the reader through skipping and staging to the model."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """Samples, as contiguous NumPy arrays."""

    dense: NDArray[np.float32]
    """[samples, dense columns]"""
    ids: NDArray[np.int32]
    """[samples, id columns]: each table's own ids, with no offsets."""
    labels: NDArray[np.float32] | None
    """[samples], or None in an unlabelled dataset."""
    rows: NDArray[np.int64]
    """[samples]: each sample's line in the raw log."""
    is_hot: bool
    """Whether it comes from hot shards alone. False throughout in mixed order."""
    weights: NDArray[np.float32] | None = None
    """[samples]: factors for the loss, which only a Skipper sets. None means ones."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Batch":
        return Batch(
            dense=self.dense[which],
            ids=self.ids[which],
            labels=None if self.labels is None else self.labels[which],
            rows=self.rows[which],
            is_hot=self.is_hot,
            weights=None if self.weights is None else self.weights[which],
        )


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of one kind, which have weights all or none."""
    first = batches[0]
    if len(batches) == 1:
        return first
    names = [name for name, value in vars(first).items() if isinstance(value, np.ndarray)]
    joined: dict[str, Any] = {name: np.concatenate([getattr(b, name) for b in batches]) for name in names}
    return dataclasses.replace(first, **joined)
