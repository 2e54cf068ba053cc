import dataclasses
import json

import numpy as np
import pyarrow.parquet as pq
import pytest

from hotset.pipeline import export
from hotset.pipeline.shards.files import ShardWriter
from hotset.schemas import DatasetError, Manifest, SettingsError
from tests.trainer.generated import matrix, read_split, write_dataset

DENSE, IDS = ["I1", "I2"], ["C1", "C2", "C3"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"))


def with_dense_values(folder, values):
    """A dataset whose only dense column was logged from `values`."""
    write_dataset(folder, train=1, validation=0, test=0, dense_columns=1)
    manifest, zeros = Manifest.load(folder), np.zeros(len(values), np.int32)
    writer = ShardWriter(manifest.columns)
    writer.append([np.arange(len(values)), zeros.astype(np.int8), np.log1p(values).astype("f4"), *[zeros] * 3])
    dataclasses.replace(manifest, shards=(writer.save(str(folder), "train", "hot", 0),)).save(folder)
    return folder


def test_torchrec_files_hold_each_split_in_the_order_of_the_log(dataset, tmp_path):
    notes = export(dataset, tmp_path, format="torchrec")
    for split in ("train", "validation", "test"):
        table = read_split(dataset, split)
        for name, dtype, columns in (
            ("dense", "f4", DENSE),
            ("sparse", "i8", IDS),
            ("labels", "i4", ["label"]),
        ):
            expected = matrix(table, columns).astype(dtype)
            np.testing.assert_array_equal(np.load(tmp_path / f"{split}_{name}.npy"), expected, strict=True)
    assert (tmp_path / "num_embeddings_per_feature.txt").read_text() == "5,40,300\n"
    assert any("no hot and cold" in note for note in notes)
    assert any("expects 13 dense and 26 id columns, and this dataset has 2 and 3" in note for note in notes)


def test_a_dataset_without_dense_columns_exports(tmp_path):
    export(write_dataset(tmp_path / "dataset", dense_columns=0), tmp_path / "out", format="torchrec")
    assert np.load(tmp_path / "out" / "train_dense.npy").shape == (2000, 0)


def test_dlrm_finds_the_same_splits_and_dense_values(dataset, tmp_path):
    notes = export(dataset, tmp_path, format="dlrm")
    data = np.load(tmp_path / "kaggleAdDisplayChallenge_processed.npz")
    days = np.load(tmp_path / "train_day_count.npz")["total_per_file"]
    assert len(days) == 7
    assert data["counts"].tolist() == [5, 40, 300]
    train, last_day = np.split(np.arange(days.sum()), [days[:6].sum()])
    for split, chosen in zip(("train", "test", "validation"), (train, *np.array_split(last_day, 2)), strict=True):
        table = read_split(dataset, split)
        np.testing.assert_array_equal(np.log(data["X_int"][chosen] + 1.0).astype("f4"), matrix(table, DENSE))
        np.testing.assert_array_equal(data["X_cat"][chosen], matrix(table, IDS))
        np.testing.assert_array_equal(data["y"][chosen], table["label"])
    assert not any("halves" in note or "so large" in note for note in notes)


def test_dlrm_integers_are_exact_or_counted_as_uncertain(tmp_path):
    values = np.concatenate([np.arange(0, 1_000_000, 7), [23_159_456, 2_000_000_001]])
    notes = export(with_dense_values(tmp_path / "dataset", values), tmp_path / "out", format="dlrm")
    recovered = np.load(tmp_path / "out" / "kaggleAdDisplayChallenge_processed.npz")["X_int"][:, 0]
    np.testing.assert_array_equal(recovered[:-2], values[:-2])
    np.testing.assert_allclose(recovered[-2:], values[-2:], rtol=1e-6)
    assert any(note.startswith("2 values in X_int") for note in notes)


@pytest.mark.parametrize("value", [2.5, 1e12])
def test_dlrm_refuses_what_its_integers_cannot_hold(tmp_path, value):
    with pytest.raises(DatasetError, match="I1 has the value"):
        export(with_dense_values(tmp_path / "dataset", [1, value]), tmp_path / "out", format="dlrm")
    assert not list((tmp_path / "out").iterdir())


def test_dlrm_refuses_a_column_that_is_not_logged(tmp_path):
    manifest = Manifest.load(write_dataset(tmp_path / "dataset"))
    columns = tuple(dataclasses.replace(c, transform="none") if c.name == "I2" else c for c in manifest.columns)
    dataclasses.replace(manifest, columns=columns).save(tmp_path / "dataset")
    with pytest.raises(DatasetError, match="I2 is not meant to be logged"):
        export(tmp_path / "dataset", tmp_path / "out", format="dlrm")


def test_dlrm_tells_when_its_halves_are_not_our_splits(tmp_path):
    notes = export(write_dataset(tmp_path / "dataset", validation=100), tmp_path / "out", format="dlrm")
    assert any("not this dataset's 300 and 100 samples" in note for note in notes)


def test_hugectr_metadata_describes_its_files(dataset, tmp_path):
    notes = export(dataset, tmp_path, format="hugectr")
    count, *paths = (tmp_path / "train" / "_file_list.txt").read_text().splitlines()
    metadata = json.loads((tmp_path / "train" / "_metadata.json").read_text())
    assert int(count) == len(paths) == 3
    assert [(str(tmp_path / "train" / s["file_name"]), s["num_rows"]) for s in metadata["file_stats"]] == [
        (path, pq.read_metadata(path).num_rows) for path in paths
    ]
    exported, original = pq.read_table(paths), read_split(dataset, "train")
    for role, names, dtype in (("labels", ["label"], "f4"), ("conts", DENSE, "f4"), ("cats", IDS, "i8")):
        assert [entry["col_name"] for entry in metadata[role]] == names
        found = matrix(exported, [entry["index"] for entry in metadata[role]])
        np.testing.assert_array_equal(found, matrix(original, names).astype(dtype), strict=True)
    assert any("slot_size_array=[5, 40, 300]" in note for note in notes)
    assert any("i64_input_key=True" in note for note in notes)


def test_bad_requests_are_refused_and_nothing_is_lost(dataset, tmp_path):
    (tmp_path / "train_dense.npy").write_text("mine")
    with pytest.raises(SettingsError, match="not an empty folder"):
        export(dataset, tmp_path, format="torchrec")
    assert (tmp_path / "train_dense.npy").read_text() == "mine"
    with pytest.raises(SettingsError, match="torchrec, dlrm, hugectr"):
        export(dataset, tmp_path / "out", format="csv")
    with pytest.raises(DatasetError, match="no labels"):
        export(write_dataset(tmp_path / "new", labelled=False), tmp_path / "out", format="hugectr")


def test_an_id_beyond_its_table_is_not_exported(tmp_path):
    manifest = Manifest.load(write_dataset(tmp_path / "dataset"))
    tables = (*manifest.tables[:2], dataclasses.replace(manifest.tables[2], num_embeddings=100))
    dataclasses.replace(manifest, tables=tables).save(tmp_path / "dataset")
    with pytest.raises(DatasetError, match=r"cold/part-00000\.parquet is damaged: C3 holds an id outside"):
        export(tmp_path / "dataset", tmp_path / "out", format="torchrec")
    assert not list((tmp_path / "out").iterdir())
