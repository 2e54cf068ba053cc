"""Spills: scratch files that hold a record of arrays, of which a reader can fetch any slice, from a disk or a store.

A record is a frozen dataclass. Each field is an `Array` or another record, perhaps None, or a sequence of those, or a
mapping from numbers to them. An opened spill is a record of the same class, whose arrays are read when they are sliced.

A file is the length of its header, the header with a line for each array, and the arrays. Integers take only as many
bits as their range needs. Arrow IPC would need a record batch for every slice, and there are a thousand to a table.
"""

import contextlib
import dataclasses
import functools
import typing
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from hotset.pipeline import packing, values
from hotset.schemas import storage
from hotset.schemas.errors import HotsetError, printable

Record = TypeVar("Record")

_TEXT = "text"
_OFFSETS = "offsets."


class Array(Protocol):
    """NumPy's numbers in one dimension, or Arrow's strings; or those in a spill."""

    def __getitem__(self, part: slice, /) -> Any: ...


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
    """An array as it is stored: `length` numbers of so many `bits` above `base`. At a `base` of -1 it is as it was."""

    dtype: str
    bits: int
    base: int
    length: int
    content: NDArray[np.uint8]


def write_spill(location: str, record: object) -> None:
    arrays = dict(_encode_all(record, ""))
    lines = []
    position = 0
    for path, array in arrays.items():
        lines.append(f"\n{path} {array.dtype} {array.bits} {array.base} {array.length} {position}")
        position += len(array.content)
    header = "".join([*lines, "\n"]).encode()
    with storage.open_write(location) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in arrays.values():
            if len(array.content):
                file.write(array.content.data)


def _encode_all(value: Any, path: str) -> Iterator[tuple[str, _Encoded]]:
    """A path has the names and numbers that lead to an array, each with a dot after it."""
    if isinstance(value, np.ndarray):
        yield path, _encode(np.ascontiguousarray(value))
    elif isinstance(value, pa.Array):
        offsets, text = values.text_buffers(value)
        yield path, _Encoded(_TEXT, 8, -1, len(text), text)
        yield path + _OFFSETS, _encode(offsets)
    elif value is not None:
        parts = vars(value) if dataclasses.is_dataclass(value) else value
        for name, part in parts.items() if isinstance(parts, Mapping) else enumerate(parts):
            yield from _encode_all(part, f"{path}{name}.")


def _encode(array: NDArray[Any]) -> _Encoded:
    if array.dtype.kind != "f" and len(array):
        least = int(array.min())
        bits = (int(array.max()) - least).bit_length()
        if bits <= packing.MOST_BITS:
            base = least % 2**64
            packed = np.empty(packing.packed_bytes(len(array), bits) + packing.SLACK, np.uint8)
            if bits:
                packing.pack(array.view(f"u{array.itemsize}"), np.uint64(base), bits, packed)
            return _Encoded(array.dtype.str, bits, base, len(array), packed[: -packing.SLACK])
    return _Encoded(array.dtype.str, 8 * array.itemsize, -1, len(array), array.view(np.uint8))


@contextlib.contextmanager
def open_spill(location: str, kind: type[Record]) -> Iterator[Record]:
    with contextlib.closing(_File(location)) as file:
        yield cast(Record, _opened(file, kind, ""))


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

    def has(self, path: str) -> bool:
        return f"\n{path}" in self._header

    def read(self, path: str, part: slice) -> values.Values:
        if (line := self._header.find(f"\n{path} ")) < 0:
            raise LostSpill(self._location)
        _, dtype, *numbers = self._header[line : self._header.index("\n", line + 1)].split()
        bits, base, length, position = map(int, numbers)
        if dtype == _TEXT:
            offsets = self.read(path + _OFFSETS, slice(part.start, None if part.stop is None else part.stop + 1))
            text = self._fetch(position + int(offsets[0]), int(offsets[-1] - offsets[0]))
            return values.texts_from(offsets - offsets[0], text)
        start, stop, _ = part.indices(length)
        first_byte, first_bit = divmod(start * bits, 8)
        content = self._fetch(position + first_byte, packing.packed_bytes(stop, bits) - first_byte)
        if base < 0:
            return content[: -packing.SLACK].view(dtype)
        array = np.empty(stop - start, dtype)
        packing.unpack(content, first_bit, np.uint64(base), bits, array.view(f"u{array.itemsize}"))
        return array

    def _fetch(self, position: int, size: int) -> NDArray[np.uint8]:
        """With slack at its end."""
        content = np.empty(size + packing.SLACK, np.uint8)
        self._file.seek(self._start + position)
        done = 0
        while done < size:
            if not (count := self._file.readinto(content[done:size])):
                raise LostSpill(self._location)
            done += count
        return content


class _StoredArray:
    def __init__(self, file: _File, path: str) -> None:
        self._file = file
        self._path = path

    def __getitem__(self, part: slice) -> values.Values:
        return self._file.read(self._path, part)


class _StoredItems:
    """A sequence or a mapping. It knows no length, and only the items that are asked for are opened."""

    def __init__(self, file: _File, kind: Any, path: str) -> None:
        self._file = file
        self._kind = kind
        self._path = path

    def __getitem__(self, number: int) -> Any:
        return _opened(self._file, self._kind, f"{self._path}{number}.")


def _opened(file: _File, kind: Any, path: str) -> Any:
    if kind in (Array, Any):
        return _StoredArray(file, path)
    if isinstance(kind, type):
        return kind(**{name: _opened(file, own, f"{path}{name}.") for name, own in _fields_of(kind).items()})
    if getattr(kind, "__origin__", None) in (Sequence, Mapping):
        return _StoredItems(file, kind.__args__[-1], path)
    return _opened(file, kind.__args__[0], path) if file.has(path) else None  # it is `X | None`


_fields_of = functools.cache(typing.get_type_hints)
