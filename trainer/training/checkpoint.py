"""A run's checkpoint: checkpoint.json, and the safetensors files that it lists.

The files go into a new folder, and checkpoint.json is replaced last, so a crash at any point leaves a whole
checkpoint. Rows are stored by table and id, so neither the placement nor the hot budget shows.

Format 2 is format 1 with what a reader of that would misread: lists, shapes of no preset of its own, and best weights.
A checkpoint without those is written as format 1.
"""

import dataclasses
import json
import os
import re
import uuid
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from hotset.schemas import Manifest, SettingsError, records, storage
from hotset.schemas.manifest import Table
from hotset.schemas.models import Shape
from hotset.trainer.errors import RunError
from hotset.trainer.reader.columns import Columns, ListColumn
from hotset.trainer.settings import Settings
from hotset.trainer.training.order import Position

FORMAT_VERSIONS = (1, 2)
INDEX = "checkpoint.json"

_TYPES = {torch.float32: "F32", torch.int32: "I32", torch.int8: "I8", torch.bool: "BOOL"}
_FILE = re.compile(r"checkpoint-[0-9a-f]{12}/part-\d{5,}\.safetensors")
_FIRST_SHAPES = {
    "kaggle": {"bottom": [512, 256, 64], "top": [512, 256]},
    "terabyte": {"bottom": [512, 256], "top": [512, 512, 256]},
    "avazu": {"bottom": [512, 256, 64], "top": [512, 256]},
    "small": {"bottom": [64], "top": [64]},
}
"""Version 0.1 stored only a preset's name. This is what the names meant, whatever becomes of the presets."""


@dataclass(frozen=True, kw_only=True)
class Best:
    """The check with the lowest validation loss, in a run with --patience."""

    epoch: int
    step: int
    validation_loss: float
    checks_since: int = 0
    files: dict[str, int] = field(default_factory=dict)
    """Those of the checkpoint that was written there. Empty until it has been."""


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    format_version: int = 1
    id_space: str
    tables: tuple[Table, ...]
    dense_columns: list[str]
    id_columns: dict[str, str]
    """Each one's table, in the order of the model's inputs."""
    list_columns: dict[str, ListColumn] = field(default_factory=dict)
    shape: Shape
    settings: Settings
    position: Position
    reader: dict[str, Any]
    skipper: str
    samples_trained: int
    samples_skipped: int
    seconds: dict[str, float]
    bytes_moved: dict[str, int]
    files: dict[str, int]
    """The CRC-32 of each file, by its path within the run."""
    best: Best | None = None

    @property
    def columns(self) -> Columns:
        return Columns(self.dense_columns, self.id_columns, self.list_columns)

    @property
    def result(self) -> dict[str, int]:
        """The files of the weights that the run stands for: its best ones, or else its last."""
        return self.best.files if self.best else self.files

    @property
    def all_files(self) -> set[str]:
        return {*self.files, *self.result}

    def check_dataset(self, manifest: Manifest, run: Path) -> None:
        sizes = [[(table.name, table.num_embeddings) for table in owner.tables] for owner in (self, manifest)]
        if self.id_space != manifest.id_space or sizes[0] != sizes[1]:
            raise RunError(
                f"The checkpoint in {run} is from another id space than the dataset, so its rows stand for "
                "other values. To score new logs, encode them with `hotset apply` and the dataset that the "
                "run was trained on."
            )
        self.check_columns(manifest, run)

    def check_columns(self, manifest: Manifest, run: Path) -> None:
        columns = Columns.of(manifest)
        if self.dense_columns != columns.dense:
            raise RunError(f"The checkpoint in {run} was trained on other dense columns: {self.dense_columns}.")
        if list(self.id_columns.items()) != list(columns.ids.items()):
            raise RunError(f"The checkpoint in {run} was trained on other id columns: {list(self.id_columns)}.")
        if list(self.list_columns.items()) != list(columns.lists.items()):
            lengths = {name: column.max_length for name, column in self.list_columns.items()}
            raise RunError(f"The checkpoint in {run} was trained on other lists, or another max_length: {lengths}.")
        if (names := [table.name for table in self.tables]) != [table.name for table in manifest.tables]:
            raise RunError(f"The checkpoint in {run} was trained on other tables: {names}.")


def differences(before: Mapping[str, object], now: Mapping[str, object]) -> str:
    """In words, the options that were otherwise."""
    return "; ".join(f"{name} {value}, not {now[name]}" for name, value in before.items() if value != now[name])


