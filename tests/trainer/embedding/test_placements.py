"""On the same batches, every placement ends where plain PyTorch does."""

import dataclasses
import itertools
import json
import os

import numpy as np
import pytest
import torch

from hotset.schemas import Manifest
from hotset.trainer import ShardReader, Skipping, fit
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    PLACEMENTS,
    assert_equals_plain_pytorch,
    assert_same_to_rounding,
    layer,
    on_a_gpu,
    recording_batches,
    small,
    train_plainly,
    weights_of,
    without_steps,
)


def test_the_shared_dataset_has_the_hard_cases(dataset):
    cold = [batch for batch in ShardReader(dataset, batch_size=24) if not batch.is_hot]
    rows = [set(batch.ids[:, 1][batch.ids[:, 1] >= 20]) for batch in cold]
    assert 0 < len(cold[-1]) < 24
    assert all(rows[i] & rows[i + 1] for i in range(len(rows) - 2)), "handed on to the next window"
    assert any(rows[i] & rows[i + 2] - rows[i + 1] for i in range(len(rows) - 2)), "needed while written back"


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize(
    "options",
    [{"top_vectors": True}, {"recipe": "paper"}, {"recipe": "paper", "optimizer": "sgd"}, {"weight_decay": 0.2}],
    ids=["robust", "paper", "paper's sgd", "decay"],
)
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_equals_plain_pytorch(dataset, tmp_path, placement, options, kernels):
    # 48 staging rows hold one cold batch, so each window has one.
    settings = small(placement=placement, kernels=kernels, skip=OFF, staging_rows=48, **options)
    metrics = assert_equals_plain_pytorch(dataset, tmp_path, settings)
    moved = {purpose for purpose, size in metrics["bytes_moved"].items() if size}
    assert ("staging" in moved, "phase_changes" in moved) == (placement == "staged", placement == "fae")
    assert metrics["kernels"] == kernels


@pytest.mark.parametrize("kernels", [pytest.param("fused", marks=pytest.mark.slow), "plain"])
@pytest.mark.parametrize(("placement", "optimizer"), [*((name, "adagrad") for name in PLACEMENTS), ("staged", "sgd")])
@on_a_gpu
def test_and_so_it_does_on_a_gpu(tmp_path, device, placement, optimizer, kernels):
    dataset = write_dataset(
        tmp_path / "dataset", train=50, validation=10, test=10, hot_share=0.4, table_rows=(5, 24, 36)
    )
    options = {"placement": placement, "optimizer": optimizer, "kernels": kernels, "batch_size": 7, "staging_rows": 9}
    options["weight_decay"] = 0.5 if placement in ("staged", "fae") and optimizer == "adagrad" else 0
    assert_equals_plain_pytorch(dataset, tmp_path / "run", small(device=device, skip=OFF, **options))


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("placement", ["staged", "fae", "resident"])
def test_and_with_the_weights_of_skipping(dataset, tmp_path, placement, kernels):
    settings = small(placement=placement, kernels=kernels, staging_rows=48, epochs=2, skip=Skipping(share=0.3))
    with recording_batches() as trained:
        assert fit(dataset, tmp_path, settings)["samples_skipped"] > 300
    assert max(batch.weights.max() for batch in trained if batch.weights is not None) > 1.2
    assert_same_to_rounding(weights_of(tmp_path), train_plainly(Manifest.load(dataset), settings, trained))


@pytest.mark.parametrize("staging_rows", [40, 100, 10_000])
def test_mixed_batches_with_layer_norm(short_dataset, tmp_path, staging_rows, device):
    settings = small(order="mixed", layer_norm=True, optimizer="sgd", lr=0.02, skip=OFF, device=device)
    assert_equals_plain_pytorch(short_dataset, tmp_path, dataclasses.replace(settings, staging_rows=staging_rows))


