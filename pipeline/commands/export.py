"""`hotset export`: a dataset in; the files that TorchRec, facebookresearch/dlrm or HugeCTR read out."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hotset.pipeline.options import ExportOptions, taking
from hotset.pipeline.tools.export import dlrm, hugectr, torchrec
from hotset.pipeline.tools.export.source import Source, losses
from hotset.schemas import DatasetError, Manifest, SettingsError, storage
from hotset.schemas.errors import printable
from hotset.schemas.outputs import check_outside_datasets, locked

_WRITERS = {"torchrec": torchrec.write, "dlrm": dlrm.write, "hugectr": hugectr.write}
_WORK = ".hotset-export"
_ORDER_NOTE = "This format has no hot and cold shards: samples are merged, in the order of the log."


@taking(ExportOptions)
def export(options: ExportOptions) -> list[str]:
    """Write the dataset into the new or empty local folder `out`, and return notes for the user.

    `format` is "torchrec", "dlrm" or "hugectr". An export that fails or is killed can be run again.
    """
    dataset, out, format = options.dataset, options.out, options.format
    if not storage.is_local(storage.locate(out)):
        raise SettingsError(f"{out} is a URL, but the other trainers read local files. Choose a local --out.")
    source = Source(storage.locate(dataset), Manifest.load(dataset))
    if not source.manifest.labelled:
        raise DatasetError(f"{dataset} has no labels, and the {format} format needs them.")
    if further := source.manifest.label_columns[1:]:
        raise DatasetError(
            f"{dataset} has the further label {further[0]}, and the {format} export holds one. Feed the trainer from "
            'the shards instead, or preprocess with that column\'s role as "ignore".'
        )
    if lists := source.manifest.list_columns:
        raise DatasetError(
            f"{dataset} has the list column {lists[0]}, and the {format} export holds one id in a column. Feed the "
            "trainer from the shards instead: hotset.trainer.to_torchrec takes lists."
        )
    if weights := source.manifest.weight_column:
        raise DatasetError(
            f"{dataset} has the weights {weights}, and the {format} format has no place for them, so its trainer would "
            "learn another click rate. Feed that trainer from the shards, or preprocess with a schema without weights."
        )
    check_outside_datasets(out)
    folder = Path(storage.locate(out))
    if folder.is_file():
        raise SettingsError(f"{out} exists and is not an empty folder. Choose another --out.")
    try:
        with locked(folder / _WORK / "lock", out), _filling(folder) as draft:
            notes = _WRITERS[format](source, draft, folder)
    except OSError as error:
        raise SettingsError(f"{out} cannot be written: {error.strerror or error}.") from error
    return [printable(note) for note in (_ORDER_NOTE, *losses(source.manifest), *notes)]


@contextlib.contextmanager
def _filling(folder: Path) -> Iterator[Path]:
    """A hidden draft, whose files move into the empty `folder` at the end.

    Their names are listed before they move, so that those which a killed export left are known from the user's.
    """
    draft = folder / _WORK / "draft"
    moving = folder / _WORK / "moving"

    def take_back() -> None:
        for name in moving.read_text().splitlines() if moving.exists() else ():
            if (folder / name).exists() and not (draft / name).exists():
                (folder / name).rename(draft / name)
        moving.unlink(missing_ok=True)
        storage.remove_folder(str(draft))

    take_back()
    if others := sorted(set(os.listdir(folder)) - {_WORK}):
        raise SettingsError(f"{folder} is not an empty folder: it holds {others[0]}. Choose another --out.")
    draft.mkdir()
    try:
        yield draft
        names = os.listdir(draft)
        moving.write_text("\n".join(names))
        for name in names:
            (draft / name).rename(folder / name)
        moving.unlink()
    finally:
        take_back()
