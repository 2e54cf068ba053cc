"""Files by local path or fsspec URL. Local files skip fsspec, which is slow to import and to open with."""

import contextlib
import contextvars
import io
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, cast

from hotset.schemas.errors import SettingsError, StoreError

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]
Watcher = Callable[[str], Callable[[Any], None]]
"""Is told of each new file, and returns the function that is then shown the file's bytes, in order."""

_BLOCK_BYTES = 8 << 20
_REMOVING_THREADS = 16
_watcher: contextvars.ContextVar[Watcher | None] = contextvars.ContextVar("watcher", default=None)


def locate(path: PathLike) -> str:
    """A URL or an absolute path: a name that means the same in any working directory."""
    text = re.sub(r"^(file|local):(//|(?=/))", "", os.fspath(path))
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def resolve(path: PathLike) -> str:
    """Like `locate`, and through symbolic links."""
    location = locate(path)
    return os.path.realpath(location) if is_local(location) else location


def identity(location: str) -> object:
    """The same for all names of one file: its links, or `s3a://` for `s3://`."""
    if not is_local(location):
        store = filesystem(location)
        return store.kind, posixpath.normpath(store._strip_protocol(location))
    if not os.path.exists(location):
        return location
    status = os.stat(location)
    return status.st_dev, status.st_ino or os.path.realpath(location)


def is_local(location: str) -> bool:
    return "://" not in location


def filesystem(url: str) -> Any:
    """fsspec's file system for a URL, whose methods fail with a StoreError."""
    import fsspec

    try:
        # Other processes write beside us, so a cached listing would lie.
        return _Store(url, fsspec.core.url_to_fs(url, use_listings_cache=False)[0])
    except (ImportError, ValueError) as error:
        raise SettingsError(f"{url}: {error}. For S3, install hotset with its [s3] extra.") from error


class _Store:
    def __init__(self, url: str, store: Any) -> None:
        self._url = url
        self._store = store
        self.kind = type(store).__name__

    def __getattr__(self, method: str) -> Any:
        return _plain_failures(self._url)(getattr(self._store, method))


@contextlib.contextmanager
def _plain_failures(url: str) -> Iterator[None]:
    """A store's own failures, such as missing credentials or a lost connection, have no common base."""
    try:
        yield
    except (FileNotFoundError, FileExistsError):
        raise
    except Exception as error:
        raise StoreError(f"{url} cannot be reached: {str(error).rstrip('.') or type(error).__name__}.") from error


class _RemoteFile(io.RawIOBase):
    """An open file of a store, any call on which may be a request that fails."""

    def __init__(self, url: str, file: Any) -> None:
        self._url = url
        self._file = file

    def readable(self) -> bool:
        return bool(self._file.readable())

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _plain_failures(self._url):
            return int(self._file.readinto(memoryview(buffer).cast("B")))

    def readall(self) -> bytes:
        with _plain_failures(self._url):
            return bytes(self._file.read())

    def close(self) -> None:
        self._file.close()
        super().close()


class _NewFile(io.RawIOBase):
    """Hands each piece to `write`, and shows it to the watcher."""

    def __init__(self, location: str, write: Callable[[Any], object]) -> None:
        self._write = write
        self._show = _watch(location)
        self._size = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, piece: Any) -> int:
        self._write(piece)
        self._show(piece)
        size = memoryview(piece).nbytes
        self._size += size
        return size


@contextlib.contextmanager
def watching_writes(watcher: Watcher | None) -> Iterator[None]:
    """Show a watcher all that this thread writes."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def _watch(location: str) -> Callable[[Any], None]:
    watcher = _watcher.get()
    return watcher(location) if watcher else lambda _: None


def open_read(location: str, *, read_ahead: bool = True) -> BinaryIO:
    if is_local(location):
        return open(location, "rb", buffering=-1 if read_ahead else 0)
    cache = {"block_size": _BLOCK_BYTES} if read_ahead else {"cache_type": "none"}
    file = _RemoteFile(location, filesystem(location).open(location, "rb", **cache))
    return cast(BinaryIO, io.BufferedReader(file) if read_ahead else file)


@contextlib.contextmanager
def open_write(location: str) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all."""
    with _drafting(location) if is_local(location) else _uploading(location) as write:
        yield cast(BinaryIO, _NewFile(location, write))


