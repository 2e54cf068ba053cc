import dataclasses
import itertools
import json
import shutil
from types import SimpleNamespace
from unittest import mock

import fsspec
import numpy as np
import pytest
from torch.utils.data import DataLoader

from hotset.schemas import DatasetError, Manifest, SettingsError
from hotset.trainer import ShardDataset, ShardReader, to_dlrm
from tests.trainer.generated import matrix, read_split, write_dataset
from tests.trainer.reference import concatenate, finished, python


def rows_of(batches):
    return [batch.rows.tolist() for batch in batches]


def as_worker(source, number, workers):
    """What a DataLoader's worker would give, without the time that it takes to start one."""
    with mock.patch("torch.utils.data._utils.worker._worker_info", SimpleNamespace(id=number, num_workers=workers)):
        return list(source)


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
@pytest.mark.parametrize(("tables", "dense"), [(1, 0), (3, 2), (26, 13)])
def test_batches_hold_what_pyarrow_reads(tmp_path, order, tables, dense):
    write_dataset(tmp_path, table_rows=[50] * tables, hot_rows=[10] * tables, dense_columns=dense)
    reader, table = ShardReader(tmp_path, batch_size=96, order=order), read_split(tmp_path, "train")
    batches = list(reader)
    assert len(batches) == len(reader)
    for batch in batches:
        hot = (batch.ids < 10).all(axis=1)
        assert (hot == batch.is_hot).all() if order == "interleaved" else 0 < hot.sum() < len(batch)
        assert (batch.dense.dtype, batch.ids.dtype, batch.labels.dtype) == ("f4", "i4", "f4")
    whole = concatenate(batches)
    whole = whole[np.argsort(whole.rows)]
    np.testing.assert_array_equal(whole.rows, table["row"])
    np.testing.assert_array_equal(whole.labels, table["label"])
    columns = reader.manifest.dense_columns + reader.manifest.id_columns
    np.testing.assert_array_equal(np.hstack([whole.dense, whole.ids]), matrix(table, columns))


