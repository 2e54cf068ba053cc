"""A dataset in; the files that TorchRec, facebookresearch/dlrm or HugeCTR read out.

Samples come in order of `row`, one part of a split at a time, so memory does not grow with the dataset.
Whatever a format cannot hold is refused, or told in a note.
"""

import json
import shutil
import uuid
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from hotset.schemas import DatasetError, Manifest, SettingsError, layout, storage
from hotset.schemas.manifest import Shard
from hotset.schemas.shards import ROW_GROUP_SAMPLES, as_numpy, by_part, open_parquet

_DLRM_TRAINING_DAYS = 6
_ORDER_NOTE = "This format has no hot and cold shards: samples are merged, in the order of the log."


def export(dataset: storage.PathLike, out: storage.PathLike, *, format: str) -> list[str]:
    """Write the dataset into the new or empty local folder `out`, and return notes for the user.

    `format` is "torchrec", "dlrm" or "hugectr". The folder is filled whole or not at all.
    """
    if format not in _WRITERS:
        raise SettingsError(f"--format is {format!r}, but must be one of: {', '.join(_WRITERS)}.")
    if not storage.is_local(storage.locate(out)):
        raise SettingsError(f"{out} is a URL, but the other trainers read local files. Choose a local --out.")
    source, folder = _Source(storage.locate(dataset), Manifest.load(dataset)), Path(storage.locate(out))
    if not source.manifest.labelled:
        raise DatasetError(f"{dataset} has no labels, and the {format} format needs them.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise SettingsError(f"{out} exists and is not an empty folder. Choose another --out.")
    draft = folder / f".unfinished-{uuid.uuid4().hex[:8]}"
    try:
        draft.mkdir(parents=True)
        notes = _WRITERS[format](source, draft, folder)
        for path in list(draft.iterdir()):
            path.rename(folder / path.name)
    except OSError as error:
        raise SettingsError(f"{out} cannot be written: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return [_ORDER_NOTE, *notes]


@dataclass(frozen=True)
class _Source:
    dataset: str
    manifest: Manifest

    @property
    def splits(self) -> list[str]:
        return [split for split in layout.SPLITS if self.samples(split)]

    @property
    def table_sizes(self) -> list[int]:
        return [table.num_embeddings for table in self.manifest.tables]

    def samples(self, *splits: str) -> int:
        return sum(shard.rows for split in splits for shard in self.manifest.shards_of(split))

    def parts(self, split: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """A part's hot and cold shard cover the same rows, so to sort each pair is to sort the split."""
        for pair in by_part(self.manifest.shards_of(split)):
            yield pa.concat_tables(self._read(shard, columns) for shard in pair).sort_by(layout.ROW)

    def matrices(self, splits: Sequence[str], columns: Sequence[str]) -> Iterator[NDArray[Any]]:
        for split in splits if columns else ():
            for part in self.parts(split, columns):
                yield np.stack([as_numpy(part[name]) for name in columns], axis=1)

    def _read(self, shard: Shard, columns: Sequence[str]) -> pa.Table:
        with open_parquet(self.dataset, shard) as parquet:
            table = parquet.read([layout.ROW, *columns])
        fault = None if table.num_columns == len(columns) + 1 else "it lacks columns that the manifest lists"
        for name, size in zip(self.manifest.id_columns, self.table_sizes, strict=True):
            # TorchRec would take such an id modulo the table's size, in silence.
            if name in table.column_names and as_numpy(table[name]).view(np.uint32).max(initial=0) >= size:
                fault = f"{name} holds an id outside its {size:,} rows"
        if fault:
            raise DatasetError(f"{self.dataset}/{shard.path} is damaged: {fault}.")
        return table


def _write_npy(file: IO[bytes], dtype: str, shape: tuple[int, ...], pieces: Iterator[NDArray[Any]]) -> None:
    np.lib.format.write_array_header_1_0(file, {"descr": dtype, "fortran_order": False, "shape": shape})
    for piece in pieces:
        file.write(piece.astype(dtype, order="C", copy=False).data.cast("B"))


def _torchrec(source: _Source, draft: Path, _: Path) -> list[str]:
    manifest = source.manifest
    arrays = {
        "dense": ("<f4", manifest.dense_columns),
        "sparse": ("<i8", manifest.id_columns),
        "labels": ("<i4", [layout.LABEL]),
    }
    for split in source.splits:
        for name, (dtype, columns) in arrays.items():
            with (draft / f"{split}_{name}.npy").open("wb") as file:
                _write_npy(file, dtype, (source.samples(split), len(columns)), source.matrices([split], columns))
    sizes = ",".join(map(str, source.table_sizes))
    (draft / "num_embeddings_per_feature.txt").write_text(sizes + "\n")
    return [
        "TorchRec takes ids modulo the table sizes that it is given, so give it exactly these, which are "
        f"also in num_embeddings_per_feature.txt: {sizes}",
        'Open every split with stage="train": under "val" or "test", TorchRec reads half of a file.',
        "Dense values are as in the shards, not the log(x + 3) of TorchRec's own preprocessing.",
        *_criteo_only(manifest, "TorchRec's Criteo loader"),
    ]


def _dlrm(source: _Source, draft: Path, folder: Path) -> list[str]:
    manifest, unlog = source.manifest, _Unlogger(source.manifest)
    if not source.samples("train"):
        raise DatasetError(f"{source.dataset} has no train split, and dlrm's files are built around one.")
    splits = ("train", "test", "validation")  # dlrm halves its last day into test, then validation
    samples, dense, ids = source.samples(*splits), manifest.dense_columns, manifest.id_columns
    arrays = {
        "X_int": ("<i4", (samples, len(dense)), map(unlog, source.matrices(splits, dense))),
        "X_cat": ("<i4", (samples, len(ids)), source.matrices(splits, ids)),
        "y": ("<i4", (samples,), source.matrices(splits, [layout.LABEL])),
        "counts": ("<i8", (len(ids),), iter([np.array(source.table_sizes)])),
    }
    processed = "kaggleAdDisplayChallenge_processed.npz"
    with zipfile.ZipFile(draft / processed, "w") as archive:
        for name, (dtype, shape, pieces) in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                _write_npy(file, dtype, shape, pieces)
    train, test, validation = map(source.samples, splits)
    days = np.diff([train * day // _DLRM_TRAINING_DAYS for day in range(_DLRM_TRAINING_DAYS + 1)])
    np.savez(draft / "train_day_count.npz", total_per_file=np.append(days, test + validation))

    notes = [
        f"Run dlrm with --data-generation=dataset --data-set=kaggle --raw-data-file={folder}/train.txt "
        f"--processed-data-file={folder}/{processed}; train.txt need not exist.",
        "X_int holds integers recovered from the logged values, which dlrm logs again. Missing and negative "
        "values are 0.",
    ]
    if unlog.uncertain:
        notes.append(
            f"{unlog.uncertain:,} values in X_int are so large that float32 cannot tell their logarithm "
            "from a neighbour's. They may be off by a millionth, and give the same model input."
        )
    if test - validation not in (0, 1):
        notes.append(
            "dlrm halves the held-out samples itself, so its test and validation sets are not this "
            f"dataset's {test:,} and {validation:,} samples."
        )
    return notes + _criteo_only(manifest, "dlrm's Criteo loader")


class _Unlogger:
    """Recovers the integers behind logged values, and checks each by logging it again."""

    def __init__(self, manifest: Manifest) -> None:
        self.uncertain, self._names = 0, manifest.dense_columns
        for column in manifest.columns:
            if column.role == "dense" and column.transform != "log1p":
                raise DatasetError(f"dlrm logs every dense column, and {column.name} is not meant to be logged.")

    def __call__(self, logged: NDArray[np.float32]) -> NDArray[np.float64]:
        with np.errstate(all="ignore"):
            counts: NDArray[np.float64] = np.rint(np.expm1(logged, dtype=np.float64))
            again = np.log1p(counts).astype(np.float32)
        # One unit in the last place is allowed, since libraries round a logarithm differently.
        fits = (np.abs(again - logged) <= np.spacing(logged)) & (counts >= 0) & (counts < 2**31)
        if not fits.all():
            sample, column = np.argwhere(~fits)[0]
            raise DatasetError(
                f"dlrm's files hold dense values as 32-bit whole numbers, and {self._names[column]} has the "
                f"value {np.expm1(float(logged[sample, column])):.7g}. Feed dlrm with hotset.trainer.to_dlrm."
            )
        self.uncertain += int(np.count_nonzero(np.spacing(logged) * (counts + 1) >= 1))
        return counts


def _hugectr(source: _Source, draft: Path, folder: Path) -> list[str]:
    manifest = source.manifest
    roles = {"labels": [layout.LABEL], "conts": manifest.dense_columns, "cats": manifest.id_columns}
    schema = pa.schema(
        (name, pa.int64() if role == "cats" else pa.float32()) for role, names in roles.items() for name in names
    )
    for split in source.splits:
        (draft / split).mkdir()
        files = []
        for number, part in enumerate(source.parts(split, schema.names)):
            files.append({"file_name": f"part-{number:05d}.parquet", "num_rows": part.num_rows})
            table = part.select(schema.names).cast(schema)
            pq.write_table(table, draft / split / files[-1]["file_name"], row_group_size=ROW_GROUP_SAMPLES)
        columns = {
            role: [{"col_name": name, "index": schema.get_field_index(name)} for name in names]
            for role, names in roles.items()
        }
        (draft / split / "_metadata.json").write_text(json.dumps({"file_stats": files, **columns}) + "\n")
        paths = "".join(f"{folder / split / file['file_name']}\n" for file in files)
        (draft / split / "_file_list.txt").write_text(f"{len(files)}\n{paths}")
    return [
        f"Ids are each table's own, so give HugeCTR's reader slot_size_array={source.table_sizes}.",
        "Each _file_list.txt holds absolute paths: export again, or edit them, if the folder moves.",
    ]


def _criteo_only(manifest: Manifest, loader: str) -> list[str]:
    shape = len(manifest.dense_columns), len(manifest.id_columns)
    note = f"{loader} expects 13 dense and 26 id columns, and this dataset has {shape[0]} and {shape[1]}."
    return [] if shape == (13, 26) else [note]


_WRITERS: dict[str, Callable[[_Source, Path, Path], list[str]]] = {
    "torchrec": _torchrec,
    "dlrm": _dlrm,
    "hugectr": _hugectr,
}
