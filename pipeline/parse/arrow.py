"""Arrow's many layouts of the same values, brought down to the plain ones."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def decoded(array: pa.Array) -> pa.Array:
    """Without a dictionary, runs, views or an extension type, but for UUIDs."""
    if pa.types.is_dictionary(array.type):
        return decoded(array.dictionary).take(array.indices)
    if pa.types.is_run_end_encoded(array.type):
        return decoded(pc.run_end_decode(array))
    if pa.types.is_string_view(array.type) or pa.types.is_binary_view(array.type):
        return array.cast(pa.large_binary())
    return decoded(array.storage) if _is_wrapper(array.type) else array


def decoded_type(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return decoded_type(kind.value_type)
    return decoded_type(kind.storage_type) if _is_wrapper(kind) else kind


def _is_wrapper(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.UuidType)


def as_binary(array: pa.Array) -> pa.Array:
    """Single values as Arrow spells them. Text is not checked for UTF-8."""
    return (array if is_text(array.type) else array.cast(pa.large_string())).cast(pa.large_binary())


def from_polars(values: pl.Series) -> pa.Array:
    if values.dtype == pl.Int128:  # Arrow has none
        values = values.cast(pl.String)
    return values.rechunk().to_arrow(compat_level=pl.CompatLevel.oldest())


def flags(array: pa.Array) -> NDArray[np.bool_]:
    """Arrow's booleans as NumPy's, with false for a null."""
    array = array.fill_null(False) if array.null_count else array
    bits = np.frombuffer(array.buffers()[1] or b"", np.uint8)
    return np.unpackbits(bits, count=array.offset + len(array), bitorder="little")[array.offset :].view(np.bool_)


def is_list(kind: pa.DataType) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
    return isinstance(kind, lists) and not isinstance(kind, pa.MapType)


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def is_text(kind: pa.DataType) -> bool:
    return not pa.types.is_nested(kind) and ("string" in str(kind) or "binary" in str(kind))
