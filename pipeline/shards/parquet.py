"""A shard as a Parquet file, in which each column of a row group is one page, behind its dictionary if it has one.

PyArrow's writer took a quarter of a run's time, and this takes a fifth of that. The numbers in `struct`s are those of
the fields in the format's parquet.thrift. Tests hold the files to what four other libraries read from them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.packing import Bytes
from hotset.pipeline.shards import encodings
from hotset.pipeline.shards.thrift import TRUE, Value, binary, byte, int32, int64, list_of, struct, text
from hotset.schemas import layout, shards
from hotset.schemas.manifest import Column, Shard

_MOST_PACKED_ROWS = 1 << 27
"""fastparquet misreads differences of over 28 bits, which the ids of a larger table can have."""

_MAGIC = b"PAR1"
_INT32, _INT64, _FLOAT, _DOUBLE, _BYTE_ARRAY = map(int32, (1, 2, 4, 5, 6))
_REQUIRED, _OPTIONAL, _REPEATED = map(int32, (0, 1, 2))
_PLAIN, _RLE, _DELTA_BINARY_PACKED, _RLE_DICTIONARY = map(int32, (0, 3, 5, 8))
_UNCOMPRESSED, _ZSTD = map(int32, (0, 6))
_DATA_PAGE, _DICTIONARY_PAGE = map(int32, (0, 2))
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
class _Page:
    """`count` is that of its levels, and so takes in nulls and empty lists."""

    count: int
    encoding: Value
    content: Bytes
    dictionary: NDArray[Any] | None = None


class ShardWriter:
    """Encodes one shard in memory, a row group at a time. The same row groups give the same bytes."""

    def __init__(self, columns: Sequence[Column], table_rows: Mapping[str, int] | None = None) -> None:
        self.samples = 0
        self._columns = columns
        self._paths = [list_of([text(name) for name in _path_of(column)]) for column in columns]
        self._huge_tables = {table for table, rows in (table_rows or {}).items() if rows > _MOST_PACKED_ROWS}
        self._row_groups: list[Value] = []
        self._codec = pa.Codec("zstd", 1)
        self._sink = pa.BufferOutputStream()
        self._size: int = self._sink.write(_MAGIC)

    def append(self, arrays: Sequence[NDArray[Any] | pa.Array]) -> None:
        """Add samples, given as one array for each column: Arrow's for lists, weights and kept columns."""
        for first in range(0, len(arrays[0]), shards.ROW_GROUP_SAMPLES):
            group = [array[first : first + shards.ROW_GROUP_SAMPLES] for array in arrays]
            chunks, sizes = zip(*map(self._write_column, self._columns, self._paths, group), strict=True)
            self._row_groups.append(struct({1: list_of(chunks), 2: int64(sum(sizes)), 3: int64(len(group[0]))}))
            self.samples += len(group[0])

    def save(self, dataset: str, split: str, kind: str, part: int) -> Shard:
        root = struct({4: text("schema"), 5: int32(len(self._columns))})
        _, footer = struct(
            {
                1: int32(2),
                2: list_of([root, *(element for column in self._columns for element in _schema_of(column))]),
                3: int64(self.samples),
                4: list_of(self._row_groups),
                6: text("hotset version 1"),
                7: list_of([struct({1: _EMPTY})] * len(self._columns)),  # statistics are in each type's own order
            }
        )
        self._sink.write(footer + len(footer).to_bytes(4, "little") + _MAGIC)
        path = layout.shard_path(split, kind, part)
        content = self._sink.getvalue()
        checksum = shards.store(dataset, path, content)
        return Shard(path=path, rows=self.samples, bytes=content.size, checksum=checksum, split=split, kind=kind)

    def _write_column(self, column: Column, path: Value, array: Any) -> tuple[Value, int]:
        """Returns its entry in the footer, and its size without compression."""
        page = _page_of(column, array, is_packed=column.table not in self._huge_tables)
        # Ids are small where they are common, so bit-packing leaves a codec little to gain.
        codec = _UNCOMPRESSED if page.encoding is _DELTA_BINARY_PACKED else _ZSTD
        start = self._size
        size = 0
        used = [_RLE, page.encoding]
        if page.dictionary is not None:
            about = struct({1: int32(len(page.dictionary)), 2: _PLAIN})
            size += self._write_page(_DICTIONARY_PAGE, {7: about}, page.dictionary, codec)
            used.append(_PLAIN)
        data_start = self._size
        about = struct({1: int32(page.count), 2: page.encoding, 3: _RLE, 4: _RLE})
        size += self._write_page(_DATA_PAGE, {5: about}, page.content, codec)
        metadata = {
            1: _TYPES[column.dtype].physical,
            2: list_of(used),
            3: path,
            4: codec,
            5: int64(page.count),
            6: int64(size),
            7: int64(self._size - start),
            9: int64(data_start),
            11: int64(start) if start < data_start else None,
            12: _statistics(array) if column.role == "row" else None,
        }
        return struct({2: int64(0), 3: struct(metadata)}), size

    def _write_page(self, kind: Value, about: dict[int, Value], content: NDArray[Any], codec: Value) -> int:
        """Returns its size without compression."""
        stored = self._codec.compress(content) if codec is _ZSTD else content
        checksum = (crc32(stored) ^ 2**31) - 2**31
        _, header = struct({1: kind, 2: int32(content.nbytes), 3: int32(len(stored)), 4: int32(checksum), **about})
        self._size += self._sink.write(header) + self._sink.write(stored)
        return len(header) + content.nbytes


