"""Parquet to batches. Strings go through the same kernels and plain parser as text does.

A Parquet file's records are its *lines* here, as in any other log.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.logs import containers, form, kernels, plain, slow
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.form import BadForm, Form
from hotset.schemas import storage
from hotset.schemas.logs import LogColumn, LogSchema
from hotset.schemas.shards import as_numpy

_READ_CELLS = 1 << 20
_PANDAS_INDEX = "__index_level_"
_INEXACT = "is a float too large to hold an id exactly. Save the column as integers or strings, from its source"


def detect(location: str, schema: LogSchema) -> tuple[Form, tuple[int, ...]]:
    """A file's form, and the lines in each of its row groups."""
    with _open(location) as file:
        fields = [field for field in file.schema_arrow if not field.name.startswith(_PANDAS_INDEX)]
        form.check_width(len(fields))
        first = next(file.iter_batches(40, columns=[field.name for field in fields]), None)
        head = [column.to_pylist() for column in first.columns] if first else []
        lines = [[_as_cell(value) for value in line] for line in zip(*head, strict=True)]
        found = form.match_columns([field.name for field in fields], lines, schema)
        for field, slot in zip(fields, found.slots, strict=True):
            if slot >= 0:
                _check_type(field, schema.columns[slot])
        sizes = tuple(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))
    return replace(found, header=tuple(field.name for field in fields)), sizes


def read_parquet(location: str, layout: Form, row_groups: range, batch: LineBatch) -> Iterator[None]:
    """Read row groups from `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it."""
    wanted = {
        name: slot
        for name, slot in zip(layout.header, layout.slots, strict=True)
        if slot >= 0 and batch.schema.columns[slot].role != "ignore"
    }
    skip = batch.cursor
    for table in _tables(location, row_groups, list(wanted), batch.heap_bytes // 4):
        done = min(skip, table.num_rows)
        skip -= done
        while done < table.num_rows:
            if not batch.room:
                yield
            part = table.slice(done, batch.room)
            _append(batch, {slot: part.column(name) for name, slot in wanted.items()}, part.num_rows)
            done += part.num_rows
            batch.cursor += part.num_rows


def text_keys(texts: pa.Array, column: LogColumn, keys: NDArray[np.uint64], heap: NDArray[np.uint8], used: int) -> int:
    """Parse an array of strings into `keys`, and return how much of the heap is then used."""
    offsets, text = values.text_buffers(texts)
    padded = np.concatenate([text, np.zeros(kernels.PADDING, np.uint8)])
    _, used = kernels.parse_fields(padded, offsets[:-1], offsets[1:], kernels.kind_of(column), keys, heap, used)
    return used


@contextlib.contextmanager
def _open(location: str, **options: object) -> Iterator[pq.ParquetFile]:
    local = storage.is_local(location)
    with pa.OSFile(location) if local else storage.open_read(location, read_ahead=False) as file:
        yield pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True, **options)


