"""A run's checkpoint: checkpoint.json, and the safetensors files that it lists.

The files go into a new folder, and checkpoint.json is replaced last, so a crash at any point leaves a whole
checkpoint. Rows are stored by table and id, so neither the placement nor the hot budget shows.
"""

import json
import os
import re
import uuid
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from hotset.schemas import Manifest, SettingsError, records, storage
from hotset.schemas.manifest import Table
from hotset.trainer.embedding.layer import HotEmbedding
from hotset.trainer.errors import RunError
from hotset.trainer.settings import Settings
from hotset.trainer.training.order import Position

FORMAT_VERSION = 1
INDEX = "checkpoint.json"

_FILE_BYTES = 128 << 20
_FILE = re.compile(r"checkpoint-[0-9a-f]{12}/part-\d{5,}\.safetensors")


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    format_version: int = FORMAT_VERSION
    id_space: str
    tables: tuple[Table, ...]
    dense_columns: list[str]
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

    def check_dataset(self, manifest: Manifest, run: Path) -> None:
        sizes = [[(table.name, table.num_embeddings) for table in owner.tables] for owner in (self, manifest)]
        if self.id_space != manifest.id_space or sizes[0] != sizes[1]:
            raise RunError(
                f"The checkpoint in {run} is from another id space than the dataset, so its rows stand for "
                "other values. To score new logs, encode them with `hotset apply` and the dataset that the "
                "run was trained on."
            )
        if self.dense_columns != manifest.dense_columns:
            raise RunError(f"The checkpoint in {run} was trained on other dense columns: {self.dense_columns}.")


def local_folder(path: storage.PathLike) -> Path:
    location = storage.locate(path)
    if not storage.is_local(location):
        raise SettingsError(f"{path} is a URL, but this must be a local folder.")
    return Path(location)


def read_index(run: Path) -> Checkpoint:
    path = run / INDEX
    try:
        data = json.loads(path.read_bytes())
        if isinstance(data, dict) and data.get("format_version") != FORMAT_VERSION:
            raise RunError(
                f"{path} has format version {data.get('format_version')!r}, and this hotset reads version "
                f"{FORMAT_VERSION}. Upgrade hotset."
            )
        checkpoint = records.restore(Checkpoint, data)
        if not all(map(_FILE.fullmatch, checkpoint.files)):
            raise ValueError("it lists a file that is not a checkpoint's")
    except (FileNotFoundError, NotADirectoryError):
        raise RunError(f"{run} holds no checkpoint. `hotset-train fit` writes one.") from None
    except (OSError, ValueError) as error:
        raise RunError(f"{path} is damaged or unreadable: {error}") from error
    return checkpoint


def read_tensors(run: Path, checkpoint: Checkpoint) -> Iterator[tuple[str, Tensor]]:
    for name, crc in checkpoint.files.items():
        try:
            content = (run / name).read_bytes()
        except OSError as error:
            raise RunError(f"{run / name}, a part of the checkpoint, cannot be read: {error.strerror}.") from error
        if zlib.crc32(content) != crc:
            raise RunError(f"{run / name} is damaged: its checksum is not the one in {INDEX}.")
        tensors = safetensors.torch.load(content)  # in no particular order
        for key in sorted(tensors, key=lambda key: [part.rjust(20) for part in key.split("/")]):
            yield key, tensors[key]


def rows_of(embedding: HotEmbedding) -> Iterator[tuple[str, Tensor]]:
    """Pieces named rows/<table number>/<first id>, each [rows, weights and then optimiser state]."""
    for table, first_id, rows in embedding._pieces():
        yield f"rows/{table}/{first_id}", embedding._placement.copy_out(rows)


def restore(run: Path, checkpoint: Checkpoint, embedding: HotEmbedding) -> dict[str, dict[str, Tensor]]:
    """Load the rows into `embedding`, with as much state as it has room for. Returns the other tensors."""
    placement, loaded = embedding._placement, 0
    others: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}, "skipper": {}}
    for name, tensor in read_tensors(run, checkpoint):
        group, _, rest = name.partition("/")
        if group == "rows":
            table, first_id = map(int, rest.split("/"))
            rows = placement.numbering.of_table(table, first_id, first_id + len(tensor))
            placement.copy_in(rows, tensor[:, : placement.host.records.shape[1]])
            loaded += len(tensor)
        else:
            others.setdefault(group, {})[rest] = tensor
    if loaded != placement.numbering.rows or not others["model"]:
        raise RunError(f"{run / INDEX} is damaged: the files that it lists hold only a part of the model.")
    return others


def write_tensors(run: Path, tensors: Iterable[tuple[str, Tensor]]) -> dict[str, int]:
    folder, files = f"checkpoint-{uuid.uuid4().hex[:12]}", dict[str, int]()
    (run / folder).mkdir()
    for group in _grouped(tensors):
        name, content = f"{folder}/part-{len(files):05d}.safetensors", safetensors.torch.save(group)
        _write_through(run / name, content)
        files[name] = zlib.crc32(content)
    _sync_folder(run / folder)
    return files


def commit(run: Path, checkpoint: Checkpoint) -> None:
    draft = run / f".{INDEX}.tmp"
    _write_through(draft, records.dumps(checkpoint, indent=1).encode() + b"\n")
    draft.replace(run / INDEX)
    _sync_folder(run)


def sweep(run: Path) -> None:
    """Remove the files of earlier and unfinished checkpoints, and nothing else."""
    current = read_index(run).files if (run / INDEX).exists() else {}
    for folder in run.glob("checkpoint-" + "[0-9a-f]" * 12 + "/"):
        for path in folder.iterdir():
            name = f"{folder.name}/{path.name}"
            if _FILE.fullmatch(name) and name not in current:
                path.unlink()
        if not any(folder.iterdir()):
            folder.rmdir()


def _grouped(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[dict[str, Tensor]]:
    group: dict[str, Tensor] = {}
    for name, tensor in tensors:
        if sum(held.nbytes for held in group.values()) >= _FILE_BYTES:
            yield group
            group = {}
        group[name] = tensor.detach().to("cpu", copy=True)  # safetensors refuses tensors that share memory
    yield group


def _write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
