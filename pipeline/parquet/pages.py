"""A column's values as one Parquet page, in the encoding that suits them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.packing import Bytes
from hotset.pipeline.parquet import encodings
from hotset.pipeline.parse.arrow import flags
from hotset.schemas.shards import as_numpy

PLAIN, RLE, DELTA_BINARY_PACKED, DELTA_LENGTH_BYTE_ARRAY, RLE_DICTIONARY = 0, 3, 5, 6, 8


@dataclass(frozen=True)
class Page:
    """`count` takes in nulls and empty lists. Only what is not bit-packed is worth a codec's time."""

    count: int
    encoding: int
    content: Bytes
    is_compressed: bool = False
    dictionary: NDArray[Any] | None = None


def plain(array: Any) -> Page:
    if isinstance(array, pa.Array) and pa.types.is_string(array.type):
        return Page(len(array), PLAIN, encodings.plain_texts(array), is_compressed=True)
    numbers = as_numbers(array)
    return Page(len(numbers), PLAIN, numbers.view(np.uint8), is_compressed=True)


def packed(array: Any) -> Page:
    """Of integers that are small where they are common, such as ids."""
    numbers = as_numbers(array)
    content = encodings.deltas(numbers)
    return plain(numbers) if content is None else Page(len(numbers), DELTA_BINARY_PACKED, content)


def coded(array: Any) -> Page:
    """Of numbers of up to 32 bits, with a dictionary unless few of them repeat."""
    numbers = as_numbers(array)
    if numbers.itemsize < 4:
        numbers = numbers.astype(np.int32)
    distinct, codes = values.factorize(numbers.view(np.uint32))
    if 2 * len(distinct) > len(numbers):
        return plain(numbers)
    bits = max((len(distinct) - 1).bit_length(), 1)
    content = encodings.dictionary_indices(codes, bits)
    return Page(len(numbers), RLE_DICTIONARY, content, dictionary=distinct.astype(np.uint32))


def texts(array: pa.Array, *, is_compressed: bool) -> Page:
    """Their lengths, and then their bytes. fastparquet cannot read this."""
    offsets, text = values.text_buffers(array)
    content = np.concatenate([packed(np.diff(offsets)).content, text])  # no line is long enough to be plain
    return Page(len(array), DELTA_LENGTH_BYTE_ARRAY, content, is_compressed)


def id_lists(lists: pa.Array) -> Page:
    """An entry is repeated unless it is its list's first. An empty list has one level, which is not defined."""
    lengths = as_numpy(lists.value_lengths())
    level_counts = np.maximum(lengths, 1)
    firsts = np.cumsum(level_counts) - level_counts
    is_repeated = np.ones(level_counts.sum(), np.bool_)
    is_defined = is_repeated.copy()
    is_repeated[firsts] = False
    is_defined[firsts[lengths == 0]] = False
    return _with_levels(packed(lists.flatten()), is_repeated, is_defined)


def with_nulls(encode: Callable[[Any], Page], array: pa.Array) -> Page:
    if not array.null_count:
        return _with_levels(encode(array), np.ones(len(array), np.bool_))
    return _with_levels(encode(array.drop_null()), flags(array.is_valid()))


def _with_levels(page: Page, *levels: NDArray[np.bool_]) -> Page:
    """The page of the values that are there, behind the repetition levels if there are any, and definition levels."""
    content = np.concatenate([*map(encodings.levels, levels), page.content])
    return Page(len(levels[0]), page.encoding, content, page.is_compressed, page.dictionary)


def as_numbers(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return np.ascontiguousarray(array)
    return as_numpy(array.view(pa.int64()) if pa.types.is_timestamp(array.type) else array)
