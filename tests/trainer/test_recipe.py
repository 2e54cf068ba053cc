"""What the default recipe promises: any scale of input, live layers, calibration, and a refusal of useless data."""

import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import DatasetError, Manifest
from hotset.trainer import Settings, evaluate, fit, load_model, predict
from tests.trainer.generated import matrix, read_split, rewritten, write_dataset
from tests.trainer.reference import OFF, assert_same_to_rounding, recording_batches, small, weights_of


def probabilities(dataset, run, **options):
    fit(dataset, run, small(skip=OFF, **options))
    predict(run, dataset, run / "scores.parquet")
    return pq.read_table(run / "scores.parquet")["probability"].to_numpy()


@pytest.mark.parametrize(("factor", "offset"), [(1e5, 0), (1e-20, 0), (1e30, 0), (1, -300), (1e4, 1e6)])
def test_a_columns_scale_and_offset_change_nothing(short_dataset, tmp_path, factor, offset):
    moved = rewritten(short_dataset, tmp_path / "moved", I1=lambda table: table["I1"].to_numpy() * factor + offset)
    expected = probabilities(short_dataset, tmp_path / "plain")
    assert expected.std() > 0.01
    np.testing.assert_allclose(probabilities(moved, tmp_path / "run"), expected, atol=1e-4)

    manifest = Manifest.load(moved)
    test = read_split(moved, "test")
    inputs = (torch.from_numpy(matrix(test, names)) for names in (manifest.dense_columns, manifest.id_columns))
    np.testing.assert_allclose(load_model(tmp_path / "run")(*inputs).sigmoid(), expected, atol=1e-4)


def test_a_wild_value_does_not_set_its_columns_scale(dataset, tmp_path):
    def wild(table):
        return np.where(np.isin(table["row"], [5, 2100]), 1e30, table["I1"])

    damaged = rewritten(dataset, tmp_path / "damaged", I1=wild)
    found = probabilities(damaged, tmp_path / "run")
    np.testing.assert_allclose(found, probabilities(dataset, tmp_path / "plain"), atol=0.02)


def test_a_column_that_varies_only_in_one_shard_of_many_is_used(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", part_samples=100)
    rare = rewritten(dataset, tmp_path / "rare", I2=lambda table: np.where(table["row"].to_numpy() == 150, 9, 7))
    fit(rare, tmp_path / "run", small())
    assert load_model(tmp_path / "run").model.standardise(torch.tensor([[0, 7.0], [0, 9]]))[:, 1].tolist() == [0, 1]


def test_a_constant_column_has_no_effect_until_a_warm_start_meets_other_values(short_dataset, tmp_path):
    constant = rewritten(short_dataset, tmp_path / "constant", I1=lambda table: np.full(len(table), 1e9))
    old = fit(constant, tmp_path / "old", small())["test"]
    assert evaluate(tmp_path / "old", short_dataset) == old
    unmoved = fit(short_dataset, tmp_path / "unmoved", small(lr=1e-12), warm_start=tmp_path / "old")["test"]
    assert unmoved["log_loss"] == pytest.approx(old["log_loss"], abs=1e-6)
    fit(short_dataset, tmp_path / "new", small(), warm_start=tmp_path / "old")
    assert evaluate(tmp_path / "new", constant) != evaluate(tmp_path / "new", short_dataset)


def test_no_layer_is_dead_after_a_high_rate(dataset, tmp_path):
    fit(dataset, tmp_path, Settings(model="kaggle", lr=0.5, batch_size=50, device="cpu"))
    model = load_model(tmp_path).model
    dense = torch.from_numpy(matrix(read_split(dataset, "test"), ["I1", "I2"]))
    assert (model.bottom(model.standardise(dense)).std(dim=0) > 0).all()


def test_the_probabilities_follow_the_click_rate_of_the_validation_split(tmp_path):
    def fewer_clicks_later(table):
        rows = table["row"].to_numpy()
        return table["label"].to_numpy() * ((rows < 2000) | (rows % 3 > 0))

    dataset = write_dataset(tmp_path / "dataset", validation=8000, test=8000, part_samples=8000, group_samples=8000)
    drifted = rewritten(dataset, tmp_path / "drifted", label=fewer_clicks_later)
    assert fit(drifted, tmp_path / "run", small())["test"]["calibration"] == pytest.approx(1, abs=0.07)
    assert fit(drifted, tmp_path / "paper", small(recipe="paper"))["test"]["calibration"] > 1.25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": lambda table: table["row"].to_numpy() >= 1000}, "has the label 0, so there is nothing to learn"),
        ({"label": lambda table: np.ones(len(table))}, "has the label 1"),
        ({"importance": lambda table: table["row"].to_numpy() >= 1000}, "has the weight 0 in importance"),
        ({"importance": lambda table: table["label"].to_numpy()}, "whose importance is above 0 has the label 1"),
    ],
    ids=["no click", "only clicks", "no weight", "weight for clicks alone"],
)
@pytest.mark.parametrize("recipe", ["robust", "paper"])
def test_a_training_split_with_nothing_to_learn_is_refused(list_dataset, tmp_path, changes, message, recipe):
    with pytest.raises(DatasetError, match=message):
        fit(rewritten(list_dataset, tmp_path / "dataset", **changes), tmp_path / "run", small(recipe=recipe))
    assert not (tmp_path / "run").exists()


