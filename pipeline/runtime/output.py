"""Where a dataset is built, and how it takes its place without harm to what was there."""

import contextlib
import os
import posixpath
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

import filelock

from hotset.pipeline.settings import fingerprint
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.manifest import Manifest

_CLAIM = ".hotset-claim"
_REPORTS = (layout.CARD, layout.COVERAGE_JSON, layout.COVERAGE_HTML, layout.REJECTED)


def work_folder(out: str) -> str:
    parent, name = posixpath.split(out)
    return f"{parent.rstrip('/')}/.{name}.hotset-work"


@contextlib.contextmanager
def locked(folder: str, what: str) -> Iterator[None]:
    """Hold a local folder for this process alone. The lock dies with the process, and goes with an empty folder."""
    path = Path(folder, "lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(path, fallback_to_soft=False).acquire(blocking=False)
    except filelock.Timeout:
        raise DatasetError(f"Another run is writing {what}. Wait for it, or stop it.") from None
    with held:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)  # while it is held: filelock takes no lock on a file that is gone
            with contextlib.suppress(OSError):
                path.parent.rmdir()


def finished_dataset(out: str, identity: str, *, overwrite: bool) -> Manifest | None:
    """The dataset at `out` if it is the one asked for, None if one may be built there, or else an error."""
    if overwrite and not storage.is_local(out):
        raise SettingsError(
            f"--overwrite is refused for {out}: an object store cannot swap datasets. Choose a new --out."
        )
    if not storage.exists(f"{out}/{layout.MANIFEST}"):
        _check_vacant(out, identity)
        return None
    manifest = Manifest.load(out)
    if overwrite:
        return None
    way_out = "Add --overwrite to replace it, or choose" if storage.is_local(out) else "Choose"
    if manifest.fingerprint != identity:
        raise DatasetError(f"{out} already holds a dataset, from other inputs or settings. {way_out} another --out.")
    if fault := _first_fault(out, manifest):
        raise DatasetError(f"{out} is damaged: {fault}. {way_out} another --out.")
    return manifest


def check_replaceable(out: str) -> None:
    if os.path.ismount(out) or Path.cwd().is_relative_to(out):
        raise SettingsError(
            f"{out} is a mount point or holds the working directory, so a finished dataset cannot be moved "
            f"into its place. Use a folder inside it, such as --out {out.rstrip('/')}/dataset."
        )


def claim(out: str, identity: str) -> None:
    """Object stores have no locks. The first run claims the prefix, and then only its twins may write there."""
    location = f"{out}/{_CLAIM}"
    if not storage.exists(location):
        with contextlib.suppress(FileExistsError):
            storage.filesystem(out).pipe_file(location, identity.encode(), mode="create")
    _check_vacant(out, identity)


def seal(folder: str, manifest: Manifest) -> None:
    """Write the manifest, once everything that it lists is there."""
    if fault := _first_fault(folder, manifest):
        raise DatasetError(f"{folder} was changed during the run: {fault}. Run again.")
    if storage.is_local(folder):
        for name in storage.list_files(folder).keys() - _own_files(manifest):
            os.remove(f"{folder}/{name}")  # the drafts of tasks that were killed
    manifest.save(folder)


def swap(build: str, out: str) -> None:
    if os.path.exists(f"{out}/{layout.MANIFEST}"):
        os.rename(out, f"{work_folder(out)}/old")
    try:
        os.rename(build, out)  # replaces nothing but an empty folder
    finally:
        finish_swap(out)


def finish_swap(out: str) -> None:
    """Complete or undo a swap that was cut short. Files that hotset did not write move to the new dataset."""
    old = Path(work_folder(out), "old")
    if not old.exists():
        return
    if not os.path.exists(f"{out}/{layout.MANIFEST}"):
        old.rename(out)
        return
    if (old / layout.MANIFEST).exists():
        for name in _own_files(Manifest.load(old)):
            (old / name).unlink(missing_ok=True)
            for folder in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):
                    (old / folder).rmdir()
        (old / layout.MANIFEST).unlink()
    _merge(old, Path(out))


def run_folder(parent: str, *facts: object) -> str:
    return f"{parent}/run-{fingerprint(*facts)}"


def keep_only(parent: str, folders: Collection[str]) -> None:
    """Drop local work that was done for other inputs or settings."""
    for path in {*Path(parent).glob("run-*")} - {*map(Path, folders)} if storage.is_local(parent) else ():
        shutil.rmtree(path)


def _merge(old: Path, new: Path) -> None:
    for path in list(old.iterdir()):
        target = new / path.name
        if path.is_dir() and not path.is_symlink() and target.is_dir():
            _merge(path, target)
            continue
        while os.path.lexists(target):
            target = target.with_name(f"_{target.name}.kept")
        path.rename(target)
    old.rmdir()


def _own_files(manifest: Manifest) -> set[str]:
    reports = _REPORTS if any(source.rejected for source in manifest.inputs) else _REPORTS[:-1]
    return {*reports, *(file.path for file in (*manifest.shards, *manifest.vocabulary))}


def _first_fault(folder: str, manifest: Manifest) -> str | None:
    found = storage.list_files(folder)
    sizes = {file.path: file.bytes for file in (*manifest.shards, *manifest.vocabulary)}
    for name in sorted(_own_files(manifest)):
        if name not in found or found[name] != sizes.get(name, found[name]):
            return f"{name} is missing, or not of the size in the manifest"
    return None


def _check_vacant(out: str, identity: str) -> None:
    if storage.is_local(out):
        occupied = os.path.exists(out) and (not os.path.isdir(out) or bool(os.listdir(out)))
    elif storage.exists(f"{out}/{_CLAIM}"):
        if storage.read(f"{out}/{_CLAIM}") != identity.encode():
            raise DatasetError(
                f"{out} is claimed by a run with other inputs or settings. Finish that run, delete what is "
                "there, or choose another --out."
            )
        occupied = False
    else:
        occupied = bool(storage.list_files(out))
    if occupied:
        raise DatasetError(f"{out} is not empty, and not a dataset, so hotset leaves it alone. Choose another --out.")
