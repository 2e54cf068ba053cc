"""Receipts: what a task returned, and a checksum of each file that it wrote.

A receipt counts only while it and its files are as they were written, so damage costs a task and never reaches
a result. Checksums are taken from the bytes on their way out. Files are read back only by a later attempt.
"""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from isal.isal_zlib import crc32

from hotset.schemas import records, storage

Result = TypeVar("Result")

_READ_BYTES = 8 << 20


@dataclass(frozen=True)
class Receipt(Generic[Result]):
    """`files` holds checksums by location. `checksum` covers all of the receipt, and so its files too."""

    result: Result
    files: dict[str, int]
    checksum: int


def save(location: str, result: Result, files: dict[str, int], basis: str = "") -> Receipt[Result]:
    """`basis` names whatever else the task was built on. The receipt holds for no other."""
    body = records.dumps({"result": result, "files": dict(sorted(files.items()))}).encode()
    checksum = _checksum(location, basis, body)
    with storage.watching_writes(None):
        storage.write(location, b"%d\n%b" % (checksum, body))
    return Receipt(result, files, checksum)


def load(location: str, kind: type[Result], basis: str = "") -> Receipt[Result] | None:
    """None if it is missing, damaged, or of another basis. Its files are still to be checked."""
    try:
        stated, _, body = storage.read(location).partition(b"\n")
    except FileNotFoundError:
        return None
    checksum = _checksum(location, basis, body)
    if stated != b"%d" % checksum:
        return None
    try:
        saved = json.loads(body)
        return Receipt(records.restore(kind, saved["result"]), saved["files"], checksum)
    except ValueError:  # a checkout of the same version, but with other records, wrote it
        return None


def is_intact(location: str, checksum: int) -> bool:
    found = 0
    try:
        with storage.open_read(location) as file:
            while piece := file.read(_READ_BYTES):
                found = crc32(piece, found)
    except FileNotFoundError:
        return False
    return found == checksum


@contextlib.contextmanager
def noting_files(files: dict[str, int]) -> Iterator[None]:
    """Enter into `files` the checksum of each file that this thread writes."""

    def begin(location: str) -> Callable[[Any], None]:
        def add(piece: Any) -> None:
            files[location] = crc32(piece, files[location])

        files[location] = 0
        return add

    with storage.watching_writes(begin):
        yield


def _checksum(location: str, basis: str, body: bytes) -> int:
    return crc32(body, crc32(json.dumps([location, basis]).encode()))