@contextlib.contextmanager
def _drafting(path: str) -> Iterator[Callable[[Any], object]]:
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        os.makedirs(folder, exist_ok=True)
    draft = f"{folder}/.{os.urandom(16).hex()}.tmp"
    try:
        with open(draft, "wb") as file:
            yield file.write
        os.replace(draft, path)
    except BaseException:
        remove_file(draft)
        raise


@contextlib.contextmanager
def _uploading(url: str) -> Iterator[Callable[[Any], object]]:
    upload = filesystem(url).open(url, "wb", autocommit=False, block_size=_BLOCK_BYTES)
    try:
        yield _plain_failures(url)(upload.write)
        with _plain_failures(url):
            upload.close()
            upload.commit()
    except BaseException:
        # A store that is down cannot drop the parts either, and the first failure is the one to tell.
        with contextlib.suppress(Exception):
            upload.close()
        with contextlib.suppress(Exception):
            upload.discard()
        raise


def read(location: str) -> bytes:
    if is_local(location):
        return Path(location).read_bytes()
    return cast(bytes, filesystem(location).cat_file(location))


def write(location: str, content: bytes | memoryview) -> None:
    if is_local(location):
        with open_write(location) as file:
            file.write(content)
        return
    filesystem(location).pipe_file(location, bytes(content))
    _watch(location)(content)


def write_pieces(location: str, pieces: Sequence[Any]) -> None:
    with open_write(location) as file:
        for piece in pieces:
            file.write(piece)


def exists(location: str) -> bool:
    if is_local(location):
        return os.path.exists(location)
    return bool(filesystem(location).exists(location))


def is_folder(location: str) -> bool:
    if is_local(location):
        return os.path.isdir(location)
    return bool(filesystem(location).isdir(location))


def list_folder(folder: str) -> dict[str, bool]:
    """Each name in a folder, and whether it is a folder too. One that cannot be listed is an OSError."""
    if is_local(folder):
        with os.scandir(folder) as entries:
            return {entry.name: entry.is_dir() for entry in entries}
    store = filesystem(folder)
    own = store._strip_protocol(folder).rstrip("/")
    found = {info["name"].rstrip("/"): info["type"] == "directory" for info in store.ls(folder, detail=True)}
    return {posixpath.basename(name): is_folder for name, is_folder in found.items() if name != own}


def list_files(folder: str) -> dict[str, int]:
    """The size of each file below a folder, by relative path. A folder that is not there is empty."""
    if is_local(folder):
        paths = (os.path.join(root, name) for root, _, names in os.walk(folder, followlinks=True) for name in names)
        start = len(os.path.join(folder, ""))
        return {path[start:]: os.path.getsize(path) if os.path.exists(path) else 0 for path in paths}
    store = filesystem(folder)
    prefix = store._strip_protocol(folder) + "/"
    found = store.find(folder, detail=True).items()
    return {
        name.removeprefix(prefix): info["size"]
        for name, info in found
        if name.startswith(prefix) and not name.endswith("/")
    }


def remove_file(location: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(location) if is_local(location) else filesystem(location).rm_file(location)


def remove_folder(folder: str) -> None:
    """File by file: a store's `rm` takes every name as a glob, and a disk frees the pages of several files at once."""
    with ThreadPoolExecutor(_REMOVING_THREADS) as pool:
        list(pool.map(remove_file, [f"{folder}/{name}" for name in list_files(folder)]))
    if is_local(folder) and os.path.exists(folder):
        shutil.rmtree(folder)
