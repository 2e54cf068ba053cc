"""Compression and archives, told by their content and read as streams. Nothing is ever unpacked to disk."""

import bz2
import codecs
import contextlib
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, cast

import pyarrow as pa
from isal import igzip, isal_zlib

from hotset.schemas import storage
from hotset.schemas.errors import InputError, StoreError

Stream = io.BufferedReader

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
    "tar": rb".{257}ustar(\x0000|  \x00)",
}
_ANY_MAGIC = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), magic) for name, magic in _MAGIC.items()), re.DOTALL)
_DECOMPRESS: dict[str, Callable[[Any], Any]] = {
    "gzip": lambda file: igzip.IGzipFile(fileobj=file),
    "zstd": lambda file: pa.CompressedInputStream(file, "zstd"),
    "bz2": bz2.BZ2File,
    "xz": lzma.LZMAFile,
}
_DAMAGE: Any = (
    EOFError,
    OSError,
    UnicodeError,
    isal_zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


codecs.register_error("hotset-mark", lambda error: ("\udc80", cast(UnicodeDecodeError, error).end))


def as_utf8(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """What does not fit the encoding comes out as bytes that are no UTF-8, so that it fails in its own line."""
    return (text.encode(errors="surrogatepass") for text in codecs.iterdecode(pieces, encoding, "hotset-mark"))


class Adapter(io.RawIOBase):
    """Makes a raw stream of anything with a `read`."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._left = self._left or memoryview(self._read(len(buffer)))
        size = min(len(buffer), len(self._left))
        buffer[:size] = self._left[:size]
        self._left = self._left[size:]
        return size


def buffered(read: Callable[[int], bytes]) -> Stream:
    return io.BufferedReader(Adapter(read), 1 << 16)


def rejoined(start: bytes, rest: Stream) -> Stream:
    """A stream with what was read from it put back."""
    unread = [start]
    return buffered(lambda size: unread.pop() if unread else rest.read(size))


class _ForwardOnly:
    """As much of a file as tarfile needs to go through it once. Its own mode for streams copies each byte thrice."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._position = 0

    def seekable(self) -> bool:
        return False

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        content = self._stream.read(size)
        self._position += len(content)
        return content

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a member starts before the last one ends")
        while self._position < position and self.read(min(position - self._position, 1 << 20)):
            pass


def container_of(stream: Stream) -> str | None:
    found = _ANY_MAGIC.match(stream.peek(512))
    return found.lastgroup if found else None


def decompressed(file: Any) -> tuple[Stream, list[str]]:
    """A file without its layers of compression, and their names."""
    stream = buffered(file.read)
    layers = list[str]()
    while (layer := container_of(stream)) in _DECOMPRESS and len(layers) < 3:
        stream = buffered(_DECOMPRESS[layer](stream).read)
        layers.append(layer)
    return stream, layers


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever a damaged container raises into an error that names it."""
    try:
        yield
    except StoreError:
        raise
    except (FileNotFoundError, PermissionError) as error:
        raise InputError(f"{name} cannot be read: {error}.") from error
    except _DAMAGE as error:
        raise InputError(f"{name} is cut off or damaged ({error}). Download or copy it again.") from error


def members(location: str, only: int | None = None) -> Generator[tuple[int, str, Any, list[str]], None, None]:
    """Each member's index, name, raw stream and containers. A file that is no archive has one, named ""."""
    with storage.open_read(location) as file:
        stream, layers = decompressed(file)
        kind = container_of(stream)
        if kind == "zip" and not layers:
            yield from _zip_members(location, file, only)
        elif kind == "tar":
            with tarfile.TarFile(fileobj=cast(Any, _ForwardOnly(stream))) as archive:
                for index, entry in enumerate(archive):
                    if entry.islnk() or entry.issym():
                        raise InputError(f"{location} holds a link, {entry.name}. Unpack it, and name the logs.")
                    if entry.isfile() and only in (None, index):
                        yield index, entry.name, archive.extractfile(entry), [*layers, "tar"]
                ended = archive.fileobj.tell() - archive.offset >= tarfile.BLOCKSIZE
            # tarfile takes a missing or damaged header for the end, and gzip's checksum comes last.
            if not ended or any(rest.strip(b"\0") for rest in iter(lambda: stream.read(1 << 20), b"")):
                raise tarfile.ReadError("it does not end as a tar archive does")
        else:
            yield 0, "", stream, layers


def _zip_members(location: str, file: Any, only: int | None) -> Iterator[tuple[int, str, Any, list[str]]]:
    with zipfile.ZipFile(file) as archive:
        if "xl/workbook.xml" in archive.namelist():
            raise InputError(f"{location} is an Excel workbook. Save it as CSV, with the ids as text.")
        for index, entry in enumerate(archive.infolist()):
            if not entry.is_dir() and only in (None, index):
                try:
                    member = archive.open(entry)
                except RuntimeError as error:  # encrypted, or compressed in a way that Python lacks
                    raise InputError(f"{location} cannot be streamed: {error}. Unpack it first.") from error
                yield index, entry.filename, member, ["zip"]