def test_one_click_in_any_shard_is_enough(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", part_samples=100)
    rare = rewritten(dataset, tmp_path / "rare", label=lambda table: table["row"].to_numpy() == 150)
    assert fit(rare, tmp_path / "run", small())["test"]["log_loss"] < 0.01


def test_the_scale_of_the_weights_changes_nothing(list_dataset, tmp_path):
    heavy = rewritten(list_dataset, tmp_path / "heavy", importance=lambda table: table["importance"].to_numpy() * 1024)
    found = probabilities(heavy, tmp_path / "run")
    np.testing.assert_allclose(found, probabilities(list_dataset, tmp_path / "plain"), atol=2e-3)


def test_validation_samples_without_weight_choose_nothing(list_dataset, tmp_path):
    dataset = rewritten(list_dataset, tmp_path / "dataset", importance=lambda table: table["row"].to_numpy() < 1000)
    assert fit(dataset, tmp_path / "run", small(epochs=2))["best"] is None


@pytest.mark.parametrize(("samples", "size"), [(204_799, 256), (204_800, 512), (10**9, 1024)])
def test_a_short_log_gets_smaller_batches(dataset, samples, size):
    manifest = Manifest.load(dataset)
    splits = {"train": dataclasses.replace(manifest.splits["train"], samples=samples)}
    manifest = dataclasses.replace(manifest, splits=splits)
    choices = [Settings(), Settings(recipe="paper"), Settings(batch_size=7)]
    assert [settings.resolved(manifest).batch_size for settings in choices] == [size, 1024, 7]


def test_dropout_is_the_same_in_both_kernels_and_leaves_torchs_generator_alone(short_dataset, tmp_path):
    before = torch.get_rng_state()
    for name, dropout in (("fused", 0.5), ("plain", 0.5), ("auto", 0)):
        metrics = fit(short_dataset, tmp_path / name, small(kernels=name, dropout=dropout, top=(16, 8)))
        assert evaluate(tmp_path / name, short_dataset) == metrics["test"]
    assert torch.get_rng_state().equal(before)
    assert_same_to_rounding(weights_of(tmp_path / "fused"), weights_of(tmp_path / "plain"))
    assert (weights_of(tmp_path / "fused")["rows/0/0"] - weights_of(tmp_path / "auto")["rows/0/0"]).abs().max() > 1e-2


def test_dropout_is_captured_too(short_dataset, tmp_path, device):
    with recording_batches() as batches:
        metrics = fit(short_dataset, tmp_path, small(device=device, dropout=0.5, batch_size=100, skip=OFF))
    assert metrics["samples_trained"] == sum(map(len, batches)) == 300
    assert evaluate(tmp_path, short_dataset, device="cpu")["auc"] == pytest.approx(metrics["test"]["auc"], abs=0.01)
