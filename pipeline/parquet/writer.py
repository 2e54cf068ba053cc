"""A Parquet file in memory, in which each column of a row group is one page, behind its dictionary if it has one.

The numbers in `struct`s are those of the fields in the format's parquet.thrift.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from hotset.pipeline.parquet import pages
from hotset.pipeline.parquet.pages import Page
from hotset.pipeline.parquet.thrift import TRUE, Value, binary, byte, int32, int64, list_of, struct, text
from hotset.schemas import layout

_MAGIC = b"PAR1"
_INT32, _INT64, _FLOAT, _DOUBLE, _BYTE_ARRAY = map(int32, (1, 2, 4, 5, 6))
_REQUIRED, _OPTIONAL, _REPEATED = map(int32, (0, 1, 2))
_UNCOMPRESSED, _ZSTD = map(int32, (0, 6))
_DATA_PAGE, _DICTIONARY_PAGE = map(int32, (0, 2))
_PLAIN, _RLE = map(int32, (pages.PLAIN, pages.RLE))
_EMPTY = struct({})


@dataclass(frozen=True)
class _Type:
    """A physical type, and what it means, in the format's older words and in its newer."""

    physical: Value
    converted: Value | None = None
    logical: Value | None = None


_TYPES = {
    "int8": _Type(_INT32, int32(15), struct({10: struct({1: byte(8), 2: TRUE})})),
    "int32": _Type(_INT32),
    "int64": _Type(_INT64),
    "float32": _Type(_FLOAT),
    "float64": _Type(_DOUBLE),
    "string": _Type(_BYTE_ARRAY, int32(0), struct({1: _EMPTY})),
    layout.TIMESTAMP: _Type(_INT64, int32(10), struct({8: struct({1: TRUE, 2: struct({2: _EMPTY})})})),
    layout.ID_LIST: _Type(_INT32),
}


@dataclass(frozen=True)
class Field:
    """`encode` makes a page of the values that are not null. A field that `is_indexed` gets statistics."""

    name: str
    dtype: str
    encode: Callable[[Any], Page]
    is_nullable: bool = False
    is_indexed: bool = False

    @functools.cached_property
    def path(self) -> Value:
        return list_of([text(name) for name in self._names])

    @functools.cached_property
    def schema(self) -> list[Value]:
        kind = _TYPES[self.dtype]
        repetition = _OPTIONAL if self.is_nullable else _REQUIRED
        leaf = struct({1: kind.physical, 3: repetition, 4: text(self._names[-1]), 6: kind.converted, 10: kind.logical})
        if self.dtype != layout.ID_LIST:
            return [leaf]
        as_list = struct({3: _REQUIRED, 4: text(self.name), 5: int32(1), 6: int32(3), 10: struct({3: _EMPTY})})
        return [as_list, struct({3: _REPEATED, 4: text("list"), 5: int32(1)}), leaf]

    @property
    def _names(self) -> list[str]:
        return [self.name, "list", "element"] if self.dtype == layout.ID_LIST else [self.name]


class Writer:
    """The same row groups give the same bytes."""

    def __init__(self, fields: Sequence[Field]) -> None:
        self.rows = 0
        self._pieces: list[Any] = [_MAGIC]
        self._size = len(_MAGIC)
        self._fields = fields
        self._row_groups: list[Value] = []

    def add_row_group(self, arrays: Sequence[NDArray[Any] | pa.Array]) -> None:
        """Lists, strings and what is nullable must be Arrow's arrays."""
        chunks, sizes = zip(*map(self._add_column, self._fields, arrays), strict=True)
        self._row_groups.append(struct({1: list_of(chunks), 2: int64(sum(sizes)), 3: int64(len(arrays[0]))}))
        self.rows += len(arrays[0])

    def finish(self) -> list[Any]:
        """The file's content, in pieces."""
        root = struct({4: text("schema"), 5: int32(len(self._fields))})
        metadata = {
            1: int32(2),
            2: list_of([root, *(element for field in self._fields for element in field.schema)]),
            3: int64(self.rows),
            4: list_of(self._row_groups),
            6: text("hotset version 1"),
            7: list_of([struct({1: _EMPTY})] * len(self._fields)),  # statistics are in each type's own order
        }
        _, footer = struct(metadata)
        return [*self._pieces, footer + len(footer).to_bytes(4, "little") + _MAGIC]

    def _add_column(self, field: Field, array: Any) -> tuple[Value, int]:
        """Returns its entry in the footer, and its size without compression."""
        page = pages.with_nulls(field.encode, array) if field.is_nullable else field.encode(array)
        start = self._size
        size = 0
        if page.dictionary is not None:
            about = struct({1: int32(len(page.dictionary)), 2: _PLAIN})
            size += self._add_page(_DICTIONARY_PAGE, {7: about}, page.dictionary.view(np.uint8), page.is_compressed)
        data_start = self._size
        about = _about_data(page.count, page.encoding)
        size += self._add_page(_DATA_PAGE, {5: about}, page.content, page.is_compressed)
        metadata = {
            1: _TYPES[field.dtype].physical,
            2: _encodings_with(page.encoding),
            3: field.path,
            4: _ZSTD if page.is_compressed else _UNCOMPRESSED,
            5: int64(page.count),
            6: int64(size),
            7: int64(self._size - start),
            9: int64(data_start),
            11: int64(start) if start < data_start else None,
            12: _statistics(array) if field.is_indexed else None,
        }
        return struct({2: int64(0), 3: struct(metadata)}), size

    def _add_page(self, kind: Value, about: dict[int, Value], content: NDArray[np.uint8], is_compressed: bool) -> int:
        """Returns its size without compression."""
        stored = pa.Codec("zstd", 1).compress(content) if is_compressed else content
        checksum = (crc32(stored) ^ 2**31) - 2**31
        _, header = struct({1: kind, 2: int32(len(content)), 3: int32(len(stored)), 4: int32(checksum), **about})
        self._pieces += header, stored
        self._size += len(header) + len(stored)
        return len(header) + len(content)


@functools.lru_cache(16)
def _about_data(count: int, encoding: int) -> Value:
    return struct({1: int32(count), 2: int32(encoding), 3: _RLE, 4: _RLE})


@functools.cache
def _encodings_with(encoding: int) -> Value:
    of_dictionary = [_PLAIN] if encoding == pages.RLE_DICTIONARY else []
    return list_of([*of_dictionary, _RLE, int32(encoding)])


def _statistics(array: Any) -> Value:
    integers = pages.as_numbers(array)
    most = binary(integers.max().tobytes())
    least = binary(integers.min().tobytes())
    return struct({1: most, 2: least, 3: int64(0), 5: most, 6: least})
