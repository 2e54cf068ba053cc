"""TorchRec's `.npy` files: three for each split, and the same samples as the days that its `dlrm_main` reads."""

import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hotset.pipeline.tools.export.source import Source, criteo_only, write_npy
from hotset.schemas import layout
from hotset.schemas.shards import ROW_GROUP_SAMPLES

_TRAINING_DAYS = 23
_SIZES = "num_embeddings_per_feature.txt"


def write(source: Source, draft: Path, folder: Path) -> list[str]:
    manifest = source.manifest
    arrays = {
        "dense": ("<f4", manifest.dense_columns),
        "sparse": ("<i8", manifest.id_columns),
        "labels": ("<i4", [layout.LABEL]),
    }
    for split in source.splits:
        for name, (dtype, columns) in arrays.items():
            with (draft / f"{split}_{name}.npy").open("wb") as file:
                write_npy(file, dtype, (source.samples(split), len(columns)), source.matrices([split], columns))
    sizes = ",".join(map(str, source.table_sizes))
    (draft / _SIZES).write_text(sizes + "\n")
    notes = [
        "TorchRec takes ids modulo the table sizes that it is given, so give it exactly these, which are "
        f"also in {_SIZES}: {sizes}",
        'Open a split\'s own files with stage="train": under "val" or "test", TorchRec reads half of a file.',
        "Dense values are as in the shards. TorchRec's own preprocessing shifts them by a file's least value.",
    ]
    if misfit := criteo_only(manifest, "TorchRec's Criteo loader"):
        return notes + misfit
    if not source.samples("train") or not source.samples("validation", "test"):
        return [*notes, "There are no day_* files: TorchRec's dlrm_main needs both training and held-out samples."]

    for day, spans in enumerate(_days(source)):
        for name, (dtype, columns) in arrays.items():
            shape = (sum(map(len, spans.values())), len(columns))
            pieces = (_read(draft / f"{split}_{name}.npy", span) for split, span in spans.items())
            with (draft / f"day_{day}_{name}.npy").open("wb") as file:
                write_npy(file, dtype, shape, itertools.chain.from_iterable(pieces))
    return notes + _dlrm_main_notes(source, folder, sizes)


def _days(source: Source) -> list[dict[str, range]]:
    """Which samples of which splits each day holds. `dlrm_main` halves the last into validation, then test."""
    bounds = [source.samples("train") * day // _TRAINING_DAYS for day in range(_TRAINING_DAYS + 1)]
    held_out = {split: range(source.samples(split)) for split in source.splits if split != "train"}
    return [*({"train": range(*span)} for span in itertools.pairwise(bounds)), held_out]


def _read(path: Path, samples: range) -> Iterator[NDArray[Any]]:
    """Each piece has a memory map of its own, whose pages go with it."""
    for start in samples[::ROW_GROUP_SAMPLES]:
        yield np.load(path, mmap_mode="r")[start : min(start + ROW_GROUP_SAMPLES, samples.stop)]


def _dlrm_main_notes(source: Source, folder: Path, sizes: str) -> list[str]:
    notes = [
        "TorchRec's dlrm_main trains on day_0 to day_22 and scores day_23, which is held out. Do not give it "
        "--dataset_name criteo_kaggle, under which it scores training samples. In dlrm's torchrec_dlrm folder, run:",
        f"torchrun --standalone --nproc_per_node 1 dlrm_main.py --in_memory_binary_criteo_path "
        f"{shlex.quote(str(folder))} --num_embeddings_per_feature {sizes} --batch_size 1024 --adagrad "
        "--learning_rate 0.01",
    ]
    validation = source.samples("validation")
    test = source.samples("test")
    if validation - test not in (0, 1):
        notes.append(
            "dlrm_main halves the held-out samples itself, so its validation and test sets are not this "
            f"dataset's {validation:,} and {test:,} samples."
        )
    return notes
