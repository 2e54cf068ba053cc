"""On the same batches, every placement ends where plain PyTorch does."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from hotset.schemas import Manifest
from hotset.trainer import ShardReader, Skipping, fit
from hotset.trainer.embedding.store import Store
from hotset.trainer.training import order, step
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, assert_same_to_rounding, small, train_plainly, weights_of

PLACEMENTS = ["staged", "fae", "hybrid", "resident"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def epochs_of(dataset, settings):
    reader = ShardReader(dataset, batch_size=settings.batch_size, seed=settings.seed, order=settings.order)
    for epoch in range(settings.epochs):
        reader.set_epoch(epoch)
        yield from reader


def assert_equals_plain_pytorch(dataset, run, settings):
    metrics = fit(dataset, run, settings)
    expected = train_plainly(Manifest.load(dataset), settings, epochs_of(dataset, settings))
    assert_same_to_rounding(weights_of(run), expected)
    return metrics


def test_the_shared_dataset_has_the_hard_cases(dataset):
    cold = [batch for batch in ShardReader(dataset, batch_size=24) if not batch.is_hot]
    rows = [set(batch.ids[:, 1][batch.ids[:, 1] >= 20]) for batch in cold]
    assert 0 < len(cold[-1]) < 24
    assert all(rows[i] & rows[i + 1] for i in range(len(rows) - 2)), "handed on to the next window"
    assert any(rows[i] & rows[i + 2] - rows[i + 1] for i in range(len(rows) - 2)), "needed while written back"


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adagrad", "sgd"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_each_placement_equals_plain_pytorch(dataset, tmp_path, placement, optimizer, device):
    # 48 staging rows hold one cold batch, so each window has one.
    settings = small(placement=placement, optimizer=optimizer, device=device, skip=OFF, staging_rows=48, epochs=2)
    metrics = assert_equals_plain_pytorch(dataset, tmp_path, settings)
    moved = {purpose for purpose, size in metrics["bytes_moved"].items() if size}
    assert ("staging" in moved, "phase_changes" in moved) == (placement == "staged", placement == "fae")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("staging_rows", [40, 100, 10_000])
def test_mixed_batches_with_layer_norm(dataset, tmp_path, staging_rows, device):
    settings = small(order="mixed", layer_norm=True, optimizer="sgd", lr=0.02, skip=OFF, device=device)
    assert_equals_plain_pytorch(dataset, tmp_path, dataclasses.replace(settings, staging_rows=staging_rows))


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


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("skip", ["stale", "stale-updates"])
def test_placements_agree_in_adaptive_order_with_skipping(dataset, tmp_path, skip, device):
    for placement in ("resident", "staged", "fae"):
        settings = small(placement=placement, order="adaptive", skip=Skipping(mode=skip), device=device)
        report = fit(dataset, tmp_path / placement, settings)["skipping"]
        assert report["samples_skipped"] + report["updates_skipped"] > 0
        if device == "cpu":  # on a GPU, rounding can tip a row over the threshold
            assert_same_to_rounding(weights_of(tmp_path / placement), weights_of(tmp_path / "resident"))


@pytest.mark.parametrize("placement", ["staged", "fae"])
def test_the_gpu_step_survives_being_recorded_and_replayed(dataset, tmp_path, monkeypatch, placement):
    """Like a CUDA graph, a trace keeps tensors but no Python, and fails on any read of a tensor's value."""

    def record(device, *pieces):
        return torch.no_grad()(make_fx(lambda: [piece() for piece in pieces] and None)().forward)

    def update(self, rows, gradients, lr):
        self.update_in_tensors(rows.flatten(), gradients.reshape(-1, self.dim), lr)

    settings = small(placement=placement, skip=Skipping(mode="stale-updates"), staging_rows=48)
    expected = fit(dataset, tmp_path / "eager", settings)["skipping"]["updates_skipped"]
    monkeypatch.setattr(step, "capture", record)
    monkeypatch.setattr(Store, "update", update)
    assert fit(dataset, tmp_path / "replayed", settings)["skipping"]["updates_skipped"] == expected > 0
    assert_same_to_rounding(weights_of(tmp_path / "replayed"), weights_of(tmp_path / "eager"))


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "bf16"},
        pytest.param({"precision": "tf32", "device": "cuda"}, marks=needs_gpu),
        pytest.param({"precision": "bf16", "device": "cuda", "compile": True}, marks=needs_gpu),
    ],
)
def test_lower_precision_learns_as_well(dataset, tmp_path, options):
    exact, rough = (fit(dataset, tmp_path, small(skip=OFF, lr=0.05, **o), overwrite=True) for o in ({}, options))
    assert exact["test"]["auc"] > 0.6
    assert 0 < abs(rough["test"]["log_loss"] - exact["test"]["log_loss"]) < 0.01


@needs_gpu
def test_staged_equals_resident_while_the_gpu_lags_behind_the_host(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", train=400_000, part_samples=200_000, group_samples=100_000)
    for placement in ("staged", "resident"):
        options = {
            "model": "terabyte",
            "batch_size": 8192,
            "optimizer": "sgd",
            "staging_rows": 289,
            "checks": 1,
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