def test_fae_copies_only_used_rows_after_a_short_phase(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", table_rows=(5, 40, 3000), hot_rows=(5, 20, 2000))
    metrics = assert_equals_plain_pytorch(dataset, tmp_path / "run", small(placement="fae", skip=OFF))
    assert metrics["bytes_moved"]["phase_changes"] < 3 * 2025 * 32


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize(
    "shape",
    [
        {"hot_share": 0},
        {"hot_share": 1},
        {"table_rows": (9,), "hot_rows": (9,), "dense_columns": 0},
        {"validation": 0, "test": 0, "train": 4},
    ],
    ids=["no hot", "no cold", "one hot table alone", "four samples"],
)
def test_lopsided_datasets_train(tmp_path, shape, placement):
    dataset = write_dataset(tmp_path / "dataset", **{"train": 300, **shape})
    metrics = assert_equals_plain_pytorch(dataset, tmp_path / "run", small(placement=placement))
    assert (metrics["test"]["auc"] is None) == ("test" in shape)
    assert json.loads((tmp_path / "run" / "metrics.json").read_text()) == metrics


@pytest.mark.slow
@pytest.mark.parametrize("skip", ["stale", "stale-updates"])
def test_placements_agree_in_adaptive_order_with_skipping(dataset, tmp_path, skip, device):
    for placement in ("resident", "staged", "fae"):
        settings = small(placement=placement, order="adaptive", skip=Skipping(mode=skip), device=device)
        report = fit(dataset, tmp_path / placement, settings)["skipping"]
        assert report["samples_skipped"] + report["updates_skipped"] > 0
        if (
            device == "cpu" or "TRITON_INTERPRET" in os.environ
        ):  # on a real GPU, rounding can tip a row over the threshold
            assert_same_to_rounding(weights_of(tmp_path / placement), weights_of(tmp_path / "resident"))


@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_bf16_learns_as_well(dataset, tmp_path, kernels):
    options = ({}, {"precision": "bf16", "kernels": kernels})
    exact, rough = (fit(dataset, tmp_path, small(skip=OFF, lr=0.05, **each), overwrite=True) for each in options)
    assert exact["test"]["auc"] > 0.6
    assert 0 < abs(rough["test"]["log_loss"] - exact["test"]["log_loss"]) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{"precision": "tf32"}, {"precision": "bf16"}, {"precision": "bf16", "compile": True}]
)
@on_a_gpu
def test_and_so_does_lower_precision_on_a_gpu(tmp_path, device, options):
    dataset = write_dataset(tmp_path / "dataset", train=21, validation=0, test=40)
    shared = {"skip": OFF, "optimizer": "sgd", "batch_size": 7, "order": "mixed", "recipe": "paper"}
    fit(dataset, tmp_path / "exact", small(**shared))
    fit(dataset, tmp_path / "rough", small(**shared, **options, device=device, kernels="fused"))
    with without_steps():
        fit(dataset, tmp_path / "first", small(**shared))
    exact, rough, first = (weights_of(tmp_path / name) for name in ("exact", "rough", "first"))
    for name, weights in exact.items():
        assert (rough[name] - weights).norm() < 0.2 * (first[name] - weights).norm(), name


@pytest.mark.parametrize("kernels", [pytest.param("fused", marks=pytest.mark.slow), "plain"])
@on_a_gpu
def test_staging_loses_no_update_while_the_gpu_lags_behind_the_host(dataset, device, kernels):
    """Each lookup adds exactly 1 to its row, so no order of the additions can round differently."""
    embedding = layer(dataset, device=device, kernels=kernels, optimizer="sgd", lr=1, seed=None, staging_rows=150)
    batches = list(ShardReader(dataset, batch_size=100, order="mixed"))
    for batch in embedding.prefetch(batches, window_samples=200):
        torch.cuda._sleep(10_000_000)
        (-embedding(batch)).sum().backward()
        embedding.step()
    ids = np.concatenate([batch.ids for batch in batches])
    for table, rows in enumerate((5, 40, 300)):
        found = embedding.state_dict()[f"C{table + 1}.weight"]
        np.testing.assert_array_equal(found, np.bincount(ids[:, table], minlength=rows)[:, None].repeat(4, axis=1))


@pytest.mark.parametrize("staging_rows", [1, 14])
def test_a_batch_too_large_for_the_staging_area_is_looked_up_on_the_host(short_dataset, tmp_path, staging_rows, device):
    settings = small(staging_rows=staging_rows, order="mixed", skip=OFF, device=device)
    metrics = assert_equals_plain_pytorch(short_dataset, tmp_path, settings)
    (note,) = metrics["notes"]
    assert f"more cold rows than the {staging_rows} that can be staged" in note
    assert (metrics["bytes_moved"]["staging"] > 0) == (staging_rows > 1)


def test_the_adaptive_order_follows_the_loss(dataset, tmp_path):
    fit(dataset, tmp_path, small(order="adaptive", skip=OFF, batch_size=10, checks=1, epochs=3, lr=0.1, recipe="paper"))
    events = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    phases = [event for event in events if event["event"] == "check"]
    assert [phase["phase"] for phase in phases[:4]] == ["cold", "hot"] * 2
    assert phases[0]["step"] == -(-ShardReader(dataset, batch_size=10).steps["cold"] // 2)
    rate, falls, rates = 50, 0, [50]
    for before, after in itertools.pairwise(phase["validation_loss"] for phase in phases):
        falls = 0 if after > before else falls + 1
        rate = max(rate / 2, 1) if after > before else min(2 * rate, 100) if falls == 4 else rate
        falls %= 4
        rates.append(rate)
    assert [phase["rate_percent"] for phase in phases] == rates
    assert min(rates) == 1
    assert any(later > earlier for earlier, later in itertools.pairwise(rates))
