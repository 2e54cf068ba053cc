"""Arrow arrays to keys: the path of Parquet, of JSON, of text that a library split, and of what rules compute.

Text goes through the same kernels as the tuned parser's, and the plain parser decides whatever those doubt.
"""

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain, slow, timestamps
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.draft import Draft, Lists
from hotset.schemas.logs import LogColumn
from hotset.schemas.shards import as_numpy

Keys = NDArray[np.uint64]

_LIKE_A_LITERAL = r"""^\[(['"].*['"])?\]$"""


def read_arrays(batch: LineBatch, draft: Draft, arrays: Mapping[int, pa.Array]) -> None:
    """Read a value for each line that is left of the draft, by slot. A bad one fails its line."""
    slow_lines: dict[int, tuple[str, LogColumn]] = {}
    for slot, array in arrays.items():
        column = batch.schema.columns[slot]
        draft.finished.add(slot)
        if column.is_list:
            draft.lists[slot], faults = _read_lists(batch, array, column)
        else:
            faults = _read_values(batch, array, column, draft.keys[slot], slow_lines)
        for index, fault in faults.items():
            draft.fail(index, fault)
    places = draft.places
    for index in sorted(slow_lines):
        if places[index] not in draft.faults:
            batch.slow.add(functools.partial(slow.field_cause, *slow_lines[index]))


def check_type(kind: pa.DataType, column: LogColumn) -> None:
    """Raises a ValueError, with the rest of a sentence about the input, if no value of this type could be read."""
    kind = _decoded_type(kind)
    where = f"in the column {column.name}"
    if column.is_list and is_list(kind):
        kind = _decoded_type(kind.value_type)
    elif column.is_list and not pa.types.is_null(kind) and not (column.separator and _is_text(kind)):
        raise ValueError(f"has {kind} {where}, where the schema expects lists, or text with a `separator`")
    if pa.types.is_nested(kind) and (column.type or column.role == "label"):
        hint = ". To read a list, give it a `max_length`" if is_list(kind) and column.role == "categorical" else ""
        raise ValueError(f"has {kind} {where}, and hotset reads one value from each column{hint}")
    if column.type == "hex" and _is_number(kind):
        raise ValueError(
            f"has numbers {where}, where the schema expects hex strings. If it is already encoded, use "
            '--schema criteo-encoded, or the type "integer" in a schema of your own'
        )


