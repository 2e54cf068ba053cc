"""On the same batches, every placement ends where plain PyTorch does."""

import dataclasses
import json
import os

import numpy as np
import pytest

from hotset.schemas import Manifest
from hotset.trainer import ShardReader, Skipping, fit
from hotset.trainer.training import order
from hotset.trainer.training.step import Step
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    PLACEMENTS,
    assert_equals_plain_pytorch,
    assert_same_to_rounding,
    needs_gpu,
    small,
    train_plainly,
    weights_of,
)


def test_the_shared_dataset_has_the_hard_cases(dataset):
    cold = [batch for batch in ShardReader(dataset, batch_size=24) if not batch.is_hot]
    rows = [set(batch.ids[:, 1][batch.ids[:, 1] >= 20]) for batch in cold]
    assert 0 < len(cold[-1]) < 24
    assert all(rows[i] & rows[i + 1] for i in range(len(rows) - 2)), "handed on to the next window"
    assert any(rows[i] & rows[i + 2] - rows[i + 1] for i in range(len(rows) - 2)), "needed while written back"


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("optimizer", ["adagrad", "sgd"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_equals_plain_pytorch(dataset, tmp_path, placement, optimizer, kernels):
    # 48 staging rows hold one cold batch, so each window has one.
    settings = small(placement=placement, optimizer=optimizer, kernels=kernels, skip=OFF, staging_rows=48, epochs=2)
    metrics = assert_equals_plain_pytorch(dataset, tmp_path, settings)
    moved = {purpose for purpose, size in metrics["bytes_moved"].items() if size}
    assert ("staging" in moved, "phase_changes" in moved) == (placement == "staged", placement == "fae")
    assert metrics["kernels"] == kernels


@pytest.mark.parametrize("kernels", [pytest.param("fused", marks=pytest.mark.slow), "plain"])
@pytest.mark.parametrize(("placement", "optimizer"), [*((name, "adagrad") for name in PLACEMENTS), ("staged", "sgd")])
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
def test_and_so_it_does_on_a_gpu(tmp_path, device, placement, optimizer, kernels):
    dataset = write_dataset(
        tmp_path / "dataset", train=50, validation=10, test=10, hot_share=0.4, table_rows=(5, 24, 36)
    )
    options = {"placement": placement, "optimizer": optimizer, "kernels": kernels, "batch_size": 7, "staging_rows": 9}
    assert_equals_plain_pytorch(dataset, tmp_path / "run", small(device=device, skip=OFF, **options))


@pytest.mark.parametrize("kernels", ["fused", "plain"])
@pytest.mark.parametrize("placement", ["staged", "fae", "resident"])
def test_and_with_the_weights_of_skipping(dataset, tmp_path, monkeypatch, placement, kernels):
    trained = []
    step = Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda self, batch: (trained.append(batch.source), step(self, batch)))
    settings = small(placement=placement, kernels=kernels, staging_rows=48, epochs=2)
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
        {"validation": 0, "test": 0, "train": 1},
    ],
    ids=["no hot", "no cold", "one hot table alone", "one sample"],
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


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        {"precision": "bf16", "kernels": "plain"},
        pytest.param({"precision": "tf32", "device": "cuda"}, marks=needs_gpu),
        pytest.param({"precision": "bf16", "device": "cuda", "compile": True}, marks=needs_gpu),
    ],
)
def test_lower_precision_learns_as_well(dataset, tmp_path, options):
    exact, rough = (fit(dataset, tmp_path, small(skip=OFF, lr=0.05, **o), overwrite=True) for o in ({}, options))
    assert exact["test"]["auc"] > 0.6
    assert 0 < abs(rough["test"]["log_loss"] - exact["test"]["log_loss"]) < 0.01


@pytest.mark.parametrize("kernels", [pytest.param(name, marks=needs_gpu) for name in ("fused", "plain")])
def test_staged_equals_resident_while_the_gpu_lags_behind_the_host(tmp_path, kernels):
    dataset = write_dataset(tmp_path / "dataset", train=400_000, part_samples=200_000, group_samples=100_000)
    for placement in ("staged", "resident"):
        options = {
            "model": "terabyte",
            "batch_size": 8192,
            "optimizer": "sgd",
            "staging_rows": 289,
            "checks": 1,
            "kernels": kernels,
        }
        fit(dataset, tmp_path / placement, small(placement=placement, device="cuda", skip=OFF, **options))
    assert_same_to_rounding(weights_of(tmp_path / "staged"), weights_of(tmp_path / "resident"))


def test_the_adaptive_order_follows_the_loss():
    position, steps, phases = order.Position(), {"hot": 200, "cold": 100}, []
    for loss in (5, 6, 7, 6, 5, 4, 3, 9, 9):
        order.begin_phase(position, steps)
        length = position.phase_end - position.step
        phases.append((position.phase, length))
        position.step, position.hot_steps = (
            position.phase_end,
            position.hot_steps + length * (position.phase == "hot"),
        )
        order.steer(position, loss)
    assert [length for _, length in phases] == [50, 100, 25, 25, 13, 25, 12, 50, 0]
    assert [kind for kind, _ in phases[:8]] == ["cold", "hot"] * 4
    for losses, bound in ((np.arange(10, 20), 1), (-np.arange(40), 100)):
        for loss in losses:
            order.steer(position, loss)
        assert position.rate_percent == bound
