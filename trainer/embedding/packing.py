"""A window in; the same window as two arrays in pinned memory out, with the samples in the order of their batches."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import DatasetError
from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics
from hotset.trainer.data.batch import Batch, as_floats
from hotset.trainer.data.columns import Columns
from hotset.trainer.data.window import Window
from hotset.trainer.embedding.numbering import Numbering, Ranges, is_below
from hotset.trainer.host import recycled
from hotset.trainer.kernels.interface import PADDING
from hotset.trainer.streams import Link

_AHEAD_SAMPLES = 24


@dataclass(frozen=True)
class PackedWindow:
    source: Window
    slots: Tensor
    """[samples, places]: row numbers, until staging gives the cold ones their slots."""
    values: Tensor
    """[samples, `values_width`]: what `split_values` takes apart."""
    columns: Columns
    cold_places: NDArray[np.int64]
    """Where the cold lookups lie in the flattened `slots`, in no order."""
    cold_rows: NDArray[np.int64]

    def __len__(self) -> int:
        """The number of batches."""
        return len(self.source)

    def cold_lookups(self) -> NDArray[np.int64]:
        """How many each batch has."""
        return self.source.sum_by_batch(np.bincount(self.cold_places // self.slots.shape[1], minlength=len(self.slots)))

    def cut(self, first: int, end: int) -> "PackedWindow":
        """The batches from `first` to `end`."""
        if (first, end) == (0, len(self)):
            return self
        start, stop = self.source.bounds[[first, end]].tolist()
        columns = self.slots.shape[1]
        inside = (self.cold_places >= start * columns) & (self.cold_places < stop * columns)
        return PackedWindow(
            source=self.source.cut(first, end),
            slots=self.slots[start:stop],
            values=self.values[start:stop],
            columns=self.columns,
            cold_places=self.cold_places[inside] - start * columns,
            cold_rows=self.cold_rows[inside],
        )


def values_width(columns: Columns) -> int:
    return len(columns.dense) + len(columns.lists) + len(columns.labels) + 1


def split_values(values: Tensor, columns: Columns) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The dense values, the lists' lengths, the labels as a batch has them, and the weights."""
    labels = -1 - len(columns.labels)
    lists = labels - len(columns.lists)
    return values[:, :lists], values[:, lists:labels], values[:, labels:-1].squeeze(1), values[:, -1]


def pack(window: Window, numbering: Numbering, slot_type: torch.dtype, link: Link) -> PackedWindow:
    columns = numbering.columns
    samples = len(window.order)
    widths = {part.dense.shape[1] for part in window.parts if len(part)} or {len(columns.dense)}
    if len(widths) > 1:
        raise DatasetError(f"Batches that follow one another have {min(widths)} and {max(widths)} dense columns.")
    slots = link.host_buffer(samples, columns.places, dtype=slot_type)
    values = link.host_buffer(samples, values_width(columns) - len(columns.dense) + max(widths))
    positions = window.positions

    def pack_piece(piece: Batch, numbers: slice) -> NDArray[np.int64]:
        ids = numbering.lay_out(piece.ids, piece.lists)
        lengths = [piece.lists[name].lengths.astype(np.float32) for name in columns.lists]
        dense = np.column_stack([piece.dense, *lengths]) if lengths else piece.dense
        labels = as_floats(piece.labels)
        if labels.size not in (0, len(piece) * len(columns.labels)):
            raise DatasetError(f"A batch has labels of shape {labels.shape}, and the dataset has {columns.labels}.")
        floats = (as_floats(dense), labels.reshape(-1, len(columns.labels)), as_floats(piece.weights))
        cold = recycled((2, ids.size), np.int64)
        outputs = (slots.numpy(), values.numpy(), cold)
        count, valid = _pack(ids, len(columns.ids), *floats, numbering.by_place, positions[numbers], *outputs)
        if not valid:
            numbering.check(ids)
        return cold[:, :count]

    cold_places, cold_rows = np.concatenate([np.empty((2, 0), np.int64), *window.in_parallel(pack_piece)], axis=1)
    return PackedWindow(window, slots, values, columns, cold_places, cold_rows)


@compiled
def _pack(
    ids: NDArray[np.integer],
    singles: int,
    dense: NDArray[np.float32],
    labels: NDArray[np.float32],
    weights: NDArray[np.float32],
    ranges: Ranges,
    places: NDArray[np.int64],
    slots: NDArray[np.integer],
    values: NDArray[np.float32],
    cold: NDArray[np.int64],
) -> tuple[int, bool]:
    """`cold` gets each cold lookup's place and row. Returns their number, and whether all ids are their tables'."""
    sizes, _, hot_offsets, cold_offsets = ranges
    hot_sizes = ranges.hot_sizes.astype(np.int32)  # as wide as the ids, so that more fit in a vector
    columns = ids.shape[1]
    dense_columns = dense.shape[1]
    count = 0
    valid = True
    for sample in intrinsics.where(places >= 0):
        intrinsics.prefetch_row(ids, sample + _AHEAD_SAMPLES)
        intrinsics.prefetch_row(dense, sample + _AHEAD_SAMPLES)
        place = places[sample]
        intrinsics.prefetch_row(slots, place + _AHEAD_SAMPLES)
        intrinsics.prefetch_row(values, place + _AHEAD_SAMPLES)
        all_hot = True
        for c in range(singles):
            slots[place, c] = ids[sample, c] + hot_offsets[c]
            all_hot &= is_below(ids[sample, c], hot_sizes[c])
        for c in range(singles, columns):  # here only padding is negative
            slots[place, c] = PADDING if ids[sample, c] == PADDING else ids[sample, c] + hot_offsets[c]
            all_hot &= ids[sample, c] < hot_sizes[c]
        for c in range(dense_columns):
            values[place, c] = dense[sample, c]
        for c in range(labels.shape[1]):
            values[place, dense_columns + c] = labels[sample, c] if len(labels) else 0
        values[place, -1] = weights[sample] if len(weights) else 1
        if all_hot:
            continue
        first = count
        for c in range(singles):  # no branch here could be predicted, so a hot lookup is noted and written over
            cold[0, count] = c
            count += not is_below(ids[sample, c], hot_sizes[c])
        for c in range(singles, columns):
            cold[0, count] = c
            count += ids[sample, c] >= hot_sizes[c]
        for lookup in range(first, count):
            c = cold[0, lookup]
            valid &= is_below(ids[sample, c], sizes[c])
            slots[place, c] = cold[1, lookup] = ids[sample, c] + cold_offsets[c]
            cold[0, lookup] = place * columns + c
    return count, valid
