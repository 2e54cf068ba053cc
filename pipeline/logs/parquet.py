"""Parquet to batches. A Parquet file's records are its *lines* here, as in any other log."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from hotset.pipeline.logs import arrays, containers, form
from hotset.pipeline.logs.batch import LineBatch
from hotset.pipeline.logs.columns import check_type, read_arrays
from hotset.pipeline.logs.default_schema import refuse_strangers
from hotset.pipeline.logs.finishing import finish
from hotset.pipeline.logs.form import BadForm, Form
from hotset.pipeline.logs.wanted import Wanted
from hotset.schemas import storage
from hotset.schemas.logs import LogSchema

_READ_CELLS = 1 << 20
_PANDAS_INDEX = "__index_level_"


def detect(location: str, schema: LogSchema) -> tuple[Form, tuple[int, ...]]:
    """A file's form, and the lines in each of its row groups."""
    with _open(location) as file:
        fields = [field for field in file.schema_arrow if not field.name.startswith(_PANDAS_INDEX)]
        form.check_width(len(fields))
        first = next(file.iter_batches(40, columns=[field.name for field in fields]), None)
        head = map(_cells, first.columns if first else [])
        lines = [list(line) for line in zip(*head, strict=True)]
        header = [field.name for field in fields]
        refuse_strangers(header, lines, schema)
        found = form.match_columns(header, lines, Wanted(schema, location))
        for field, slot in zip(fields, found.slots, strict=True):
            try:
                if slot >= 0:
                    check_type(field.type, schema.columns[slot])
            except ValueError as error:
                raise BadForm(str(error)) from None
        sizes = tuple(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))
    return replace(found, header=tuple(header)), sizes


def read_parquet(location: str, layout: Form, row_groups: range, batch: LineBatch) -> Iterator[None]:
    """Read row groups from `batch.cursor` on. Yields whenever the batch is full, for the caller to clear it."""
    wanted = {
        name: slot
        for name, slot in zip(layout.header, layout.slots, strict=True)
        if slot >= 0 and batch.schema.columns[slot].is_read
    }
    skip = batch.cursor
    for table in _tables(location, row_groups, list(wanted), batch.heap_bytes // 4):
        done = min(skip, table.num_rows)
        skip -= done
        while done < table.num_rows:
            if not batch.room:
                yield
            part = table.slice(done, batch.room)
            _append(batch, layout, {slot: part.column(name) for name, slot in wanted.items()}, part.num_rows)
            done += part.num_rows
            batch.cursor += part.num_rows


def _cells(array: pa.Array) -> list[str]:
    try:
        return [arrays.as_cell(value) for value in array.to_pylist()]
    except (ValueError, OverflowError):  # a string that is no UTF-8, or a time that Python cannot hold
        return [arrays.cell_at(array, index) for index in range(len(array))]


def _append(batch: LineBatch, layout: Form, columns: dict[int, pa.Array], lines: int) -> None:
    draft = batch.draft()
    draft.size = lines
    read_arrays(batch, draft, columns)
    finish(batch, draft, layout)
    batch.accept(draft, lambda line, _: "\t".join(arrays.cell_at(array, line) for array in columns.values()))


@contextlib.contextmanager
def _open(location: str, **options: object) -> Iterator[pq.ParquetFile]:
    local = storage.is_local(location)
    with pa.OSFile(location) if local else storage.open_read(location, read_ahead=False) as file:
        yield pq.ParquetFile(file, buffer_size=1 << 18, pre_buffer=False, page_checksum_verification=True, **options)


def _tables(location: str, row_groups: range, names: list[str], most_bytes: int) -> Iterator[pa.RecordBatch]:
    wanted = set(names)
    with containers.blaming(location):
        with _open(location) as file:
            metadata = file.metadata
        for index in row_groups:
            group = metadata.row_group(index)
            chunks = [group.column(number) for number in range(group.num_columns)]
            cells = sum(c.num_values for c in chunks if {c.path_in_schema, c.path_in_schema.split(".")[0]} & wanted)
            lines = min(_READ_CELLS * group.num_rows // max(cells, 1), group.num_rows)
            lines = min(lines, most_bytes * group.num_rows // max(group.total_byte_size, 1))
            # Where strings repeat enough to take two bytes a line, it pays to parse only their dictionary.
            repeating = [c.path_in_schema for c in chunks if c.total_compressed_size < 2 * group.num_rows]
            with _open(location, metadata=metadata, read_dictionary=[n for n in repeating if n in names]) as file:
                yield from file.iter_batches(max(lines, 64), [index], names, use_threads=False)
