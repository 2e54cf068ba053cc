"""--cold-storage: records in a memory-mapped file, so that the system keeps in memory only what it has room for.

The file is working space. It has no name, so it goes when its process does, however that ends; and a checkpoint
copies rows out of it, so none depends on it. Its space is reserved at the start, so runs can share a folder.

To write a row back where it lay would dirty a whole page for it, and the disk would have to take all those pages. So
the file has spare places, and a cursor goes round it and puts each row that comes back into the next free one. The
place that the row leaves is then free. Reads are scattered, and writes are in order.

Those writes go past the mapping, a stretch at a time. Through it, each page that the disk has taken would fault again.
"""

import errno
import itertools
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from hotset.schemas.compiling import compiled
from hotset.schemas.memory import spare_records
from hotset.trainer import host, intrinsics
from hotset.trainer.errors import RunError, writing

_SAMPLED_ROWS = 128
_AHEAD_ROWS = 32
_STRETCH_BYTES = 1 << 20
_PAGE_BYTES = mmap.PAGESIZE
_WILL_NEED = mmap.MADV_WILLNEED
_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.int64, numba.int64, numba.int32))
_mincore = numba.types.ExternalFunction("mincore", numba.int32(numba.int64, numba.int64, numba.int64))


class MappedRecords:
    """`records`, and the place in them of each of so many rows."""

    def __init__(self, folder: Path, rows: int, width: int) -> None:
        places = rows + spare_records(rows)
        size = 4 * places * width
        self._folder = folder
        self._size = size
        with writing(f"--cold-storage {folder}"):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        try:
            os.posix_fallocate(self._file.fileno(), 0, size)  # a full disk under a mapping would kill the process
            self.records = np.frombuffer(mmap.mmap(self._file.fileno(), size), np.float32).reshape(places, width)
        except OSError as error:
            raise self._cannot_hold(error) from error
        place_type: Any = np.uint32 if places <= 1 << 32 else np.uint64
        self._places = np.arange(rows, dtype=place_type)
        self._taken = np.packbits(np.repeat([True, False], [rows, places - rows]), bitorder="little")
        self._cursor = rows

    def find(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return _look_up(self._places, rows)

    def replace(self, rows: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        """Give distinct rows new places, and write their whole records there."""
        places = np.empty(len(rows), np.int64)
        self._cursor = _move(self._places, self._taken, len(self.records), self._cursor, rows, places)
        laps = np.flatnonzero(places[1:] < places[:-1]) + 1
        try:
            for lap in zip(np.split(places, laps), np.split(records, laps), strict=True):
                self._write_lap(*lap)
        except OSError as error:
            raise self._cannot_hold(error) from error

    def _cannot_hold(self, error: OSError) -> RunError:
        return RunError(
            f"--cold-storage {self._folder} cannot hold {self._size / 2**30:,.1f} GiB of rows: {error.strerror}. "
            "Make room there, or choose another folder."
        )

    def _write_lap(self, places: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        """`places` ascend, so no two threads' stretches overlap."""
        host.spread(lambda share: self._write_stretches(places[share], records[share]), len(places))

    def _write_stretches(self, places: NDArray[np.int64], records: NDArray[np.float32]) -> None:
        """A stretch keeps the records that lie between the new ones."""
        record_bytes = self.records.strides[0]
        firsts = np.flatnonzero(np.diff(places * record_bytes // _STRETCH_BYTES, prepend=-1))
        for first, end in itertools.pairwise([*firsts, len(places)]):
            start, stop = places[first], places[end - 1] + 1
            stretch = records[first:end]
            if len(stretch) < stop - start:
                stretch = self.records[start:stop].copy()
                stretch[places[first:end] - start] = records[first:end]
            if os.pwrite(self._file.fileno(), stretch.data, start * record_bytes) < stretch.nbytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@compiled
def _look_up(places: NDArray[np.unsignedinteger], rows: NDArray[np.int64]) -> NDArray[np.int64]:
    found = np.empty(len(rows), np.int64)
    for i, row in enumerate(rows):
        intrinsics.prefetch_row(places, rows[min(i + _AHEAD_ROWS, len(rows) - 1)])
        found[i] = places[row]
    return found


@compiled
def _move(
    places: NDArray[np.unsignedinteger],
    taken: NDArray[np.uint8],
    end: int,
    cursor: int,
    rows: NDArray[np.int64],
    new: NDArray[np.int64],
) -> int:
    """`taken` has a bit for each place up to `end`. Returns the cursor."""
    for i, row in enumerate(rows):
        intrinsics.prefetch_row(places, rows[min(i + 2 * _AHEAD_ROWS, len(rows) - 1)])
        intrinsics.prefetch_row(taken, np.int64(places[rows[min(i + _AHEAD_ROWS, len(rows) - 1)]]) >> 3)
        old = np.int64(places[row])
        taken[old >> 3] ^= 1 << (old & 7)
        while taken[cursor >> 3] >> (cursor & 7) & 1:
            cursor = cursor + 1 if cursor + 1 < end else 0
        taken[cursor >> 3] |= 1 << (cursor & 7)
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
