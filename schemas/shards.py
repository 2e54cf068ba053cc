"""Shards on disk: their Arrow schema, their checksums, and reads that notice damage."""

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, StoreError
from hotset.schemas.manifest import Column, File, Shard

ROW_GROUP_SAMPLES = 1 << 17
"""No row group is larger, so a reader's memory is bounded."""

DATA_PAGE_VERSION = "1.0"
"""fastparquet reads pages of version 2.0 wrongly, without a word."""

_TYPES_WITHOUT_ALIAS = {
    layout.ID_LIST: pa.list_(pa.field("element", pa.int32(), nullable=False)),
    layout.TIMESTAMP: pa.timestamp("us", "UTC"),
}

_arrow_type = functools.cache(pa.from_numpy_dtype)


def type_of(column: Column) -> pa.DataType:
    return _TYPES_WITHOUT_ALIAS.get(column.dtype) or pa.type_for_alias(column.dtype)


def shard_schema(columns: Sequence[Column]) -> pa.Schema:
    """Only kept columns have nulls."""
    return pa.schema(pa.field(column.name, type_of(column), nullable=column.role == "keep") for column in columns)


def as_arrow(values: NDArray[Any]) -> pa.Array:
    """Wrap numbers without a copy. `pa.array` would import pandas, where installed, to inspect them."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(_arrow_type(values.dtype), len(values), [None, buffer])


def as_numpy(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """The reverse, for numbers without nulls. `to_numpy` would import pandas too."""
    if column.null_count:
        raise pa.ArrowInvalid("it has nulls")
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    array = chunks[0] if len(chunks) == 1 else column.combine_chunks()
    dtype = {"float": "float32", "double": "float64"}.get(str(array.type), str(array.type))
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[array.offset :]


def as_lists(ids: NDArray[np.int32], lengths: NDArray[np.integer]) -> pa.Array:
    """A list column, from its entries laid end to end and the length of each list."""
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return pa.ListArray.from_arrays(as_arrow(offsets), as_arrow(ids), _TYPES_WITHOUT_ALIAS[layout.ID_LIST])


def by_part(shards: Sequence[Shard]) -> list[list[Shard]]:
    """A split's shards in order of `row`. The hot and the cold shard of a part cover the same rows, and go together."""
    parts: dict[str, list[Shard]] = {}
    for shard in shards:
        parts.setdefault(shard.path.rpartition("/")[2], []).append(shard)
    return [parts[name] for name in sorted(parts, key=lambda name: (len(name), name))]


def checksum_of(content: bytes | pa.Buffer) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def store(dataset: str, path: str, pieces: Sequence[Any]) -> tuple[int, str]:
    """Write one of a dataset's files from buffers of bytes, and return its size and its checksum."""
    digest = hashlib.sha256()
    with storage.open_write(f"{dataset}/{path}") as file:
        for piece in pieces:
            digest.update(piece)
            file.write(piece)
        return file.tell(), f"sha256:{digest.hexdigest()}"


def read_checked(dataset: str, file: File) -> bytes:
    """A file's content, if it is what the manifest says."""
    location = f"{dataset}/{file.path}"
    try:
        content = storage.read(location)
    except FileNotFoundError:
        raise DatasetError(f"{location} is missing, though the manifest lists it.") from None
    if checksum_of(content) != file.checksum:
        raise DatasetError(f"{location} is damaged: its checksum is not the one in the manifest.")
    return content


def check_present(dataset: str, files: Sequence[File]) -> None:
    """Raise what reading would for a file that is missing or cut off, from one listing."""
    sizes = storage.list_files(dataset)
    for file in files:
        if sizes.get(file.path) != file.bytes:
            with open_parquet(dataset, file):
                pass


@contextlib.contextmanager
def open_parquet(dataset: str, file: File) -> Iterator[pq.ParquetFile]:
    """Open a shard or vocabulary part. Damage that any read meets becomes a DatasetError naming the file."""
    location = f"{dataset}/{file.path}"
    try:
        with pa.OSFile(location) if storage.is_local(location) else storage.open_read(location) as source:
            size = source.seek(0, 2)
            if size != file.bytes:
                raise DatasetError(f"{location} is damaged: it has {size:,} bytes, not {file.bytes:,}.")
            parquet = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
            if parquet.metadata.num_rows != file.rows:
                raise DatasetError(f"{location} is damaged: it does not have the manifest's {file.rows:,} rows.")
            yield parquet
    except FileNotFoundError:
        raise DatasetError(f"{location} is missing, though the manifest lists it.") from None
    except StoreError as error:
        raise DatasetError(str(error)) from error
    except (OSError, UnicodeDecodeError, pa.ArrowException) as error:
        raise DatasetError(f"{location} is damaged or unreadable: {error}") from error
