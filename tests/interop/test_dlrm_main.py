"""The days of the TorchRec export, opened with TorchRec's own loader in the way that `dlrm_main` opens them."""

import shlex

import numpy as np
import pytest

from hotset.schemas import Manifest
from tests.trainer.generated import matrix, read_split, write_dataset

CRITEO_SHAPE = {"dense_columns": 13, "table_rows": [50] * 26, "hot_rows": [40] * 26}


@pytest.fixture
def export():
    pytest.importorskip("dask")
    from hotset.pipeline import export

    return lambda dataset, out: export(dataset, out, format="torchrec")


@pytest.mark.parametrize("mmap_mode", [False, True])
def test_the_printed_command_scores_held_out_samples(dataset, export, need, tmp_path, monkeypatch, mmap_mode):
    criteo, manifest = need("torchrec.datasets.criteo"), Manifest.load(dataset)
    monkeypatch.setattr("hotset.pipeline.tools.export.torchrec.ROW_GROUP_SAMPLES", 300)
    (command,) = [shlex.split(note) for note in export(dataset, tmp_path / "my export") if "dlrm_main.py" in note]
    assert "--dataset_name" not in command
    folder = command[command.index("--in_memory_binary_criteo_path") + 1]
    sizes = [int(size) for size in command[command.index("--num_embeddings_per_feature") + 1].split(",")]

    for stage, split in {"train": "train", "val": "validation", "test": "test"}.items():
        days = range(criteo.DAYS - 1) if stage == "train" else [criteo.DAYS - 1]
        paths = ([f"{folder}/day_{day}_{name}.npy" for day in days] for name in ("dense", "sparse", "labels"))
        pipe = criteo.InMemoryBinaryCriteoIterDataPipe(stage, *paths, 300, 0, 1, mmap_mode=mmap_mode, hashes=sizes)
        table = read_split(dataset, split)
        expected = matrix(table, [*manifest.id_columns, *manifest.dense_columns, "label"])
        found = [
            np.column_stack([batch.sparse_features.values().view(26, -1).T, batch.dense_features, batch.labels])
            for batch in pipe
        ]
        np.testing.assert_array_equal(np.concatenate(found), expected)


def test_uneven_splits_are_told(export, tmp_path):
    notes = export(write_dataset(tmp_path / "dataset", validation=0, **CRITEO_SHAPE), tmp_path / "out")
    assert any("not this dataset's 0 and 300 samples" in note for note in notes)
    assert len(np.load(tmp_path / "out/day_23_labels.npy")) == 300


@pytest.mark.parametrize("sizes", [{"train": 0}, {"validation": 0, "test": 0}])
def test_no_days_without_training_and_held_out_samples(export, tmp_path, sizes):
    notes = export(write_dataset(tmp_path / "dataset", **sizes, **CRITEO_SHAPE), tmp_path / "out")
    assert any("There are no day_* files" in note for note in notes)
    assert not list(tmp_path.glob("out/day_*"))
