"""Validation at each check, --patience, and charts."""

import json
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import SettingsError
from hotset.trainer import RunError, evaluate, fit, load_model, predict, save_tables
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, assert_same_run, index_of, interrupted, small, tensors_of

OVERFITTING = {"lr": 0.1, "batch_size": 60, "checks": 1, "skip": OFF, "order": "mixed"}


def checks_of(run):
    events = map(json.loads, (run / "log.jsonl").read_text().splitlines())
    return [event for event in events if event["event"] == "check"]


@pytest.fixture(scope="module")
def stopped(dataset, tmp_path_factory):
    run = tmp_path_factory.mktemp("stopped")
    fit(dataset, run, small(epochs=30, patience=2, **OVERFITTING))
    return run


def test_each_check_validates_even_without_skipping(dataset, tmp_path):
    metrics = fit(dataset, tmp_path, small(skip=OFF))
    checks = checks_of(tmp_path)
    assert len({check["validation_auc"] for check in checks}) == len(checks) == 5
    assert checks[-1]["validation_loss"] == pytest.approx(metrics["validation"]["log_loss"])
    assert checks[-1]["validation_auc"] == pytest.approx(metrics["validation"]["auc"])
    assert metrics["best"] is None


def test_a_patient_run_stands_for_its_best_check(dataset, stopped, tmp_path):
    losses = [check["validation_loss"] for check in checks_of(stopped)]
    epochs = int(np.argmin(losses)) + 1
    assert len(losses) == epochs + 2 < 30
    assert len(list(stopped.glob("checkpoint-*"))) == 2

    best = tmp_path / "best"
    expected = fit(dataset, best, small(epochs=epochs, **OVERFITTING))
    metrics = json.loads((stopped / "metrics.json").read_text())
    assert metrics["best"] == {"epoch": epochs - 1, "step": 34, "validation_loss": min(losses), "checks_since": 2}
    assert metrics["test"] == evaluate(stopped, dataset, device="cpu") == expected["test"]
    outputs = []
    for run in (stopped, best):
        out = tmp_path / f"of-{run.name}"
        tables = [path.read_bytes() for path in save_tables(run, out)]
        predict(run, dataset, out / "scores", device="cpu")
        warm = fit(dataset, out / "warm", small(**OVERFITTING), warm_start=run)
        outputs.append((tables, pq.read_table(out / "scores").to_pydict(), warm["test"]))
    assert outputs[0] == outputs[1]
    torch.testing.assert_close(load_model(stopped).state_dict(), load_model(best).state_dict(), rtol=0, atol=0)


def test_a_stopped_run_goes_on_from_its_last_weights_only_with_more_patience(dataset, stopped, tmp_path):
    run = shutil.copytree(stopped, tmp_path / "run")
    epochs = len(checks_of(stopped))
    fit(dataset, run, small(epochs=30, patience=2, **OVERFITTING), resume=True)
    assert_same_run(run, stopped)
    assert fit(dataset, run, small(epochs=30, patience=3, **OVERFITTING), resume=True)["best"]["checks_since"] == 3

    assert fit(dataset, run, small(epochs=epochs + 2, **OVERFITTING), resume=True)["best"] is None
    fit(dataset, tmp_path / "whole", small(epochs=epochs + 2, **OVERFITTING))
    assert_same_run(run, tmp_path / "whole")
    assert len(list(run.glob("checkpoint-*"))) == 1


@pytest.mark.parametrize("placement", ["fae", "hybrid", "resident"])
def test_each_placement_gets_its_best_weights_back(short_dataset, tmp_path, placement):
    settings = small(epochs=30, patience=1, placement=placement, **{**OVERFITTING, "order": "interleaved"})
    metrics = fit(short_dataset, tmp_path, settings)
    assert metrics["best"]["checks_since"] == 1
    assert metrics["test"] == evaluate(tmp_path, short_dataset, device="cpu")


def test_resumed_equals_uninterrupted(dataset, stopped, tmp_path):
    settings = small(epochs=30, patience=2, **OVERFITTING)
    interrupted(dataset, tmp_path, settings, after_steps=34 * len(checks_of(stopped)) - 5)
    assert index_of(tmp_path)["best"]["checks_since"] == 1
    fit(dataset, tmp_path, settings, resume=True)
    assert_same_run(tmp_path, stopped)


def test_patience_that_comes_late_keeps_the_weights_that_it_found(dataset, stopped, tmp_path):
    fit(dataset, tmp_path, small(epochs=len(checks_of(stopped)) - 2, **OVERFITTING))
    fit(dataset, tmp_path, small(epochs=30, patience=2, **OVERFITTING), resume=True)
    assert_same_run(tmp_path, stopped)


def test_patience_scores_the_whole_split_up_to_its_cap_and_changes_no_step(tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path / "dataset", validation=3000)
    options = {"order": "adaptive", "checks": 3, "batch_size": 40}
    whole = fit(dataset, tmp_path / "plain", small(**options))["validation"]["log_loss"]
    fit(dataset, tmp_path / "patient", small(patience=9, **options))
    monkeypatch.setattr("hotset.trainer.evaluation._PATIENCE_SAMPLES", 2500)
    fit(dataset, tmp_path / "capped", small(patience=9, **options))
    found = [checks_of(tmp_path / run)[-1]["validation_loss"] for run in ("plain", "patient", "capped")]
    assert [loss == pytest.approx(whole) for loss in found] == [False, True, False]
    torch.testing.assert_close(tensors_of(tmp_path / "patient"), tensors_of(tmp_path / "plain"), rtol=0, atol=0)


def test_patience_needs_validation_samples(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", train=10, validation=0)
    with pytest.raises(SettingsError, match="has no validation samples"):
        fit(dataset, tmp_path / "run", small(patience=1))
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_tensorboard_charts_the_checks_of_the_run_that_stands(dataset, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    fit(dataset, tmp_path, small(seed=1, checks=4), tensorboard=True)
    fit(dataset, tmp_path, small(checks=2), tensorboard=True, overwrite=True)
    fit(dataset, tmp_path, small(checks=2, epochs=2), tensorboard=True, resume=True)
    charts = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for name in ("loss", "validation_loss", "validation_auc"):
        assert [point.value for point in charts.Scalars(name)] == pytest.approx([c[name] for c in checks_of(tmp_path)])
    assert [point.step for point in charts.Scalars("loss")] == [42, 84, 126, 168]


def test_a_missing_tensorboard_is_named_before_any_work(dataset, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(RunError, match=r"\[tensorboard\] extra"):
        fit(dataset, tmp_path / "run", small(), tensorboard=True)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("value", "notes"), [(1.0, 0), (-100.0, 1)])
def test_a_bottom_mlp_that_has_died_is_noted(short_dataset, tmp_path, monkeypatch, value, notes):
    monkeypatch.setattr(torch.nn.init, "zeros_", lambda bias: torch.nn.init.constant_(bias, value))
    metrics = fit(short_dataset, tmp_path, small(skip=OFF))
    assert sum("ignores the dense columns" in note for note in metrics["notes"]) == notes
