"""Lists, weights and kept columns, from shards to batches."""

import dataclasses
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from torch.utils.data import DataLoader

from hotset.pipeline.shards.files import ShardWriter
from hotset.schemas import DatasetError, Manifest
from hotset.schemas.shards import as_lists
from hotset.trainer import ShardDataset, ShardReader, fit, to_dlrm
from tests.trainer.generated import WITH_LISTS, read_split, write_dataset
from tests.trainer.reference import as_python, assert_same_batches, concatenate, small


def assert_as_stored(batch, table):
    expected = table.take(batch.rows)
    assert list(batch.lists) == ["seen", "tags"]
    for name, lists in batch.lists.items():
        assert (lists.values.dtype, lists.lengths.dtype) == (np.int32, np.int32)
        assert as_python(lists) == expected[name].to_pylist()
    assert list(batch.kept) == ["request", "visit", "price", "time"]
    for name, kept in batch.kept.items():
        assert kept.equals(expected[name].combine_chunks())
    np.testing.assert_array_equal(batch.weights, expected["importance"].to_numpy(), strict=True)


@pytest.mark.parametrize("options", [{}, {"order": "mixed", "shuffle": False}, {"shuffle_samples": 1, "threads": 3}])
def test_batches_hold_what_pyarrow_reads(list_dataset, options):
    table = read_split(list_dataset, "train")
    batches = list(ShardReader(list_dataset, batch_size=96, **options))
    assert sorted(concatenate(batches).rows) == list(range(1000))
    for batch in [*batches, concatenate(batches)]:
        assert_as_stored(batch, table)


def test_any_choice_of_samples_keeps_their_lists(list_dataset):
    table = read_split(list_dataset, "train")
    batch = next(iter(ShardReader(list_dataset, batch_size=20)))
    slices = [slice(3, 9), slice(-4, None), slice(9, 3), slice(30, None), slice(None, None, -2), slice(0)]
    for which in [*slices, batch.rows % 2 == 0, np.array([5, -1, 5]), np.empty(0, int)]:
        assert_as_stored(batch[which], table)


def test_a_ranks_empty_batch_has_every_column(tmp_path):
    write_dataset(tmp_path, train=1, **WITH_LISTS)
    (batch,) = ShardReader(tmp_path, rank=0, world_size=2)
    assert len(batch) == 0
    assert_as_stored(batch, read_split(tmp_path, "train"))


@pytest.mark.slow
def test_they_pass_through_a_data_loader(list_dataset):
    reader = ShardReader(list_dataset, batch_size=96)
    assert_same_batches(DataLoader(ShardDataset(reader), batch_size=None, num_workers=1), reader)


def test_fit_decodes_no_kept_column(list_dataset, tmp_path, monkeypatch):
    decoded = set()
    read = pq.ParquetFile.iter_batches

    def noted(*arguments, **options):
        for batch in read(*arguments, **options):
            decoded.update(batch.column_names)
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", noted)
    fit(list_dataset, tmp_path, small())
    assert decoded == {"row", "label", "I1", "I2", "C1", "C2", "C3", "seen", "tags", "importance"}


@pytest.mark.parametrize(
    ("seen", "weight", "message"),
    [
        ([3, 30], 1, "seen holds id 30, but its ids lie below 30"),
        ([-1], 1, "seen holds id -1"),
        ([2] * 6, 1, "seen holds a list of 6 entries, but its max_length is 5"),
        ([], -1, "importance holds a weight that is negative or not finite"),
        ([], np.nan, "importance holds a weight that is negative or not finite"),
    ],
)
def test_a_shard_that_belies_the_manifest_is_named(list_dataset, tmp_path, seen, weight, message):
    copy = shutil.copytree(list_dataset, tmp_path / "copy")
    manifest = Manifest.load(copy)
    sample = pq.ParquetFile(copy / "train/hot/part-00000.parquet").read()[:1]
    arrays = {name: sample[name].combine_chunks() for name in sample.column_names}
    arrays["seen"] = as_lists(np.array(seen, np.int32), np.array([len(seen)]))
    arrays["importance"] = np.array([weight], np.float32)
    writer = ShardWriter(manifest.columns)
    writer.append(list(arrays.values()))
    dataclasses.replace(manifest, shards=(writer.save(str(copy), "train", "hot", 0),)).save(copy)
    with pytest.raises(DatasetError, match=f"train/hot/part-00000.parquet is damaged: {message}"):
        list(ShardReader(copy))


def test_a_flipped_bit_is_an_error_or_changes_nothing(tmp_path):
    write_dataset(
        tmp_path, train=80, validation=0, test=0, hot_share=1, singles=[], lists={"a": (0, 9), "b": (1, 2), "c": (2, 1)}
    )
    path = tmp_path / "train/hot/part-00000.parquet"
    content = path.read_bytes()
    expected = list(ShardReader(tmp_path))
    rng = np.random.default_rng(0)
    noticed = 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            found = list(ShardReader(tmp_path))
        except DatasetError:
            noticed += 1
        else:
            assert_same_batches(found, expected)
    assert noticed > 150


def test_the_dlrm_batch_has_bags_and_says_what_it_drops(list_dataset):
    batch = next(iter(ShardReader(list_dataset, batch_size=9)))
    with pytest.warns(UserWarning, match="to_dlrm has no place") as warned:
        _, offsets, ids, _ = to_dlrm(batch)
    assert ["weights" in str(warned[0].message), "'request'" in str(warned[1].message)] == [True, True]
    bags = [
        [bag.tolist() for bag in column.tensor_split(starts[1:])] for starts, column in zip(offsets, ids, strict=True)
    ]
    assert bags == [*batch.ids.T[:, :, None].tolist(), *map(as_python, batch.lists.values())]
