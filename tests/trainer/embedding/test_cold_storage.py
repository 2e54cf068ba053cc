import errno
import os

import numpy as np
import pytest
import torch

from hotset.schemas import SettingsError
from hotset.trainer import RunError, evaluate, fit
from hotset.trainer.embedding import mapped
from tests.trainer.reference import assert_same_run, interrupted, layer, small, tensors_of


def test_it_ends_with_the_same_run_though_its_files_were_lost_on_the_way(dataset, tmp_path):
    settings = small(cold_storage=tmp_path / "cold", staging_rows=60)
    fit(dataset, tmp_path / "memory", small(staging_rows=60))
    interrupted(dataset, tmp_path / "mapped", settings, after_steps=55)
    metrics = fit(dataset, tmp_path / "mapped", settings, resume=True)
    assert_same_run(tmp_path / "mapped", tmp_path / "memory")
    assert evaluate(tmp_path / "mapped", dataset, device="cpu", cold_storage=tmp_path / "cold") == metrics["test"]
    assert os.listdir(tmp_path / "cold") == []


def test_a_folder_that_will_not_do_leaves_the_checkpoint_whole(short_dataset, tmp_path, monkeypatch):
    def refused(folder, message):
        with pytest.raises(RunError, match=message):
            fit(short_dataset, run, small(epochs=2, cold_storage=tmp_path / folder), resume=True)
        torch.testing.assert_close(tensors_of(run), before, rtol=0, atol=0)

    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    run = tmp_path / "run"
    fit(short_dataset, run, small())
    before = tensors_of(run)
    refused("run/log.jsonl", "cannot be written")
    for write in (full_disk, lambda descriptor, data, offset: data.nbytes - 1):
        monkeypatch.setattr(os, "pwrite", write)
        refused("filling", "cannot hold .* No space left")
    monkeypatch.setattr(os, "posix_fallocate", full_disk)
    refused("full", "cannot hold .* No space left")


def test_a_folder_serves_any_dataset_and_several_layers_at_once(dataset, list_dataset, tmp_path):
    layers = {source: layer(source, cold_storage=tmp_path) for source in (dataset, list_dataset)}
    for source, embedding in layers.items():
        torch.testing.assert_close(embedding.state_dict(), layer(source).state_dict(), rtol=0, atol=0)


def test_resident_has_no_rows_for_it():
    with pytest.raises(SettingsError, match="resident keeps none there"):
        small(placement="resident", cold_storage="cold")


def test_pages_are_asked_for_only_when_some_are_missing(tmp_path):
    records = mapped.MappedRecords(tmp_path, 10_000, 33).records
    places = np.arange(0, 10_000, 7)
    assert mapped.ask_ahead(records, places) == len(places)
    records[:] = 1
    assert mapped.ask_ahead(records, places) == 0


@pytest.mark.parametrize(("rows", "at_once"), [(1000, 0), (1000, 100), (1000, 1000), (200_000, 45_000)])
def test_rows_are_written_in_order_and_never_over_one_another(tmp_path, monkeypatch, rows, at_once):
    monkeypatch.setattr(mapped, "_STRETCH_BYTES", 4096)
    file = mapped.MappedRecords(tmp_path, rows, 3)
    rng = np.random.default_rng(0)
    expected = np.zeros((rows, 3), np.float32)
    for _ in range(20):  # so the cursor goes round several times
        chosen = rng.permutation(rows)[:at_once]
        expected[chosen] = rng.random((at_once, 3))
        file.replace(chosen, expected[chosen])
        laps = np.count_nonzero(np.diff(file.find(chosen)) <= 0)
        assert laps <= -(-at_once // (rows // 4))
        np.testing.assert_array_equal(file.records[file.find(np.arange(rows))], expected)
