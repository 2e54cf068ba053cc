"""Validation at each check, the best weights, --patience, --plateau, and charts."""

import json
import shutil
import sys

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import SettingsError
from hotset.trainer import HotEmbedding, RunError, evaluate, fit, load_model, predict, save_tables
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
    assert metrics["best"] == {
        "epoch": 0,
        "step": 84,
        "validation_loss": checks[-1]["validation_loss"],
        "checks_since": 0,
    }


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

    assert fit(dataset, run, small(epochs=epochs + 2, keep="last", **OVERFITTING), resume=True)["best"] is None
    fit(dataset, tmp_path / "whole", small(epochs=epochs + 2, keep="last", **OVERFITTING))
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


def test_judging_takes_the_whole_split_up_to_its_cap_and_changes_no_step(tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path / "dataset", validation=3000)
    options = {"order": "adaptive", "checks": 3, "batch_size": 40, "keep": "last"}
    whole = fit(dataset, tmp_path / "plain", small(**options))["validation"]["log_loss"]
    fit(dataset, tmp_path / "patient", small(patience=9, **options))
    monkeypatch.setattr("hotset.trainer.scoring._JUDGED_SAMPLES", 2500)
    fit(dataset, tmp_path / "capped", small(patience=9, **options))
    found = [checks_of(tmp_path / run)[-1]["validation_loss"] for run in ("plain", "patient", "capped")]
    assert [loss == pytest.approx(whole) for loss in found] == [True, True, False]
    torch.testing.assert_close(tensors_of(tmp_path / "patient"), tensors_of(tmp_path / "plain"), rtol=0, atol=0)


@pytest.mark.parametrize("weight_decay", [0, 0.05])
def test_more_epochs_give_no_worse_model_unless_the_last_weights_are_asked_for(dataset, tmp_path, weight_decay):
    def train(name, **options):
        metrics = fit(
            dataset, tmp_path / name, small(weight_decay=weight_decay, **{**OVERFITTING, "lr": 0.3}, **options)
        )
        assert evaluate(tmp_path / name, dataset) == metrics["test"]
        return metrics

    best = train("best", epochs=8)
    last = train("last", epochs=8, keep="last")
    losses = [check["validation_loss"] for check in checks_of(tmp_path / "best")]
    assert best["validation"]["log_loss"] == pytest.approx(min(losses))
    assert best["best"]["epoch"] == np.argmin(losses) < 7
    assert (last["best"], last["validation"]["log_loss"]) == (None, pytest.approx(losses[-1]))


def test_within_the_first_epoch_no_checkpoint_is_written_for_being_the_best(dataset, tmp_path):
    fit(dataset, tmp_path, small(), checkpoint_seconds=1e9)
    assert (tmp_path / "log.jsonl").read_text().count('"event": "checkpoint"') == 1 < len(checks_of(tmp_path))


def test_a_plateau_cuts_the_rates(dataset, tmp_path, monkeypatch):
    rates = []
    prefetch = HotEmbedding.prefetch
    monkeypatch.setattr(
        HotEmbedding, "prefetch", lambda self, batches: rates.append(self.lr) or prefetch(self, batches)
    )
    metrics = fit(dataset, tmp_path, small(epochs=10, plateau=2, **OVERFITTING))
    losses = [check["validation_loss"] for check in checks_of(tmp_path)]
    since_best = [len(losses[:end]) - 1 - np.argmin(losses[:end]) for end in range(1, 11)]
    cuts = np.cumsum([since > 0 and since % 2 == 0 for since in since_best])
    assert metrics["rate_cuts"] == cuts[-1] > 1
    assert rates == pytest.approx([0.1, *(0.1 * 0.2 ** cuts[:-1])])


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