@pytest.mark.parametrize("case", range(60))
def test_each_sample_comes_once_and_ranks_keep_step(tmp_path, case):
    rng = np.random.default_rng(case)
    samples, ranks, workers = (
        int(rng.choice([1, 5, 60, 400])),
        int(rng.integers(1, 6)),
        int(rng.integers(1, 5)),
    )
    write_dataset(
        tmp_path,
        train=samples,
        validation=0,
        test=0,
        hot_share=rng.choice([0, 0.03, 0.5, 0.97, 1]),
        part_samples=int(rng.integers(1 + samples // 8, 200)),
        group_samples=int(rng.integers(10, 100)),
        seed=case,
    )
    options = {
        "batch_size": int(rng.choice([1, 2, 7, 32, 1000])),
        "order": rng.choice(["interleaved", "mixed"]),
        "shuffle": rng.random() < 0.8,
        "shuffle_samples": int(rng.choice([1, 100, 10_000])),
    }
    kinds, seen = set(), []
    for rank in range(ranks):
        reader = ShardReader(tmp_path, rank=rank, world_size=ranks, **options)
        lanes = itertools.zip_longest(*(as_worker(ShardDataset(reader), lane, workers) for lane in range(workers)))
        batches = [batch for turn in lanes for batch in turn if batch is not None]
        assert len(batches) == len(reader)
        assert sorted(rows_of(batches)) == sorted(rows_of(reader))
        assert sum(len(batch) != options["batch_size"] for batch in batches) <= len(reader.steps)
        kinds |= {tuple(batch.is_hot for batch in source) for source in (batches, reader)}
        seen += itertools.chain.from_iterable(rows_of(batches))
    assert len(kinds) == 1
    assert sorted(seen) == list(range(samples))


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", [0, 3])
def test_a_data_loader_gives_epochs_and_resumes(dataset, workers):
    reader = ShardReader(dataset, batch_size=64, rank=1, world_size=2)
    source = ShardDataset(reader)
    loader = DataLoader(source, batch_size=None, num_workers=workers, persistent_workers=workers > 0)
    for epoch in range(2):
        reader.set_epoch(epoch)
        source.set_epoch(epoch)
        batches = list(loader)
        assert [batch.is_hot for batch in batches] == [batch.is_hot for batch in reader]
        assert sorted(rows_of(batches)) == sorted(rows_of(reader))
    source.set_epoch(1, step=7)
    assert len(loader) == len(batches) - 7
    assert rows_of(loader) == rows_of(batches[7:])


def test_kinds_are_spread_evenly(dataset):
    hot = np.array([batch.is_hot for batch in ShardReader(dataset, batch_size=16)])
    assert np.abs(hot.cumsum() - hot.mean() * np.arange(1, len(hot) + 1)).max() <= 1


def test_the_order_depends_on_seed_and_epoch_alone(dataset):
    reader = ShardReader(dataset, batch_size=64)
    first = rows_of(reader)
    assert rows_of(reader) == first == rows_of(ShardReader(dataset, batch_size=64, threads=1))
    assert rows_of(ShardReader(dataset, batch_size=64, seed=1)) != first
    reader.set_epoch(1)
    assert rows_of(reader) != first
    assert np.ptp(first[0]) > 1500, "a batch draws on the whole block"


def test_every_permutation_is_as_likely(tmp_path):
    reader = ShardReader(write_dataset(tmp_path, train=3, validation=0, test=0, hot_share=1), threads=1)
    drawn = []
    for epoch in range(600):
        reader.set_epoch(epoch)
        drawn += map(tuple, rows_of(reader))
    assert all(70 < drawn.count(order) < 130 for order in itertools.permutations(range(3)))


def test_several_blocks_are_decoded_at_once_and_come_in_order(dataset):
    few, many = (ShardReader(dataset, batch_size=64, shuffle_samples=1, threads=threads) for threads in (1, 8))
    assert rows_of(many) == rows_of(few)


def test_unshuffled_mixed_batches_follow_the_log(dataset):
    reader = ShardReader(dataset, batch_size=64, order="mixed", shuffle=False, shuffle_samples=1)
    assert concatenate(list(reader)).rows.tolist() == list(range(2000))


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
def test_a_loaded_state_goes_on_at_any_step(dataset, order):
    options = {"batch_size": 100, "order": order, "rank": 1, "world_size": 2, "shuffle_samples": 1}
    reader = ShardReader(dataset, **options)
    reader.set_epoch(3)
    whole = rows_of(reader)
    for step, _ in enumerate(reader, start=1):
        resumed = ShardReader(dataset, **options)
        resumed.load_state_dict(json.loads(json.dumps(reader.state_dict())))
        resumed.set_epoch(resumed.epoch)
        assert rows_of(resumed) == whole[step:]
        assert rows_of(resumed) == whole


def test_a_state_from_elsewhere_is_refused(dataset, tmp_path):
    reader = ShardReader(dataset)
    for other, name in (
        (ShardReader(write_dataset(tmp_path, seed=1)), "dataset"),
        (ShardReader(dataset, world_size=2), "world_size"),
        (ShardReader(dataset, batch_size=7), "batch_size"),
    ):
        with pytest.raises(SettingsError, match=f"another {name}"):
            reader.load_state_dict(other.state_dict())
    with pytest.raises(SettingsError, match="damaged"):
        reader.load_state_dict({**reader.state_dict(), "step": 99})


@pytest.mark.parametrize(
    "options", [{"rank": 2, "world_size": 2}, {"rank": -1}, {"batch_size": 0}, {"order": "adaptive"}]
)
def test_options_out_of_range_are_refused(dataset, options):
    with pytest.raises(SettingsError, match=f"^{next(iter(options))} is"):
        ShardReader(dataset, **options)


def test_a_missing_split_is_named(dataset):
    with pytest.raises(DatasetError, match=r"no valid samples\. Its splits: train, validation, test"):
        ShardReader(dataset, split="valid")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "is damaged"),
    ],
)
def test_a_damaged_shard_is_named(dataset, tmp_path, damage, message):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    damage(copy / "train/cold/part-00001.parquet")
    with pytest.raises(DatasetError, match=f"train/cold/part-00001.parquet {message}"):
        list(ShardReader(copy))


