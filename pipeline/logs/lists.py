"""A list column to the keys of its entries: from Arrow's lists, or from text with a separator."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline.jit import kernel
from hotset.pipeline.logs import kernels, plain
from hotset.pipeline.logs.arrays import Keys, decoded, flags, is_list, read_values
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.draft import Lists
from hotset.schemas.logs import LogColumn
from hotset.schemas.shards import as_numpy

_LIKE_A_LITERAL = r"""^\[(['"].*['"])?\]$"""
_SPACE = ord(" ")


def read_lists(batch: LineBatch, array: pa.Array, column: LogColumn) -> tuple[Lists, dict[int, plain.BadLine]]:
    """Every entry is checked, those that `max_length` will cut too: damage there may have shifted the rest."""
    array = decoded(array)
    faults = {}
    if pa.types.is_null(array.type):
        array = array.cast(pa.list_(pa.null()))
    elif not is_list(array.type):
        array = array.cast(pa.large_string())
        for index in np.flatnonzero(flags(pc.starts_with(array, "["))).tolist():
            if pc.match_substring_regex(array[index], _LIKE_A_LITERAL).as_py():
                cause = "is a list in Python's or JSON's spelling. Save the log as Parquet or JSON Lines"
                faults[index] = plain.bad_field(array[index].as_py(), cause, column)
        array = _split(array, column)
    lengths = as_numpy(pc.list_value_length(array).fill_null(0)).astype(np.int32)
    entries = pc.list_flatten(array)
    keys = np.empty(len(entries), np.uint64)
    ends = np.cumsum(lengths)
    for entry, fault in sorted(read_values(batch, entries, _entry_of(column), keys, {}).items()):
        index = int(ends.searchsorted(entry, side="right"))
        cause = f"in entry {entry - ends[index] + lengths[index] + 1} of its list, {fault.cause}"
        faults.setdefault(index, plain.BadLine(cause, column.name, fault.kind))
    return Lists(keys, lengths), faults


def _split(texts: pa.Array, column: LogColumn) -> pa.Array:
    """A text that is missing as a whole is an empty list. Where spaces separate, several count as one."""
    if column.type != "string" or column.separator == " ":
        texts = pc.ascii_trim(texts, " ")
    absent = pc.equal(pc.binary_length(texts), 0)
    spellings = [*column.missing, *(plain.MISSING_SPELLINGS if column.type != "string" else ())]
    if spellings:
        absent = pc.or_(absent, pc.is_in(texts, pa.array(spellings, texts.type)))
    texts = pc.if_else(absent, pa.scalar(None, texts.type), texts)
    return pc.split_pattern_regex(texts, " +") if column.separator == " " else pc.split_pattern(texts, column.separator)


def _entry_of(column: LogColumn) -> LogColumn:
    return dataclasses.replace(column, max_length=None, separator=None)


def read_in_heap(batch: LineBatch, texts: Keys, column: LogColumn) -> Lists | None:
    """The tuned form of `read_lists`, for texts that lie in the batch's heap. It is None if any is in doubt."""
    separator = (column.separator or "").encode()
    references = np.where(texts == kernels.MISSING, 0, texts).view(np.int64)
    firsts = references >> kernels.LENGTH_BITS
    sizes = references & (1 << kernels.LENGTH_BITS) - 1
    if len(separator) != 1 or column.missing or (batch.heap[firsts[sizes > 0]] == ord("[")).any():
        return None
    spans = np.empty((2, sizes.sum() + len(sizes)), np.int64)
    lengths = np.empty(len(texts), np.int32)
    starts, stops = spans[:, : _find_entries(batch.heap, firsts, sizes, separator[0], spans[0], spans[1], lengths)]
    if column.type == "string":
        keys = (starts << kernels.LENGTH_BITS | stops - starts).view(np.uint64)
        return Lists(np.where(stops > starts, keys, kernels.MISSING), lengths)
    keys = np.empty(len(starts), np.uint64)
    first_doubt, _ = kernels.parse_fields(
        batch.heap, starts, stops, kernels.kind_of(_entry_of(column)), keys, batch.heap, 0
    )
    alone = keys[np.cumsum(lengths)[lengths == 1] - 1]  # a lone NA is a missing list, not a missing entry
    return None if first_doubt < len(keys) or (alone == kernels.MISSING).any() else Lists(keys, lengths)


@kernel
def _find_entries(
    text: NDArray[np.uint8],
    firsts: NDArray[np.int64],
    sizes: NDArray[np.int64],
    separator: int,
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    lengths: NDArray[np.int32],
) -> int:
    """Returns the number of entries in all lists."""
    count = 0
    for index, start in enumerate(firsts):
        before = count
        end = start + sizes[index]
        while start <= end and sizes[index]:
            stop = start
            while stop < end and text[np.uint64(stop)] != separator:
                stop += 1
            starts[np.uint64(count)] = start
            stops[np.uint64(count)] = stop
            count += stop > start or separator != _SPACE
            start = stop + 1
        lengths[index] = count - before
    return count
