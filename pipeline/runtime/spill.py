"""Spills: scratch files that hold a record of arrays, of which a reader can fetch any slice, from a disk or a store.

A record is a frozen dataclass. Each field is an `Array`, a `Matrix` or another record, perhaps None, or a sequence of
those, or a mapping from numbers to them. An opened spill is such a record too, whose arrays are read when sliced.

A file is the length of its header, the header with a line for each array, and the arrays. Integers take only as many
bits as their range needs. Arrow IPC would need a record batch for every slice, and there are a thousand to a table.
"""

import contextlib
import dataclasses
import functools
import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.pipeline.packing import SLACK, Bytes
from hotset.pipeline.runtime import matrices
from hotset.schemas import storage
from hotset.schemas.errors import HotsetError, printable

Record = TypeVar("Record")

_TEXT = "text"
_OFFSETS = "offsets."


class Array(Protocol):
    """NumPy's numbers in one dimension, or Arrow's strings; or those in a spill."""

    def __getitem__(self, part: slice, /) -> Any: ...


class Matrix(Protocol):
    """NumPy's integers in two dimensions, or those in a spill, which can be sliced as `[:, start:stop]`."""

    def __getitem__(self, part: tuple[slice, slice], /) -> Any: ...


class LostSpill(HotsetError):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return f"The scratch file {printable(self.location)} is missing or damaged. Run the same command again."


@dataclass(frozen=True)
class Spills(Generic[Record]):
    """The files of one stage, one for each task. Whoever holds this can read or discard them."""

    scratch: str
    stage: str
    kind: type[Record]

    @property
    def folder(self) -> str:
        return spill_folder(self.scratch, self.stage)

    def location(self, index: int) -> str:
        return f"{self.folder}/{index}.spill"

    def open(self, index: int) -> contextlib.AbstractContextManager[Record]:
        return open_spill(self.location(index), self.kind)

    def write(self, index: int, record: Record) -> None:
        write_spill(self.location(index), record)


def spill_folder(scratch: str, stage: str) -> str:
    return f"{scratch}/{stage}.spills"


class _Encoded(NamedTuple):
    """An array as it is stored. Without `ranges`, its bytes are as they were."""

    dtype: str
    length: int
    content: Bytes
    ranges: matrices.Ranges | None = None


def write_spill(location: str, record: object) -> None:
    arrays = dict(_encode_all(record, ""))
    lines = []
    position = 0
    for path, array in arrays.items():
        ranges = "-" if array.ranges is None else f"+{array.ranges.data.hex()}"
        lines.append(f"\n{path} {array.dtype} {array.length} {position} {ranges}")
        position += len(array.content)
    header = "".join([*lines, "\n"]).encode()
    storage.write_pieces(location, [len(header).to_bytes(8, "little"), header, *(a.content for a in arrays.values())])


def _encode_all(value: Any, path: str) -> Iterator[tuple[str, _Encoded]]:
    """A path has the names and numbers that lead to an array, each with a dot after it."""
    if isinstance(value, np.ndarray):
        yield path, _encode(np.ascontiguousarray(value))
    elif isinstance(value, pa.Array):
        offsets, text = values.text_buffers(value)
        yield path, _Encoded(_TEXT, len(text), text)
        yield path + _OFFSETS, _encode(offsets)
    elif value is not None:
        parts = vars(value) if dataclasses.is_dataclass(value) else value
        for name, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _encode_all(part, f"{path}{name}.")


def _encode(array: NDArray[Any]) -> _Encoded:
    if array.dtype.kind in "iu" and (found := matrices.pack(array[None] if array.ndim == 1 else array)):
        return _Encoded(array.dtype.str, array.shape[-1], found[1], found[0])
    return _Encoded(array.dtype.str, len(array), array.view(np.uint8))


@contextlib.contextmanager
def open_spill(location: str, kind: type[Record]) -> Iterator[Record]:
    with contextlib.closing(_File(location)) as file:
        yield cast(Record, _opened(file, kind, ""))


def loaded(stored: Record) -> Record:
    """All of an opened record, in memory. Its sequences become mappings from their indices."""
    if isinstance(stored, _StoredArray | _StoredItems):
        return cast(Record, stored.load())
    return stored and type(stored)(**{name: loaded(part) for name, part in vars(stored).items()})