def test_a_flipped_bit_is_an_error_or_changes_nothing(tmp_path):
    write_dataset(tmp_path, train=80, validation=0, test=0, hot_share=1)
    path, rng = tmp_path / "train/hot/part-00000.parquet", np.random.default_rng(0)
    content, (expected,), noticed = path.read_bytes(), ShardReader(tmp_path), 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            (found,) = ShardReader(tmp_path)
        except DatasetError:
            noticed += 1
        else:
            np.testing.assert_equal(vars(found), vars(expected))
    assert noticed > 150


def test_shards_that_belie_the_manifest_are_refused(dataset, tmp_path):
    copy, manifest = shutil.copytree(dataset, tmp_path / "copy"), Manifest.load(dataset)
    tables = (*manifest.tables[:2], dataclasses.replace(manifest.tables[2], hot_rows=3))
    dataclasses.replace(manifest, tables=tables).save(copy)
    with pytest.raises(DatasetError, match=r"hot/part.* C3 holds id \d+, but its ids lie below 3"):
        list(ShardReader(copy))
    dataclasses.replace(manifest, columns=tuple(c for c in manifest.columns if c.name != "I2")).save(copy)
    with pytest.raises(DatasetError, match="not those of the manifest"):
        list(ShardReader(copy))


def test_columns_of_other_types_are_refused(dataset, tmp_path):
    manifest = Manifest.load(dataset)
    columns = tuple(dataclasses.replace(c, dtype="float64") if c.name == "I1" else c for c in manifest.columns)
    dataclasses.replace(manifest, columns=columns).save(tmp_path)
    with pytest.raises(DatasetError, match="not the format's"):
        ShardReader(tmp_path)


def test_a_url_reads_like_a_folder(dataset, tmp_path):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(f"{dataset}/", url, recursive=True)
    assert rows_of(ShardReader(url, threads=4)) == rows_of(ShardReader(dataset))


def test_the_dlrm_batch(dataset):
    batch = next(iter(ShardReader(dataset, batch_size=5)))
    dense, offsets, ids, labels = (tensor.numpy() for tensor in to_dlrm(batch))
    np.testing.assert_array_equal(dense, batch.dense, strict=True)
    np.testing.assert_array_equal(offsets, np.array([[0, 1, 2, 3, 4]] * 3), strict=True)
    np.testing.assert_array_equal(ids, batch.ids.T.astype(np.int64), strict=True)
    np.testing.assert_array_equal(labels, batch.labels[:, None], strict=True)


def test_without_torch_the_reader_works_and_the_command_explains(dataset, tmp_path):
    script = f"""
import sys
sys.modules["torch"] = sys.modules["safetensors"] = None
from hotset.trainer import ShardReader, cli
print(sum(map(len, ShardReader({str(dataset)!r}))), "samples", flush=True)
cli.main()
"""
    code, output = finished(python("-c", script, "fit", dataset, "--out", tmp_path))
    assert code == 1
    assert output.startswith("2000 samples\nError: `fit` needs ")
    assert "[train]" in output


@pytest.mark.parametrize("order", ["interleaved", "mixed"])
def test_drop_last_leaves_full_batches_on_every_rank(dataset, order):
    options = {"batch_size": 48, "world_size": 3, "order": order}
    readers = [ShardReader(dataset, rank=rank, drop_last=True, **options) for rank in range(3)]
    batches = [batch for reader in readers for batch in reader]
    assert [len(batch) for batch in batches] == [48] * 3 * len(readers[0])
    assert 0 < 2000 - len(set(concatenate(batches).rows)) == 2000 - 48 * len(batches) < 144 * len(readers[0].steps)
    assert list(ShardReader(dataset, batch_size=2001, order=order, drop_last=True)) == []
    with pytest.raises(SettingsError, match="another drop_last: False, not True"):
        readers[0].load_state_dict(ShardReader(dataset, **options).state_dict())
