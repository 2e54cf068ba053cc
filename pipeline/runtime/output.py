"""Where a dataset is built, and how it takes its place without harm to what was there."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hotset.pipeline.settings import fingerprint
from hotset.schemas import layout, storage
from hotset.schemas.errors import DatasetError, SettingsError
from hotset.schemas.manifest import Manifest

_CLAIM = ".hotset-claim"
_REPORTS = (layout.CARD, layout.COVERAGE_JSON, layout.COVERAGE_HTML, layout.REJECTED)


@dataclass(frozen=True, kw_only=True)
class Product:
    """A kind of folder that a command makes. The file `index` is written last, and tells which files are its own.

    `load` reads that file from a folder, as a record with a `fingerprint` and a `save`. `own_files` takes the record,
    and gives each file's size, or None where it may change. The growths are its needs of disk over a dataset's.
    `outdated` says what is wrong with one of an earlier version, if none can be as this version would make it.
    """

    noun: str
    index: str
    load: Callable[[str], Any]
    own_files: Callable[[Any], dict[str, int | None]]
    growth: float = 1
    scratch_growth: float = 1
    outdated: str | None = None


def _dataset_files(manifest: Manifest) -> dict[str, int | None]:
    reports = _REPORTS if any(source.rejected for source in manifest.inputs) else _REPORTS[:-1]
    return dict.fromkeys(reports) | {file.path: file.bytes for file in manifest.files}


DATASET = Product(noun="a dataset", index=layout.MANIFEST, load=Manifest.load, own_files=_dataset_files)


def work_folder(out: str) -> str:
    parent, name = posixpath.split(out)
    return f"{parent.rstrip('/')}/.{name}.hotset-work"


def stored_product(out: str, product: Product, identity: str, *, overwrite: bool) -> Any:
    """The index at `out`, None if `identity` may be built there, or else an error."""
    if overwrite and not storage.is_local(out):
        raise SettingsError(
            f"--overwrite is refused for {out}: an object store cannot swap datasets. Choose a new --out."
        )
    if not storage.exists(f"{out}/{product.index}"):
        _check_vacant(out, product, identity)
        return None
    index = product.load(out)
    return None if overwrite else index


def check_whole(out: str, product: Product, index: Any) -> None:
    if fault := _first_fault(out, product, index):
        raise occupied(out, f"is damaged: {fault}")


def occupied(out: str, why: str) -> DatasetError:
    way_out = "Add --overwrite to replace it, or choose" if storage.is_local(out) else "Choose"
    return DatasetError(f"{out} {why}. {way_out} another --out.")


def check_replaceable(out: str) -> None:
    if os.path.ismount(out) or Path.cwd().is_relative_to(out):
        raise SettingsError(
            f"{out} is a mount point or holds the working directory, so a finished dataset cannot be moved "
            f"into its place. Use a folder inside it, such as --out {out.rstrip('/')}/dataset."
        )


def claim(out: str, product: Product, identity: str) -> None:
    """Object stores have no locks. The first run claims the prefix, and then only its twins may write there."""
    location = f"{out}/{_CLAIM}"
    if not storage.exists(location):
        with contextlib.suppress(FileExistsError):
            storage.filesystem(out).pipe_file(location, identity.encode(), mode="create")
    _check_vacant(out, product, identity)


def seal(folder: str, product: Product, index: Any) -> None:
    """Write the index, once everything that it lists is there."""
    if fault := _first_fault(folder, product, index):
        raise DatasetError(f"{folder} was changed during the run: {fault}. Run again.")
    if storage.is_local(folder):
        for name in storage.list_files(folder).keys() - product.own_files(index):
            os.remove(f"{folder}/{name}")  # the drafts of tasks that were killed
    index.save(folder)


def swap(build: str, out: str, product: Product) -> None:
    if os.path.exists(f"{out}/{product.index}"):
        os.rename(out, f"{work_folder(out)}/old")
    try:
        os.rename(build, out)  # replaces nothing but an empty folder
    finally:
        finish_swap(out, product)


def finish_swap(out: str, product: Product) -> None:
    """Complete or undo a swap that was cut short. Files that hotset did not write move to the new dataset."""
    old = Path(work_folder(out), "old")
    if not old.exists():
        return
    if not os.path.exists(f"{out}/{product.index}"):
        old.rename(out)
        return
    if (old / product.index).exists():
        for name in product.own_files(product.load(str(old))):
            (old / name).unlink(missing_ok=True)
            for folder in Path(name).parents[:-1]:
                with contextlib.suppress(OSError):
                    (old / folder).rmdir()
        (old / product.index).unlink()
    _merge(old, Path(out))


def run_folder(parent: str, *facts: object) -> str:
    return f"{parent}/run-{fingerprint(*facts)}"


def keep_only(parent: str, folders: Collection[str]) -> None:
    """Drop local work that was done for other inputs or settings."""
    for path in {*Path(parent).glob("run-*")} - {*map(Path, folders)} if storage.is_local(parent) else ():
        storage.remove_folder(str(path))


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


def _first_fault(folder: str, product: Product, index: Any) -> str | None:
    found = storage.list_files(folder)
    for name, size in sorted(product.own_files(index).items()):
        if name not in found or size not in (None, found[name]):
            return f"{name} is missing, or not of the size in the manifest"
    return None


def _check_vacant(out: str, product: Product, identity: str) -> None:
    if storage.is_local(out):
        is_taken = os.path.exists(out) and (not os.path.isdir(out) or bool(os.listdir(out)))
    elif storage.exists(f"{out}/{_CLAIM}"):
        if storage.read(f"{out}/{_CLAIM}") != identity.encode():
            raise DatasetError(
                f"{out} is claimed by a run with other inputs or settings. Finish that run, delete what is "
                "there, or choose another --out."
            )
        is_taken = False
    else:
        is_taken = bool(storage.list_files(out))
    if is_taken:
        raise DatasetError(
            f"{out} is not empty, and not {product.noun}, so hotset leaves it alone. Choose another --out."
        )
