"""The samples of one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.schemas import DatasetError
from hotset.schemas.shards import as_arrow
from hotset.trainer.data.ragged import IdLists, join_lists


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """Samples, as contiguous NumPy arrays."""

    dense: NDArray[np.float32]
    """[samples, dense columns]"""
    ids: NDArray[np.int32]
    """[samples, id columns]: each table's own ids, with no offsets. Lists are not among them."""
    labels: NDArray[np.float32] | None
    """[samples]; [samples, labels] in a dataset with several; or None in an unlabelled one."""
    rows: NDArray[np.int64]
    """[samples]: each sample's line in the raw log."""
    is_hot: bool
    """Whether it comes from hot shards alone. False throughout in mixed order."""
    weights: NDArray[np.float32] | None = None
    """[samples]: factors for the loss: the dataset's weights, times a Skipper's. None means ones."""
    lists: Mapping[str, IdLists] = field(default_factory=dict)
    """Each list column's ids, as `.values` and `.lengths`."""
    kept: Mapping[str, pa.Array] = field(default_factory=dict)
    """Each kept column, with its type and nulls."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def outcomes(self) -> NDArray[np.float32] | None:
        """[samples]: the greatest of each one's labels."""
        return self.labels if self.labels is None or self.labels.ndim == 1 else self.labels.max(axis=1)

    def __getitem__(self, which: slice | NDArray[Any]) -> "Batch":
        return Batch(
            dense=self.dense[which],
            ids=self.ids[which],
            labels=None if self.labels is None else self.labels[which],
            rows=self.rows[which],
            is_hot=self.is_hot,
            weights=None if self.weights is None else self.weights[which],
            lists={name: lists[which] for name, lists in self.lists.items()},
            kept={name: _some(column, which) for name, column in self.kept.items()},
        )


def _some(column: pa.Array, which: slice | NDArray[Any]) -> pa.Array:
    return column[which] if isinstance(which, slice) else column.take(as_arrow(np.arange(len(column))[which]))


def check_shapes(batch: Batch) -> None:
    """A batch may be anyone's, and the kernels check no bounds."""
    has_several = batch.labels is not None and batch.labels.ndim == 2 and batch.labels.shape[1] > 1
    for name, axes in {"dense": 2, "ids": 2, "labels": 1 + has_several, "rows": 1, "weights": 1}.items():
        array = getattr(batch, name)
        if array is not None and (array.ndim != axes or len(array) != len(batch)):
            wanted = f"[{len(batch)}, columns]" if axes == 2 else f"[{len(batch)}]"
            raise DatasetError(f"A batch of {len(batch)} samples has `{name}` of shape {array.shape}, not {wanted}.")
    for name, lists in batch.lists.items():
        _check_lists(name, lists, len(batch))


def unpadded(name: str, lists: IdLists | tuple[NDArray[Any], NDArray[Any]], samples: int) -> IdLists:
    """Anyone's lists, which may come as padded ids and lengths."""
    if not isinstance(lists, IdLists):
        padded, lengths = lists
        if padded.ndim != 2 or lengths.shape != padded.shape[:1]:
            raise DatasetError(f"The lists {name} have ids of shape {padded.shape}, and lengths of {lengths.shape}.")
        lists = IdLists(padded[np.arange(padded.shape[1]) < lengths[:, None]], lengths)
    _check_lists(name, lists, samples)
    return lists


def _check_lists(name: str, lists: IdLists, samples: int) -> None:
    values = lists.values
    lengths = lists.lengths
    fits = values.dtype.kind == lengths.dtype.kind == "i" and lengths.shape == (samples,)
    if not fits or lengths.min(initial=0) < 0 or values.shape != (lengths.sum(),):
        raise DatasetError(
            f"The lists {name} of {samples} samples need as many lengths, none below 0, that add up to the number "
            f"of values. They have lengths of {lengths.dtype} {lengths.shape}, and values of {values.dtype} "
            f"{values.shape}."
        )


def as_floats(values: NDArray[np.float32] | None) -> NDArray[np.float32]:
    """For a kernel, to which None is an empty array."""
    return np.ascontiguousarray(() if values is None else values, np.float32)


def take(batch: Batch, chosen: NDArray[np.int64], is_hot: bool) -> Batch:
    """A copy of some samples. Several times as fast as `batch[chosen]`."""
    return Batch(
        dense=batch.dense.take(chosen, axis=0),
        ids=batch.ids.take(chosen, axis=0),
        labels=None if batch.labels is None else batch.labels.take(chosen, axis=0),
        rows=batch.rows.take(chosen),
        is_hot=is_hot,
        weights=None if batch.weights is None else batch.weights.take(chosen),
        lists={name: lists[chosen] for name, lists in batch.lists.items()},
        kept={name: column.take(as_arrow(chosen)) for name, column in batch.kept.items()},
    )


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join batches of one dataset. The result is of the first one's kind."""
    first = batches[0]
    if len(batches) == 1:
        return first
    weights = None
    if any(batch.weights is not None for batch in batches):
        weights = np.concatenate([weights_of(batch) for batch in batches])
    labels = [batch.labels for batch in batches if batch.labels is not None]
    return Batch(
        dense=np.concatenate([batch.dense for batch in batches]),
        ids=np.concatenate([batch.ids for batch in batches]),
        labels=np.concatenate(labels) if len(labels) == len(batches) else None,
        rows=np.concatenate([batch.rows for batch in batches]),
        is_hot=first.is_hot,
        weights=weights,
        lists={name: join_lists([batch.lists[name] for batch in batches]) for name in first.lists},
        kept={name: pa.concat_arrays([batch.kept[name] for batch in batches]) for name in first.kept},
    )


def weights_of(batch: Batch) -> NDArray[np.float32]:
    return np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
