"""Files by local path or fsspec URL. Local files skip fsspec, which is slow to import and to open with."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, cast

from hotset.schemas.errors import SettingsError

PathLike = str | os.PathLike[str]


def locate(path: PathLike) -> str:
    """A URL or an absolute path: a name that means the same in any working directory."""
    text = os.fspath(path).removeprefix("file://")
    return os.path.abspath(os.path.expanduser(text)) if is_local(text) else text.rstrip("/")


def resolve(path: PathLike) -> str:
    """Like `locate`, and through symbolic links."""
    location = locate(path)
    return os.path.realpath(location) if is_local(location) else location


def is_local(location: str) -> bool:
    return "://" not in location


def filesystem(url: str) -> Any:
    import fsspec

    try:
        # Other processes write beside us, so a cached listing would lie.
        return fsspec.core.url_to_fs(url, use_listings_cache=False)[0]
    except (ImportError, ValueError) as error:
        raise SettingsError(f"{url}: {error}. For S3, install hotset with its [s3] extra.") from error


@contextlib.contextmanager
def _reaching(url: str) -> Iterator[Any]:
    """A store's own failures, such as missing credentials, have no common base. They become OSErrors."""
    store = filesystem(url)
    try:
        yield store
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{url} cannot be reached: {error}") from error


def open_read(location: str, *, read_ahead: bool = True) -> BinaryIO:
    if is_local(location):
        return open(location, "rb", buffering=-1 if read_ahead else 0)
    cache = {"block_size": 8 << 20} if read_ahead else {"cache_type": "none"}
    with _reaching(location) as store:
        return cast(BinaryIO, store.open(location, "rb", **cache))


@contextlib.contextmanager
def open_write(location: str) -> Iterator[BinaryIO]:
    """A file that appears whole or not at all."""
    if not is_local(location):
        upload = filesystem(location).open(location, "wb", autocommit=False, block_size=8 << 20)
        try:
            with upload:
                yield upload
        except BaseException:
            upload.discard()
            raise
        upload.commit()
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read(location: str) -> bytes:
    if is_local(location):
        return Path(location).read_bytes()
    with _reaching(location) as store:
        return cast(bytes, store.cat_file(location))


def write(location: str, content: bytes | memoryview) -> None:
    if is_local(location):
        with open_write(location) as file:
            file.write(content)
        return
    with _reaching(location) as store:
        store.pipe_file(location, bytes(content))


def exists(location: str) -> bool:
    if is_local(location):
        return os.path.exists(location)
    with _reaching(location) as store:
        return bool(store.exists(location))


def is_folder(location: str) -> bool:
    if is_local(location):
        return os.path.isdir(location)
    with _reaching(location) as store:
        return bool(store.isdir(location))


def list_files(folder: str) -> dict[str, int]:
    """The size of each file below a folder, by relative path. A folder that is not there is empty."""
    if is_local(folder):
        paths = (Path(root, name) for root, _, names in os.walk(folder, followlinks=True) for name in names)
        return {str(p.relative_to(folder)): p.stat().st_size if p.exists() else 0 for p in paths}
    with _reaching(folder) as store:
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
    if not exists(folder):
        return
    if is_local(folder):
        shutil.rmtree(folder)
    else:
        filesystem(folder).rm(folder, recursive=True)