def from_polars(values: pl.Series) -> pa.Array:
    return values.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def as_cell(value: object) -> str:
    """A value as a delimited text would spell it."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None else str(value)


def cell_at(array: pa.Array, index: int) -> str:
    """The same, of a value that may not be UTF-8, or may be a time that Python cannot hold."""
    value = _decoded(array.slice(index, 1))
    if pa.types.is_temporal(value.type):
        value = value.cast(pa.large_string())
    try:
        return as_cell((value.cast(pa.large_binary()) if _is_text(value.type) else value)[0].as_py())
    except UnicodeDecodeError as error:
        return as_cell(error.object)


def text_keys(texts: pa.Array, column: LogColumn, keys: Keys, heap: NDArray[np.uint8], used: int) -> int:
    """Parse an array of strings into `keys`, and return how much of the heap is then used."""
    offsets, text = values.text_buffers(texts)
    padded = np.concatenate([text, np.zeros(kernels.PADDING, np.uint8)])
    _, used = kernels.parse_fields(padded, offsets[:-1], offsets[1:], kernels.kind_of(column), keys, heap, used)
    return used


def fill_from_text(batch: LineBatch, texts: pa.Array, column: LogColumn, keys: Keys) -> None:
    """`texts` are binary, and a null has no bytes. A key is DOUBT where the plain parser must decide."""
    batch.reserve(texts.nbytes)
    batch.used = text_keys(texts, column, keys, batch.heap, batch.used)
    if column.missing:
        spellings = pa.array([spelling.encode() for spelling in column.missing], texts.type)
        keys[flags(pc.is_in(texts, spellings))] = kernels.MISSING
    if plain.stays_text(column):
        try:
            texts.cast(pa.large_string())
        except pa.ArrowInvalid:  # some of it is not UTF-8
            keys[:] = kernels.DOUBT
    elif len(doubted := np.flatnonzero(keys == kernels.DOUBT)):
        tidied = _tidy(texts.take(doubted), column)
        again = np.empty(len(doubted), np.uint64)
        batch.reserve(tidied.nbytes)
        batch.used = text_keys(tidied, column, again, batch.heap, batch.used)
        keys[doubted] = again


def _tidy(texts: pa.Array, column: LogColumn) -> pa.Array:
    """Without the two spellings that whole columns have and the kernels doubt: padding, and true or false."""
    trimmed = pc.ascii_trim(texts.view(pa.string() if texts.type == pa.binary() else pa.large_string()), " ")
    for word, digit in plain.TRUTH_WORDS.items() if column.type != "hex" else ():
        trimmed = pc.if_else(pc.equal(pc.ascii_lower(trimmed), word), digit, trimmed)
    return trimmed.fill_null("")


def _read_values(
    batch: LineBatch, array: pa.Array, column: LogColumn, keys: Keys, slow_values: dict[int, tuple[str, LogColumn]]
) -> dict[int, plain.BadLine]:
    """Fill `keys`, and return the faults by index. `slow_values` gets those that were left to the plain parser."""
    if column.type == "timestamp":
        return _read_times(_decoded(array), column, keys)
    faults = {}
    if pa.types.is_floating(array.type) and column.role != "dense" and column.type in ("integer", "hex", "string"):
        array, inexact = _spell_floats(array)
        faults = {index: plain.bad_field(array[index].as_py(), plain.INEXACT, column) for index in inexact}
    array = _fill(batch, array, column, keys)
    for index in np.flatnonzero(keys == kernels.DOUBT).tolist():
        cell = as_cell(array[index].as_py())
        try:
            keys[index] = batch.key_of(plain.read_value(cell, column), column)
            slow_values.setdefault(index, (cell, column))
        except plain.BadLine as fault:
            faults.setdefault(index, fault)
    return faults


def _fill(batch: LineBatch, array: pa.Array, column: LogColumn, keys: Keys) -> pa.Array:
    """Fill `keys`, with DOUBT where the plain parser must decide. Returns the array for it to look at."""
    if pa.types.is_dictionary(array.type) and (column.type == "string" or not array.dictionary):
        array = array.dictionary_decode()
    elif pa.types.is_dictionary(array.type):
        known = np.full(len(array.dictionary) + 1, kernels.DOUBT if column.role == "label" else kernels.MISSING)
        dictionary = _fill(batch, array.dictionary, column, known[:-1])
        known.take(as_numpy(array.indices.cast(pa.int64()).fill_null(len(dictionary))), out=keys, mode="clip")
        return pa.DictionaryArray.from_arrays(array.indices, dictionary, safe=False)
    kind = kernels.kind_of(column)
    if kind in (kernels.LABEL, kernels.WHOLE, kernels.FLOAT) and (_is_number(array.type) or array.type == pa.bool_()):
        keys[:] = _float_keys(array, kind)
        return array
    if kind == kernels.INTEGER and (pa.types.is_signed_integer(array.type) or array.type == pa.bool_()):
        keys[:] = _integer_keys(array.cast(pa.int64()))
        return array
    if array.type not in (pa.string(), pa.binary(), pa.large_binary()):
        array = array.cast(pa.large_binary() if "binary" in str(array.type) else pa.large_string())
    array = array.view(pa.binary() if array.type in (pa.string(), pa.binary()) else pa.large_binary())
    fill_from_text(batch, array, column, keys)
    return array


def _float_keys(array: pa.Array, kind: int) -> Keys:
    numbers = as_numpy(array.cast(pa.float64(), safe=False).fill_null(np.nan)) + 0.0
    if kind == kernels.LABEL:
        sure = (numbers == 0) | (numbers == 1)
    else:
        sure = (np.abs(numbers) < 1e38) & ((kind == kernels.FLOAT) | (numbers == np.rint(numbers)))
    absent = np.isnan(numbers) & (kind != kernels.LABEL)
    return np.where(sure, numbers.view(np.uint64), np.where(absent, kernels.MISSING, kernels.DOUBT))


def _integer_keys(integers: pa.Array) -> Keys:
    keys = as_numpy(integers.fill_null(0)).view(np.uint64) ^ np.uint64(values.SIGN_BIT)
    keys[keys == kernels.MISSING] = kernels.DOUBT
    if integers.null_count:
        keys[flags(integers.is_null())] = kernels.MISSING
    return keys


def _spell_floats(array: pa.Array) -> tuple[pa.Array, list[int]]:
    """Ids as text, and the lines that may have lost digits. pandas makes floats of integers with a gap, a NaN."""
    numbers = array.to_numpy(zero_copy_only=False)
    inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    whole = (numbers == np.rint(numbers)) & ~inexact
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    others = pa.array(numbers, mask=whole | np.isnan(numbers)).cast(pa.large_string())
    return pc.if_else(whole, integers, others), np.flatnonzero(inexact).tolist()


def _read_times(array: pa.Array, column: LogColumn, keys: Keys) -> dict[int, plain.BadLine]:
    found = timestamps.microseconds(array, column).to_arrow()
    keys[:] = _integer_keys(found)
    if column.missing and not pa.types.is_temporal(array.type):
        keys[flags(pc.is_in(array.cast(pa.large_string()), pa.array(column.missing)))] = kernels.MISSING
    faults = {}
    for index in np.flatnonzero(flags(found.is_null()) & ~flags(array.is_null(nan_is_null=True))).tolist():
        if not plain.is_missing(cell := as_cell(array[index].as_py()), column):
            faults[index] = plain.bad_field(cell, timestamps.fault_of(cell, column), column)
    return faults


def _read_lists(batch: LineBatch, array: pa.Array, column: LogColumn) -> tuple[Lists, dict[int, plain.BadLine]]:
    """Every entry is checked, those that `max_length` will cut too: damage there may have shifted the rest."""
    array = _decoded(array)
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
    one = dataclasses.replace(column, max_length=None, separator=None)
    for entry, fault in sorted(_read_values(batch, entries, one, keys, {}).items()):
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
    return pc.ascii_split_whitespace(texts) if column.separator == " " else pc.split_pattern(texts, column.separator)


def flags(array: pa.Array) -> NDArray[np.bool_]:
    """Arrow's booleans as NumPy's, with false for a null."""
    return as_numpy(array.fill_null(False).cast(pa.uint8())).view(np.bool_)


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _decoded_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _is_text(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and ("string" in str(kind) or "binary" in str(kind))
