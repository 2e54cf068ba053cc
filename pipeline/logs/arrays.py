"""An Arrow array of single values to keys.

Text goes through the same kernels as the tuned parser's, and the plain parser decides whatever those doubt.
"""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.logs import kernels, plain, timestamps
from hotset.pipeline.logs.batch import LineBatch
from hotset.schemas.logs import LogColumn
from hotset.schemas.shards import as_numpy

Keys = NDArray[np.uint64]


def from_polars(values: pl.Series) -> pa.Array:
    if values.dtype == pl.Int128:  # Arrow has none
        values = values.cast(pl.String)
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
    value = decoded(array.slice(index, 1))
    if pa.types.is_temporal(value.type):
        value = value.cast(pa.large_string())
    try:
        return as_cell((value.cast(pa.large_binary()) if is_text(value.type) else value)[0].as_py())
    except UnicodeDecodeError as error:
        return as_cell(error.object)
    except (ValueError, OverflowError):
        return str(value.type)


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


def read_values(
    batch: LineBatch, array: pa.Array, column: LogColumn, keys: Keys, slow_values: dict[int, tuple[str, LogColumn]]
) -> dict[int, plain.BadLine]:
    """Fill `keys`, and return the faults by index. `slow_values` gets those that were left to the plain parser."""
    if column.type == "timestamp":
        return _read_times(decoded(array), column, keys)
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
    if kind in (kernels.LABEL, kernels.WHOLE, kernels.FLOAT) and (is_number(array.type) or array.type == pa.bool_()):
        keys[:] = _float_keys(array, kind)
        return array
    if pa.types.is_null(array.type):
        keys[:] = kernels.DOUBT if kind == kernels.LABEL else kernels.MISSING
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


def flags(array: pa.Array) -> NDArray[np.bool_]:
    """Arrow's booleans as NumPy's, with false for a null."""
    return as_numpy(array.fill_null(False).cast(pa.uint8())).view(np.bool_)


def decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def decoded_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and ("string" in str(kind) or "binary" in str(kind))
