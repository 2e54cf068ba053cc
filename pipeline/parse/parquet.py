"""Parquet to batches. A Parquet file's records are its *lines* here, as in any other log."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotset.pipeline.parse.arrow import decoded, is_list
from hotset.pipeline.parse.batch import LineBatch
from hotset.pipeline.parse.columns import as_texts
from hotset.pipeline.parse.finishing import finish, read_arrays
from hotset.pipeline.parse.form import Form
from hotset.schemas import storage
from hotset.schemas.shards import as_arrow

_LINES_PROBED = 8
_VALUE_BYTES = 8
_UNEVENNESS = 16
"""How many times fewer lines are decoded at once, where a few of them could hold most of a large column."""


@contextlib.contextmanager
def open_parquet(location: str, **options: object) -> Iterator[pq.ParquetFile]:
    local = storage.is_local(location)
    with pa.OSFile(location) if local else storage.open_read(location, read_ahead=False) as file:
        yield pq.ParquetFile(
            file,
            buffer_size=1 << 18,
            pre_buffer=False,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # as nanoseconds, Spark's times outside 1677 to 2262 would wrap around
            arrow_extensions_enabled=True,
            **options,
        )


def read_parquet(location: str, form: Form, row_groups: range, batch: LineBatch) -> Iterator[None]:
    """Read row groups from `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it."""
    columns = batch.schema.columns
    named = zip(form.header, form.slots, strict=True)
    slots = {name: slot for name, slot in named if slot >= 0 and columns[slot].is_read}
    texts = {name for name, slot in slots.items() if columns[slot].type == "string" or columns[slot].is_list}
    skip = batch.cursor
    for table in tables_of(location, row_groups, list(slots), texts, batch.heap_bytes // 4):
        done = min(skip, table.num_rows)
        skip -= done
        while done < table.num_rows:
            if not batch.room:
                yield
            part = table.slice(done, batch.room)
            pending = batch.pending(part.num_rows)
            read_arrays(batch, pending, {slot: part.column(name) for name, slot in slots.items()})
            finish(batch, pending, form)
            batch.accept(pending, lambda places: _as_lines(part, as_arrow(places)))  # noqa: B023 - it is called at once
            done += part.num_rows
            batch.cursor += part.num_rows


def tables_of(
    location: str, row_groups: range, names: list[str], texts: Collection[str], most_bytes: int
) -> Iterator[pa.RecordBatch]:
    """The named columns, in pieces of about `most_bytes` once decoded. Only those of `texts` may have long values."""
    with open_parquet(location) as file:
        metadata = file.metadata
        owners = {".".join(path): path[0] for path in file.reader.column_paths}
    wanted = set(names)
    for index in row_groups:
        group = metadata.row_group(index)
        chunks = [group.column(number) for number in range(group.num_columns)]
        chunks = [chunk for chunk in chunks if owners[chunk.path_in_schema] in wanted]
        strings = [c for c in chunks if c.physical_type == "BYTE_ARRAY" and owners[c.path_in_schema] in texts]
        widths = _longest_values(location, metadata, index, strings)
        sizes = [
            max(c.num_values * widths.get(c.path_in_schema, _VALUE_BYTES), c.total_uncompressed_size) for c in chunks
        ]
        lines = most_bytes * group.num_rows // max(sum(sizes), 1)
        is_uneven = any(
            size > 8 * most_bytes and (chunk.num_values > group.num_rows or chunk.path_in_schema in widths)
            for chunk, size in zip(chunks, sizes, strict=True)
        )
        # Where values repeat enough to take two bytes a line, it pays to parse only their dictionary.
        repeating = [
            chunk.path_in_schema
            for chunk in chunks
            if _is_dictionary(chunk) and chunk.total_compressed_size < 2 * group.num_rows and chunk not in strings
        ]
        with open_parquet(location, metadata=metadata, read_dictionary=repeating) as file:
            step = max(lines // (_UNEVENNESS if is_uneven else 1), 1)
            pieces = file.iter_batches(step, [index], names, use_threads=False)
            yield from _joined(pieces, most_bytes) if is_uneven else pieces


def _is_dictionary(chunk: Any) -> bool:
    return bool(chunk.has_dictionary_page) and not any(name.startswith("DELTA") for name in chunk.encodings)


def _longest_values(location: str, metadata: pq.FileMetaData, index: int, chunks: list[Any]) -> dict[str, int]:
    """The bytes of the longest value in each chunk's dictionary or first lines, which a file stores only once."""
    widths = {}
    encoded = [chunk.path_in_schema for chunk in chunks if _is_dictionary(chunk)]
    with open_parquet(location, metadata=metadata, read_dictionary=encoded) as file:
        for path in (chunk.path_in_schema for chunk in chunks):
            for first in file.iter_batches(_LINES_PROBED, [index], [path], use_threads=False):
                array = first.column(0)
                while pa.types.is_nested(array.type) and not pa.types.is_dictionary(array.type):
                    array = array.values if hasattr(array, "values") else array.field(0)
                distinct = as_texts(array.dictionary if pa.types.is_dictionary(array.type) else array)
                widths[path] = _VALUE_BYTES + (pc.max(pc.binary_length(distinct)).as_py() or 0)
                break
    return widths


def _joined(pieces: Iterator[pa.RecordBatch], most_bytes: int) -> Iterator[pa.RecordBatch]:
    waiting: list[pa.RecordBatch] = []
    size = 0
    for piece in pieces:
        waiting.append(pa.record_batch(list(map(decoded, piece.columns)), piece.column_names))
        size += waiting[-1].nbytes
        if size >= most_bytes:
            yield pa.concat_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def _as_lines(table: pa.RecordBatch, places: pa.Array) -> pa.Array:
    """With tabs between their values, and commas between the entries of a list."""
    cells = []
    for column in table.columns:
        array = decoded(column).take(places)
        if is_list(array.type):
            offsets = pa.concat_arrays([pa.array([0]), pc.list_value_length(array).fill_null(0).cast(pa.int64())])
            entries = as_texts(pc.list_flatten(array)).fill_null(b"")
            array = pc.binary_join(pa.LargeListArray.from_arrays(pc.cumulative_sum(offsets), entries), _mark(b","))
        cells.append(as_texts(array).fill_null(b""))
    return pc.binary_join_element_wise(*cells, _mark(b"\t"))


def _mark(text: bytes) -> pa.Scalar:
    return pa.scalar(text, pa.large_binary())
