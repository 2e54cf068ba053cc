"""Where a command may write. A dataset's folder may hold its user's files, but not among or over its own."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, HotsetError, SettingsError

_OWN_FOLDERS = (*layout.SPLITS, layout.VOCABULARY, layout.JOINS)
_OWN_FILES = (layout.MANIFEST, layout.CARD, layout.COVERAGE_JSON, layout.COVERAGE_HTML, layout.REJECTED)


def check_outside_datasets(path: storage.PathLike, option: str = "--out") -> None:
    """Refuse a file or folder that would lie among the shards or vocabulary of any dataset, or replace its files."""
    for location in {storage.locate(path), storage.resolve(path)}:
        for own in (*_OWN_FOLDERS, *_OWN_FILES):
            dataset = f"{location}/"
            while f"/{own}/" in dataset:
                dataset = dataset.rpartition(f"/{own}/")[0] + "/"
                if _has_manifest(dataset):
                    raise SettingsError(
                        f"{option} {path} would write into {dataset}{own}, which is part of a dataset. "
                        "Choose another place."
                    )


def local_folder(path: storage.PathLike) -> Path:
    location = storage.locate(path)
    if not storage.is_local(location):
        raise SettingsError(f"{path} is a URL, but this must be a local folder.")
    return Path(location)


def output_folder(path: storage.PathLike, option: str = "--out") -> Path:
    folder = local_folder(path)
    check_outside_datasets(path, option)
    return folder


@contextlib.contextmanager
def locked(file: storage.PathLike, what: object, busy: type[HotsetError] = DatasetError) -> Iterator[None]:
    """Keep other runs from `what`. The lock dies with the process. Its file goes after use, as does an empty folder."""
    import filelock  # it imports asyncio, which readers of a dataset need not wait for

    path = Path(file)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path).acquire(blocking=False)
    except filelock.Timeout:
        raise busy(f"Another run is writing to {what}. Wait for it, stop it, or choose another --out.") from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # while it is held: filelock takes no lock on a file that is gone
            with contextlib.suppress(OSError):
                path.parent.rmdir()


def _has_manifest(folder: str) -> bool:
    """Other programs write a manifest.json too."""
    try:
        return not folder.endswith("://") and b'"id_space"' in storage.read(folder + layout.MANIFEST)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False