def _tables(location: str, row_groups: range, names: list[str], most_bytes: int) -> Iterator[pa.RecordBatch]:
    with containers.blaming(location):
        with _open(location) as file:
            metadata = file.metadata
        for index in row_groups:
            group = metadata.row_group(index)
            lines = min(_READ_CELLS // len(names), most_bytes * group.num_rows // max(group.total_byte_size, 1))
            # Where strings repeat enough to take two bytes a line, it pays to parse only their dictionary.
            chunks = map(group.column, range(group.num_columns))
            repeating = [c.path_in_schema for c in chunks if c.total_compressed_size < 2 * group.num_rows]
            with _open(location, metadata=metadata, read_dictionary=[n for n in repeating if n in names]) as file:
                yield from file.iter_batches(max(lines, 64), [index], names, use_threads=False)


def _check_type(field: pa.Field, column: LogColumn) -> None:
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_nested(kind) and column.role != "ignore":
        raise BadForm(f"has {kind} in the column {field.name}, and hotset reads one value from each column")
    if column.type == "hex" and _is_number(kind):
        raise BadForm(
            f"has numbers in the column {field.name}, where the schema expects hex strings. If it is already "
            'encoded, use --schema criteo-encoded, or the type "integer" in a schema of your own'
        )


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def _as_cell(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return "" if value is None else str(value)


def _append(batch: LineBatch, arrays: dict[int, pa.Array], lines: int) -> None:
    keys = batch.keys[:, batch.samples : batch.samples + lines]
    faults: dict[int, plain.BadLine] = {}
    slow_lines: dict[int, tuple[str, LogColumn]] = {}
    for slot, array in arrays.items():
        column = batch.schema.columns[slot]
        if column.role == "categorical" and pa.types.is_floating(array.type):
            array, inexact = _spell_floats(array)
            for line in inexact:
                faults.setdefault(line, plain.bad_field(array[line].as_py(), _INEXACT, column))
        array = arrays[slot] = _convert(array, batch, slot, keys[slot])
        for line in np.flatnonzero(keys[slot] == kernels.DOUBT).tolist():
            try:
                cell = _as_cell(array[line].as_py())
                keys[slot, line] = batch.key_of(plain.read_value(cell, column), slot)
                slow_lines.setdefault(line, (cell, column))
            except plain.BadLine as fault:
                faults.setdefault(line, fault)
    for line in sorted(slow_lines.keys() - faults.keys()):
        batch.slow.add(functools.partial(slow.field_cause, *slow_lines[line]))
    done = 0
    for line in [*sorted(faults), lines]:
        batch.samples += line - done
        batch.lines += line - done
        if line < lines:
            batch.reject(faults[line], "\t".join(_as_cell(array[line].as_py()) for array in arrays.values()))
        done = line + 1
    if faults:
        keys[:, : lines - len(faults)] = np.delete(keys, list(faults), axis=1)


def _spell_floats(array: pa.Array) -> tuple[pa.Array, list[int]]:
    """Ids as text, and the lines that may have lost digits. pandas makes floats of integers with a gap, a NaN."""
    numbers = array.to_numpy(zero_copy_only=False)
    inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    whole = (numbers == np.rint(numbers)) & ~inexact
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.large_string())
    others = pa.array(numbers, mask=whole | np.isnan(numbers)).cast(pa.large_string())
    return pc.if_else(whole, integers, others), np.flatnonzero(inexact).tolist()


def _convert(array: pa.Array, batch: LineBatch, slot: int, keys: NDArray[np.uint64]) -> pa.Array:
    """Fill `keys`, with DOUBT where the plain parser must decide. Returns the array for it to look at."""
    column = batch.schema.columns[slot]
    if pa.types.is_dictionary(array.type) and (column.type == "string" or not array.dictionary):
        array = array.dictionary_decode()
    elif pa.types.is_dictionary(array.type):
        known = np.full(len(array.dictionary) + 1, kernels.DOUBT if column.role == "label" else kernels.MISSING)
        dictionary = _convert(array.dictionary, batch, slot, known[:-1])
        known.take(as_numpy(array.indices.cast(pa.int64()).fill_null(len(dictionary))), out=keys, mode="clip")
        return pa.DictionaryArray.from_arrays(array.indices, dictionary, safe=False)
    if column.role != "categorical" and (_is_number(array.type) or array.type == pa.bool_()):
        numbers = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) + 0.0
        if column.role == "label":
            sure = (numbers == 0) | (numbers == 1)
        else:
            sure = (np.abs(numbers) < 1e38) & ((column.type == "float") | (numbers == np.rint(numbers)))
        absent = np.isnan(numbers) & (column.role == "dense")
        keys[:] = np.where(sure, numbers.view(np.uint64), np.where(absent, kernels.MISSING, kernels.DOUBT))
        return array
    if array.type not in (pa.string(), pa.binary(), pa.large_binary()):
        array = array.cast(pa.large_binary() if "binary" in str(array.type) else pa.large_string())
    array = array.view(pa.binary() if array.type in (pa.string(), pa.binary()) else pa.large_binary())
    batch.reserve(array.nbytes)
    batch.used = text_keys(array, column, keys, batch.heap, batch.used)  # a null has no bytes, so is missing
    if column.type == "string":
        try:
            array.cast(pa.large_string())
        except pa.ArrowInvalid:  # some of it is not UTF-8
            keys[:] = kernels.DOUBT
    return array
