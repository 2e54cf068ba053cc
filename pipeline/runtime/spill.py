"""Scratch files of named arrays, of which a reader can fetch any slice, on a disk or an object store alike.

A file is the length of its header, the header with a line for each array, and the arrays. Arrow IPC would
need a record batch for every slice, and there are a thousand to a table.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline import values
from hotset.schemas import storage
from hotset.schemas.errors import HotsetError, printable

_OFFSETS = ".offsets"
_TEXT = "text"


class LostSpill(HotsetError):
    def __init__(self, location: str) -> None:
        super().__init__(location)
        self.location = location

    def __str__(self) -> str:
        return f"The scratch file {printable(self.location)} is missing or damaged. Run the same command again."


def write_spill(location: str, arrays: Mapping[str, values.Values]) -> None:
    """Save one-dimensional NumPy arrays, and Arrow arrays of strings."""
    flat = {}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            flat[name] = np.ascontiguousarray(array)
        else:
            flat[name + _OFFSETS], flat[name] = values.text_buffers(array)
    lines = []
    position = 0
    for name, array in flat.items():
        flat[name] = stored = _narrowed(array)
        kind = _TEXT if name + _OFFSETS in flat else array.dtype.str
        lines.append(f"\n{name} {kind} {stored.dtype.str} {position} {len(array)}")
        position += stored.nbytes
    header = "".join([*lines, "\n"]).encode()
    with storage.open_write(location) as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for array in flat.values():
            file.write(array.data.cast("B"))


def _narrowed(array: values.Values) -> values.Values:
    """Most 64-bit keys, counts and links fit a half or an eighth of their type."""
    if array.dtype.kind not in "iu" or array.itemsize <= 2 or (array.dtype.kind == "i" and array.min(initial=0) < 0):
        return array
    return array.astype(np.min_scalar_type(array.max(initial=0)), copy=False)


class Spill:
    def __init__(self, location: str) -> None:
        self._location = location
        try:
            self._file: Any = storage.open_read(location, read_ahead=False)
            size = int.from_bytes(self._file.read(8), "little")
            self._header: str = self._file.read(min(size, 1 << 26)).decode()
        except (FileNotFoundError, ValueError) as error:
            raise LostSpill(self._location) from error
        self._start = 8 + size

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __contains__(self, name: str) -> bool:
        return f"\n{name} " in self._header

    def read(self, name: str, start: int = 0, stop: int | None = None, *, widen: bool = True) -> values.Values:
        """Unless `widen`, integers keep their narrow stored type, for a caller who copies them anyway."""
        if (line := self._header.find(f"\n{name} ")) < 0:
            raise LostSpill(self._location)
        dtype, stored, position, length = self._header[line : self._header.index("\n", line + 1)].split()[1:]
        if dtype == _TEXT:
            offsets = self.read(name + _OFFSETS, start, None if stop is None else stop + 1)
            return values.texts_from(offsets - offsets[0], self._fetch(stored, int(position), offsets[0], offsets[-1]))
        array = self._fetch(stored, int(position), start, int(length) if stop is None else stop)
        return array.astype(dtype) if widen and dtype != stored else array

    def _fetch(self, stored: str, position: int, start: int, stop: int) -> NDArray[Any]:
        array = np.empty(int(stop) - int(start), stored)
        self._file.seek(self._start + position + int(start) * array.itemsize)
        done = self._file.readinto(array)
        while done < array.nbytes:
            if not (size := self._file.readinto(array.view(np.uint8)[done:])):
                raise LostSpill(self._location)
            done += size
        return array


@dataclass(frozen=True)
class Spills:
    """The files of one step, one for each task. A stage returns this, and whoever holds it can read or discard them."""

    scratch: str
    step: str

    @property
    def folder(self) -> str:
        return f"{self.scratch}/{self.step}.spills"

    @property
    def discard_mark(self) -> str:
        return f"{self.scratch}/{self.step}.discarded"

    def location(self, index: int) -> str:
        return f"{self.folder}/{index}.spill"

    def open(self, index: int) -> Spill:
        return Spill(self.location(index))

    def write(self, index: int, arrays: Mapping[str, values.Values]) -> None:
        write_spill(self.location(index), arrays)
