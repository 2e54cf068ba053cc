"""From a batch of parsed lines to a chunk: each band becomes a dictionary and codes."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.chunks.bands import BandSlots, band_slots, dense_bands
from hotset.pipeline.chunks.chunk import Chunk, ChunkArrays, DenseBand, Entries, ListColumn
from hotset.pipeline.chunks.kept import Kept
from hotset.pipeline.chunks.lookups import Codes
from hotset.pipeline.chunks.rejected import rejected_lines
from hotset.pipeline.jit import kernel
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.runtime.spill import write_spill
from hotset.schemas.logs import TRANSFORMS


@dataclass(frozen=True)
class _TableBand:
    entries: Entries
    codes: Codes
    lists: dict[int, ListColumn]
    lookups: list[int]


def save_chunk(batch: LineBatch, location: str, *, labelled: bool) -> Chunk:
    schema = batch.schema
    dense_slots = schema.slots("dense")
    dense = [_dense_band(batch, dense_slots[band.start : band.stop]) for band in dense_bands(schema)]
    tables = [_table_band(batch, slots) for slots in band_slots(schema)]
    arrays = ChunkArrays(
        row_numbers=batch.row_numbers if batch.samples < batch.numbered_lines else None,
        labels=(batch.keys[batch.label_slot, : batch.samples] != 0).view(np.int8) if labelled else None,
        weights=batch.weights() if schema.slots("weight") else None,
        dense=[band for band, _ in dense],
        entries=[band.entries for band in tables],
        codes=[band.codes for band in tables],
        lists={slot: column for band in tables for slot, column in band.lists.items()},
        kept={slot: Kept.of(batch.typed(slot)) for slot in schema.slots("keep")},
        rejected=rejected_lines(batch.rejected) if batch.rejected else None,
    )
    write_spill(location, arrays)
    distinct = [band.entries.values[:] for band in tables]
    return Chunk(
        location=location,
        passages=tuple(batch.passages),
        numbered_lines=batch.numbered_lines,
        samples=batch.samples,
        entries=tuple(map(len, distinct)),
        text_bytes=tuple(map(values.text_bytes, distinct)),
        lookups=tuple(count for band in tables for count in band.lookups),
        clipped=tuple(count for _, clipped in dense for count in clipped),
        cut_lists={schema.columns[slot].name: count for slot, count in batch.cut_lists.items()},
    )


def _dense_band(batch: LineBatch, slots: list[int]) -> tuple[DenseBand, list[int]]:
    """With it goes how many values of each column were clipped."""
    distinct, codes = values.factorize(values.concatenate([batch.raw(slot) for slot in slots]))
    by_column = codes.reshape(len(slots), batch.samples)
    numbers = batch.numbers(distinct)
    transform = str(batch.schema.columns[slots[0]].transform)
    is_clipped = np.append(False, numbers < 0) & (transform == "log1p")
    clipped = np.count_nonzero(is_clipped.take(by_column), axis=1).tolist() if is_clipped.any() else [0] * len(slots)
    transformed = np.append(0, TRANSFORMS[transform](numbers)).astype(np.float32)
    return DenseBand(transformed, by_column.T.ravel()), clipped


def _table_band(batch: LineBatch, slots: BandSlots) -> _TableBand:
    """Each table's values get codes of their own first, which are then renamed to those of the band's entries."""
    by_table = []
    own_codes = {}
    for table in slots.by_table:
        raw = [batch.raw(slot) for slot in table]
        table_values, table_codes = values.factorize(values.concatenate(raw))
        by_table.append(table_values)
        for slot, column in zip(table, raw, strict=True):
            own_codes[slot] = table_codes[: len(column)]
            table_codes = table_codes[len(column) :]

    distinct = values.concatenate(by_table)
    columns = values.concatenate([np.full(len(own), column, np.uint8) for column, own in enumerate(by_table)])
    order, starts = values.by_bucket(distinct)
    renamed = np.zeros(len(distinct) + len(by_table), np.uint32)
    _number_entries(order, columns, renamed)

    singles = np.empty((batch.samples, len(slots.singles)), np.uint32)
    codes = dict(zip(slots.singles, singles.T, strict=True))
    codes |= {slot: np.empty_like(own_codes[slot]) for slot in slots.lists}
    counts = np.zeros(len(distinct) + 1, np.uint32)
    firsts = itertools.accumulate((len(own) + 1 for own in by_table), initial=0)
    for table, first in zip(slots.by_table, firsts, strict=False):
        for slot in table:
            _rename(own_codes[slot], renamed[first:], codes[slot], counts)

    bounds = {slot: np.append(0, np.cumsum(batch.lengths(slot), dtype=np.int64)) for slot in slots.lists}
    return _TableBand(
        entries=Entries(starts, distinct.take(order), columns.take(order), counts[1:]),
        codes=singles.ravel(),
        lists={slot: ListColumn(codes[slot], bounds[slot]) for slot in slots.lists},
        lookups=[sum(len(codes[slot]) for slot in table) for table in slots.by_table],
    )


@kernel
def _number_entries(order: NDArray[np.intp], columns: NDArray[np.uint8], renamed: Codes) -> None:
    """`renamed` gets the new codes of each table in turn: 0 for missing, and then those of its entries."""
    for place, entry in enumerate(order):
        renamed[entry + columns[entry] + 1] = place + 1


@kernel
def _rename(codes: Codes, renamed: Codes, out: Codes, counts: NDArray[np.uint32]) -> None:
    for index, code in enumerate(codes):
        out[np.uint64(index)] = new = renamed[code]
        counts[new] += 1
