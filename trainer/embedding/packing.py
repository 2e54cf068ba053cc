"""A window in; two arrays in pinned memory out, with the samples in the order of their batches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from hotset.schemas import DatasetError
from hotset.schemas.compiling import compiled
from hotset.trainer import intrinsics
from hotset.trainer.embedding.numbering import Ranges, is_below
from hotset.trainer.embedding.tables import Tables
from hotset.trainer.kernels.interface import PADDING
from hotset.trainer.memory import recycled
from hotset.trainer.reader.batch import Batch, as_floats
from hotset.trainer.reader.window import Window

_AHEAD_SAMPLES = 24


@dataclass(frozen=True)
class Packed:
    window: Window
    slots: Tensor
    """[samples, places]: row numbers, until staging gives the cold ones their slots."""
    values: Tensor
    """[samples, dense columns + lists + 2]: dense values, the lists' lengths, label and weight."""
    cold_places: NDArray[np.int64]
    """Where the cold lookups lie in the flattened `slots`, in no order."""
    cold_rows: NDArray[np.int64]

    def cold_lookups(self) -> NDArray[np.int64]:
        """How many each batch has."""
        return self.window.sum_by_batch(np.bincount(self.cold_places // self.slots.shape[1], minlength=len(self.slots)))

    def cut(self, first: int, end: int) -> "Packed":
        """The batches from `first` to `end`."""
        start, stop = self.window.bounds[[first, end]].tolist()
        columns = self.slots.shape[1]
        inside = (self.cold_places >= start * columns) & (self.cold_places < stop * columns)
        return Packed(
            window=self.window.cut(first, end),
            slots=self.slots[start:stop],
            values=self.values[start:stop],
            cold_places=self.cold_places[inside] - start * columns,
            cold_rows=self.cold_rows[inside],
        )


def pack(window: Window, tables: Tables) -> Packed:
    numbering = tables.numbering
    columns = numbering.columns
    samples = len(window.order)
    widths = {part.dense.shape[1] for part in window.parts if len(part)}
    if len(widths) > 1:
        raise DatasetError(f"Batches that follow one another have {min(widths)} and {max(widths)} dense columns.")
    slots = tables.link.host_buffer(samples, columns.places, dtype=tables.slot_type)
    values = tables.link.host_buffer(samples, max(widths, default=len(columns.dense)) + len(columns.lists) + 2)
    places = np.full(window.starts[-1], -1)
    places[window.order] = np.arange(samples)

    def pack_piece(piece: Batch, numbers: slice) -> NDArray[np.int64]:
        ids = numbering.lay_out(piece.ids, piece.lists)
        lengths = [piece.lists[name].lengths.astype(np.float32) for name in columns.lists]
        dense = np.column_stack([piece.dense, *lengths]) if lengths else piece.dense
        floats = (as_floats(dense), as_floats(piece.labels), as_floats(piece.weights))
        cold = recycled((ids.size, 2), np.int64)
        outputs = (slots.numpy(), values.numpy(), cold)
        count, valid = _pack(ids, len(columns.ids), *floats, numbering.by_place, places[numbers], *outputs)
        if not valid:
            numbering.check(ids)
        return cold[:count]

    cold = np.concatenate([np.empty((0, 2), np.int64), *window.in_parallel(pack_piece)])
    return Packed(window, slots, values, cold_places=cold[:, 0].copy(), cold_rows=cold[:, 1].copy())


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
    for sample in range(len(ids)):
        intrinsics.prefetch_row(ids, sample + _AHEAD_SAMPLES)
        intrinsics.prefetch_row(dense, sample + _AHEAD_SAMPLES)
        place = places[sample]
        if place < 0:
            continue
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
        values[place, dense_columns] = labels[sample] if len(labels) else 0
        values[place, dense_columns + 1] = weights[sample] if len(weights) else 1
        if all_hot:
            continue
        first = count
        for c in range(singles):  # no branch here could be predicted, so a hot lookup is noted and written over
            cold[count, 0] = c
            count += not is_below(ids[sample, c], hot_sizes[c])
        for c in range(singles, columns):
            cold[count, 0] = c
            count += ids[sample, c] >= hot_sizes[c]
        for lookup in range(first, count):
            c = cold[lookup, 0]
            valid &= is_below(ids[sample, c], sizes[c])
            slots[place, c] = cold[lookup, 1] = ids[sample, c] + cold_offsets[c]
            cold[lookup, 0] = place * columns + c
    return count, valid