def versioned(checkpoint: Checkpoint) -> Checkpoint:
    """With the oldest format that holds it."""
    widths = {"bottom": list(checkpoint.shape.bottom), "top": list(checkpoint.shape.top)}
    needs_more = checkpoint.list_columns or checkpoint.best or widths != _FIRST_SHAPES.get(checkpoint.settings.model)
    return dataclasses.replace(checkpoint, format_version=2 if needs_more else 1)


def local_folder(path: storage.PathLike) -> Path:
    location = storage.locate(path)
    if not storage.is_local(location):
        raise SettingsError(f"{path} is a URL, but this must be a local folder.")
    return Path(location)


def read_index(run: Path) -> Checkpoint:
    path = run / INDEX
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and data.get("format_version") not in FORMAT_VERSIONS:
            raise RunError(
                f"{path} has format version {data.get('format_version')!r}, and this hotset reads up to "
                f"version {FORMAT_VERSIONS[-1]}. Upgrade hotset."
            )
        checkpoint = records.restore(Checkpoint, _completed(data))
        if not all(map(_FILE.fullmatch, checkpoint.all_files)):
            raise ValueError("it lists a file that is not a checkpoint's")
    except (FileNotFoundError, NotADirectoryError):
        raise RunError(f"{run} holds no checkpoint. `hotset-train fit` writes one.") from None
    except (OSError, ValueError) as error:
        raise RunError(f"{path} is damaged or unreadable: {error}") from error
    return checkpoint


def _completed(data: Any) -> Any:
    """An index of version 0.1, with what it left unsaid. There each id column has its table's name."""
    if not isinstance(data, dict) or "shape" in data:
        return data
    settings = records.restore(Settings, data.get("settings"), "settings")
    tables = records.restore(list[Table], data.get("tables"), "tables")
    shape = {"dim": settings.embedding_dim, "layer_norm": settings.layer_norm, **_FIRST_SHAPES[settings.model]}
    return {**data, "shape": shape, "id_columns": {table.name: table.name for table in tables}}


def read_tensors(run: Path, files: Mapping[str, int]) -> Iterator[tuple[str, Tensor]]:
    for name, crc in files.items():
        try:
            content = (run / name).read_bytes()
        except OSError as error:
            raise RunError(f"{run / name}, a part of the checkpoint, cannot be read: {error.strerror}.") from error
        if zlib.crc32(content) != crc:
            raise RunError(f"{run / name} is damaged: its checksum is not the one in {INDEX}.")
        tensors = safetensors.torch.load(content)  # in no particular order
        for key in sorted(tensors, key=lambda key: [part.rjust(20) for part in key.split("/")]):
            yield key, tensors[key]


def new_folder(run: Path) -> str:
    folder = f"checkpoint-{uuid.uuid4().hex[:12]}"
    (run / folder).mkdir()
    return folder


def write_file(run: Path, folder: str, number: int, tensors: dict[str, Tensor]) -> tuple[str, int]:
    """Returns its entry of `Checkpoint.files`."""
    name = f"{folder}/part-{number:05d}.safetensors"
    parts = _as_safetensors(tensors)
    _write_through(run / name, *parts)
    _sync_folder(run / folder)
    crc = 0
    for part in parts:
        crc = zlib.crc32(part, crc)
    return name, crc


def _as_safetensors(tensors: dict[str, Tensor]) -> list[bytes | memoryview]:
    """A header, and then views of the tensors. `safetensors.torch.save` would hold them in memory twice more."""
    entries = {}
    contents = []
    end = 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):  # so that each is aligned
        offsets = [end, end + tensor.nbytes]
        entries[name] = {"dtype": _TYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": offsets}
        contents.append(tensor.detach().cpu().numpy().ravel().view("u1").data)
        end += tensor.nbytes
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    return [len(header).to_bytes(8, "little") + header, *contents]


def commit(run: Path, checkpoint: Checkpoint) -> None:
    draft = run / f".{INDEX}.tmp"
    _write_through(draft, records.dumps(checkpoint, indent=1).encode() + b"\n")
    draft.replace(run / INDEX)
    _sync_folder(run)


def sweep(run: Path) -> None:
    """Remove the files of earlier and unfinished checkpoints, apart from the best, and nothing else."""
    try:
        current = read_index(run).all_files if (run / INDEX).exists() else set()
    except RunError:  # an --overwrite will replace this index, and until then any file may be its own
        return
    for folder in run.glob("checkpoint-" + "[0-9a-f]" * 12 + "/"):
        for path in folder.iterdir():
            name = f"{folder.name}/{path.name}"
            if _FILE.fullmatch(name) and name not in current:
                path.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()


def _write_through(path: Path, *parts: bytes | memoryview) -> None:
    with path.open("wb") as file:
        file.writelines(parts)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
