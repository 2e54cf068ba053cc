"""The `.npz` files of facebookresearch/dlrm, whose loader logs dense values itself and holds out a seventh day."""

import shlex
import zipfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.tools.export.source import Source, criteo_only, write_npy
from hotset.schemas import DatasetError, Manifest, layout

_TRAINING_DAYS = 6


def write(source: Source, draft: Path, folder: Path) -> list[str]:
    manifest = source.manifest
    unlog = _Unlogger(source.manifest)
    if not source.samples("train"):
        raise DatasetError(f"{source.dataset} has no train split, and dlrm's files are built around one.")
    splits = ("train", "test", "validation")  # dlrm halves its last day into test, then validation
    samples = source.samples(*splits)
    dense = manifest.dense_columns
    ids = manifest.id_columns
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
                write_npy(file, dtype, shape, pieces)
    train, test, validation = map(source.samples, splits)
    days = np.diff([train * day // _TRAINING_DAYS for day in range(_TRAINING_DAYS + 1)])
    np.savez(draft / "train_day_count.npz", total_per_file=np.append(days, test + validation))

    files = shlex.join([f"--raw-data-file={folder}/train.txt", f"--processed-data-file={folder}/{processed}"])
    notes = [
        f"Run dlrm with --data-generation=dataset --data-set=kaggle {files}; train.txt need not exist.",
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
    return notes + criteo_only(manifest, "dlrm's Criteo loader")


class _Unlogger:
    """Recovers the integers behind logged values, and checks each by logging it again."""

    def __init__(self, manifest: Manifest) -> None:
        self.uncertain = 0
        self._names = manifest.dense_columns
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