def _path_of(column: Column) -> list[str]:
    return [column.name, "list", "element"] if column.role == "list" else [column.name]


def _schema_of(column: Column) -> list[Value]:
    """Only kept columns have nulls."""
    kind = _TYPES[column.dtype]
    repetition = _OPTIONAL if column.role == "keep" else _REQUIRED
    leaf = struct({1: kind.physical, 3: repetition, 4: text(_path_of(column)[-1]), 6: kind.converted, 10: kind.logical})
    if column.role != "list":
        return [leaf]
    as_list = struct({3: _REQUIRED, 4: text(column.name), 5: int32(1), 6: int32(3), 10: struct({3: _EMPTY})})
    return [as_list, struct({3: _REPEATED, 4: text("list"), 5: int32(1)}), leaf]


def _statistics(numbers: NDArray[np.int64]) -> Value:
    most = binary(numbers.max().tobytes())
    least = binary(numbers.min().tobytes())
    return struct({1: most, 2: least, 3: int64(0), 5: most, 6: least})


def _page_of(column: Column, array: Any, *, is_packed: bool) -> _Page:
    if column.role == "list":
        return _list_page(array, is_packed=is_packed)
    if column.role == "keep":
        return _kept_page(array)
    numbers = array if isinstance(array, np.ndarray) else shards.as_numpy(array)
    if column.role in ("row", "id"):
        return _integer_page(numbers, is_packed=is_packed)
    return _dictionary_page(numbers.astype(np.int32) if column.role == "label" else numbers)


def _integer_page(numbers: NDArray[Any], *, is_packed: bool) -> _Page:
    numbers = np.ascontiguousarray(numbers)
    if is_packed:
        return _Page(len(numbers), _DELTA_BINARY_PACKED, encodings.deltas(numbers))
    return _Page(len(numbers), _PLAIN, numbers.view(np.uint8))


def _dictionary_page(numbers: NDArray[Any]) -> _Page:
    """Of 32-bit numbers. Where few of them repeat, they are plain."""
    numbers = np.ascontiguousarray(numbers)
    distinct, codes = values.factorize(numbers.view(np.uint32))
    if 2 * len(distinct) > len(numbers):
        return _Page(len(numbers), _PLAIN, numbers.view(np.uint8))
    bits = _codec_friendly((len(distinct) - 1).bit_length())
    content = np.concatenate([np.array([bits], np.uint8), encodings.bit_packed(codes, 1, bits)])
    return _Page(len(numbers), _RLE_DICTIONARY, content, distinct.astype(np.uint32))


def _codec_friendly(bits: int) -> int:
    """A codec finds the skew only of codes that do not straddle its bytes."""
    return next(width for width in (1, 2, 4, 8, 16) if width >= bits)


def _list_page(lists: pa.Array, *, is_packed: bool) -> _Page:
    """An entry is repeated unless it is its list's first. An empty list has one level, which is not defined."""
    lengths = shards.as_numpy(lists.value_lengths())
    level_counts = np.maximum(lengths, 1)
    firsts = np.cumsum(level_counts) - level_counts
    is_repeated = np.ones(level_counts.sum(), np.bool_)
    is_defined = is_repeated.copy()
    is_repeated[firsts] = False
    is_defined[firsts[lengths == 0]] = False
    entries = _integer_page(shards.as_numpy(lists.flatten()), is_packed=is_packed)
    content = np.concatenate([encodings.levels(is_repeated), encodings.levels(is_defined), entries.content])
    return _Page(len(is_defined), entries.encoding, content)


def _kept_page(column: pa.Array) -> _Page:
    is_defined = shards.as_numpy(column.is_valid().cast(pa.uint8())).view(np.bool_)
    present = column.drop_null()
    if pa.types.is_string(column.type):
        plain = encodings.plain_texts(present)
    else:
        plain = shards.as_numpy(present.view(pa.int64())).view(np.uint8)
    return _Page(len(column), _PLAIN, np.concatenate([encodings.levels(is_defined), plain]))
