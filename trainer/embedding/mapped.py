"""--cold-storage: records in a memory-mapped file, so that the system keeps in memory only what it has room for.

The file is working space. It has no name, so it goes when its process does, however that ends; and a checkpoint
copies rows out of it, so none depends on it.

To write a row back where it lay would dirty a whole page for it, and the disk would have to take all those pages. So
the file has spare places, and a cursor goes round it and puts each row that comes back into the next free one. The
place that the row leaves is then free. Reads are scattered, and writes are in order.
"""

import fcntl
import math
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from hotset.schemas.compiling import compiled
from hotset.schemas.memory import spare_records
from hotset.trainer import intrinsics
from hotset.trainer.errors import RunError

_SAMPLED_ROWS = 128
_AHEAD_ROWS = 32
_PAGE_BYTES = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.int64, numba.int64, numba.int32))
_mincore = numba.types.ExternalFunction("mincore", numba.int32(numba.int64, numba.int64, numba.int64))


class ColdFolder:
    """Holds a rank's place in a folder against other runs, until it is closed or its process dies."""

    def __init__(self, folder: Path, id_space: str, rank: int = 0) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._mark = (folder / f"hotset-rank-{rank}.lock").open("a+b", buffering=0)
            weakref.finalize(self, self._mark.close)
            fcntl.flock(self._mark, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._mark.seek(0)
            before = self._mark.read()
            if not before:
                self._mark.write(id_space.encode())
        except BlockingIOError:
            raise RunError(f"Another run keeps its rows in {folder}. Choose another --cold-storage.") from None
        except OSError as error:
            raise RunError(f"--cold-storage {folder} cannot be written: {error.strerror}.") from error
        if before and before != id_space.encode():
            self.close()
            raise RunError(
                f"--cold-storage {folder} is left from another dataset. Choose another folder, or remove the "
                "hotset-rank-*.lock files in it: no checkpoint needs them."
            )

    def close(self) -> None:
        self._mark.close()

    def zeros(self, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """Its space is reserved now, since a full disk under a mapping would kill the process."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            with tempfile.TemporaryFile(dir=self._folder) as file:
                os.posix_fallocate(file.fileno(), 0, size)
                mapping = mmap.mmap(file.fileno(), size)
        except OSError as error:
            raise RunError(
                f"--cold-storage {self._folder} cannot hold {size / 2**30:,.1f} GiB of rows: {error.strerror}. "
                "Make room there, or choose another folder."
            ) from error
        return np.frombuffer(mapping, dtype).reshape(shape)


class MappedRecords:
    """`records`, and the place in them of each of so many rows."""

    def __init__(self, folder: ColdFolder, rows: int, width: int) -> None:
        self.records = folder.zeros((rows + spare_records(rows), width), np.float32)
        self._places = folder.zeros((rows,), np.int64)
        self._taken = folder.zeros((len(self.records),), bool)
        self._cursor = rows
        _lay_in_order(self._places, self._taken)

    def find(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Their places, whose pages are then on their way."""
        places = _look_up(self._places, rows)
        ask_ahead(self.records, places)
        return places

    def move(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """New places for distinct rows, whose whole records the caller must write there."""
        places = np.empty(len(rows), np.int64)
        self._cursor = _move(self._places, self._taken, self._cursor, rows, places)
        return places


@compiled
def _lay_in_order(places: NDArray[np.int64], taken: NDArray[np.bool_]) -> None:
    for row in range(len(places)):
        places[row] = row
        taken[row] = True


@compiled
def _look_up(places: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    found = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        intrinsics.prefetch_row(places, rows[min(i + _AHEAD_ROWS, len(rows) - 1)])
        found[i] = places[row]
    return found


@compiled
def _move(
    places: NDArray[np.int64], taken: NDArray[np.bool_], cursor: int, rows: NDArray[np.int64], new: NDArray[np.int64]
) -> int:
    for i, row in enumerate(rows):
        intrinsics.prefetch_row(places, rows[min(i + 2 * _AHEAD_ROWS, len(rows) - 1)])
        intrinsics.prefetch_row(taken, places[rows[min(i + _AHEAD_ROWS, len(rows) - 1)]])
        taken[places[row]] = False
        while taken[cursor]:
            cursor = cursor + 1 if cursor + 1 < len(taken) else 0
        taken[cursor] = True
        places[row] = new[i] = cursor
    return cursor


@compiled
def ask_ahead(records: NDArray[np.float32], places: NDArray[np.int64]) -> int:
    """Start to read all these records' pages at once, where faults would wait for each. Returns how many it asked for.

    That is a system call for each, so none is made if a sample of them is in memory.
    """
    first = np.int64(records.ctypes.data)
    size = records.strides[0]
    present = np.ones(1, np.uint8)
    for place in places[:: len(places) // _SAMPLED_ROWS + 1]:
        _mincore((first + place * size) // _PAGE_BYTES * _PAGE_BYTES, 1, np.int64(present.ctypes.data))
        if not present[0] & 1:
            _ask_for_each(first, size, places)
            return len(places)
    return 0


@compiled
def _ask_for_each(first: np.int64, size: int, places: NDArray[np.int64]) -> None:
    """`mmap.madvise`, without the GIL. Neighbours within one page, as a checkpoint reads them, take one call."""
    asked = (0, 0)
    for place in places:
        pages = ((first + place * size) // _PAGE_BYTES, (first + (place + 1) * size - 1) // _PAGE_BYTES + 1)
        if pages != asked:
            _madvise(pages[0] * _PAGE_BYTES, (pages[1] - pages[0]) * _PAGE_BYTES, np.int32(_WILL_NEED))
            asked = pages