class _File:
    def __init__(self, location: str) -> None:
        self._location = location
        try:
            self._file: Any = storage.open_read(location, read_ahead=False)
            size = int.from_bytes(self._file.read(8), "little")
            self._header: str = self._file.read(min(size, 1 << 26)).decode()
        except (FileNotFoundError, ValueError) as error:
            raise LostSpill(location) from error
        self._start = 8 + size

    def close(self) -> None:
        self._file.close()

    def numbers_in(self, path: str) -> list[int]:
        """Those of the items of a sequence or mapping."""
        return sorted({int(number) for number in re.findall(rf"\n{re.escape(path)}(\d+)\.", self._header)})

    def has(self, path: str) -> bool:
        return f"\n{path}" in self._header

    def read(self, path: str, part: slice, *, is_matrix: bool = False) -> values.Values:
        if (line := self._header.find(f"\n{path} ")) < 0:
            raise LostSpill(self._location)
        _, dtype, length, position, ranges = self._header[line : self._header.index("\n", line + 1)].split()
        if dtype == _TEXT:
            offsets = self.read(path + _OFFSETS, slice(part.start, None if part.stop is None else part.stop + 1))
            return values.texts_from(offsets - offsets[0], self._fetch(int(position), offsets[0], offsets[-1]))
        start, stop, _ = part.indices(int(length))
        if ranges == "-":
            size = np.dtype(dtype).itemsize
            return self._fetch(int(position), start * size, stop * size)[:-SLACK].view(dtype)
        by_row, bits = _parsed(ranges)
        packed = self._fetch(int(position), *matrices.span(start, stop, int(length), bits))
        matrix = matrices.unpack(packed, by_row, start, stop, int(length), dtype)
        return matrix if is_matrix else matrix[0]

    def _fetch(self, position: int, start: int, stop: int) -> Bytes:
        """Some bytes of the array at a position, with slack behind them."""
        size = int(stop - start)
        content = np.empty(size + SLACK, np.uint8)
        self._file.seek(self._start + position + start)
        done = 0
        while done < size:
            if not (count := self._file.readinto(content[done:size])):
                raise LostSpill(self._location)
            done += count
        return content


@functools.lru_cache(maxsize=1024)
def _parsed(ranges: str) -> tuple[matrices.Ranges, int]:
    """With the bits of all rows."""
    by_row = np.frombuffer(bytes.fromhex(ranges[1:]), np.int64).reshape(-1, 2)
    return by_row, sum(by_row[:, 1].tolist())


class _StoredArray:
    def __init__(self, file: _File, path: str, is_matrix: bool) -> None:
        self._file = file
        self._path = path
        self._is_matrix = is_matrix

    def load(self) -> values.Values:
        return self._file.read(self._path, slice(None), is_matrix=self._is_matrix)

    def __getitem__(self, part: slice | tuple[slice, slice]) -> values.Values:
        if isinstance(part, slice):
            return self._file.read(self._path, part)
        return self._file.read(self._path, part[1], is_matrix=True)


class _StoredItems:
    """A sequence or a mapping. It knows no length, and only the items that are asked for are opened."""

    def __init__(self, file: _File, kind: Any, path: str) -> None:
        self._file = file
        self._kind = kind
        self._path = path

    def load(self) -> dict[int, Any]:
        return {number: loaded(self[number]) for number in self._file.numbers_in(self._path)}

    def __getitem__(self, number: int) -> Any:
        return _opened(self._file, self._kind, f"{self._path}{number}.")


def _opened(file: _File, kind: Any, path: str) -> Any:
    if kind in (Array, Matrix, Any):
        return _StoredArray(file, path, is_matrix=kind is Matrix)
    if isinstance(kind, type):
        return kind(**{name: _opened(file, own, f"{path}{name}.") for name, own in _fields_of(kind).items()})
    if getattr(kind, "__origin__", None) in (Sequence, Mapping):
        return _StoredItems(file, kind.__args__[-1], path)
    return _opened(file, kind.__args__[0], path) if file.has(path) else None  # it is `X | None`


_fields_of = functools.cache(typing.get_type_hints)
