import dataclasses
import errno
import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.schemas.models import PRESETS, Shape
from hotset.trainer import RunError, Skipping, fit, predict, save_tables
from hotset.trainer.embedding import numbering
from hotset.trainer.training import checkpoint, journal, saved_rows
from hotset.trainer.training.step import Step
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, finished, python, small, tensors_of, weights_of

FIXTURE = Path(__file__).parents[2] / "fixtures" / "checkpoint-v1"


def interrupted(dataset, run, settings, *, after_steps, how="resume"):
    real, calls = Step.__call__, iter(range(after_steps))

    def step(self, batch):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        real(self, batch)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Step, "__call__", step)
        with pytest.raises(KeyboardInterrupt):
            fit(dataset, run, settings, checkpoint_seconds=0, **{how: True})


def assert_same_run(run, other):
    torch.testing.assert_close(tensors_of(run), tensors_of(other), rtol=0, atol=0)
    ours, theirs = (json.loads((folder / "metrics.json").read_text()) for folder in (run, other))
    for metrics in (ours, theirs):
        metrics["skipping"].pop("seconds_saved_estimate", None)
    for name in ("samples_trained", "samples_skipped", "validation", "test", "skipping"):
        assert ours[name] == theirs[name]


@pytest.fixture(scope="module")
def half_done(dataset, tmp_path_factory):
    run = tmp_path_factory.mktemp("half-done")
    interrupted(dataset, run, small(), after_steps=55)
    return run


@pytest.fixture
def run(half_done, tmp_path):
    return shutil.copytree(half_done, tmp_path / "run")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"order": "mixed", "skip": Skipping(mode="random"), "optimizer": "sgd"},
        {"order": "adaptive", "placement": "fae", "skip": Skipping(mode="stale-updates")},
        {"order": "adaptive", "skip": Skipping(rule="paper", drift="l2")},
        {"placement": "hybrid"},
    ],
)
@pytest.mark.slow
def test_resumed_equals_uninterrupted(dataset, tmp_path, options):
    settings = small(epochs=2, **options)
    fit(dataset, tmp_path / "whole", settings)
    interrupted(dataset, tmp_path / "resumed", settings, after_steps=5)
    for steps, epoch in ((55, 0), (60, 1)):
        interrupted(dataset, tmp_path / "resumed", settings, after_steps=steps)
        position = checkpoint.read_index(tmp_path / "resumed").position
        assert (position.epoch, position.step > 0) == (epoch, True)
    fit(dataset, tmp_path / "resumed", settings, resume=True)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


@pytest.mark.slow
def test_killed_while_writing_a_checkpoint(dataset, tmp_path):
    script = f"""
import os
from hotset.trainer import fit
from hotset.trainer.training import checkpoint
from tests.trainer.reference import small
real = checkpoint.commit
checkpoint.commit = lambda run, new: os.kill(os.getpid(), 9) if new.position.step > 60 else real(run, new)
fit({str(dataset)!r}, {str(tmp_path / "killed")!r}, small(), checkpoint_seconds=0)
"""
    assert finished(python("-c", script, OMP_NUM_THREADS=str(torch.get_num_threads()))) == (
        -signal.SIGKILL,
        "",
    )
    assert 40 < checkpoint.read_index(tmp_path / "killed").position.step <= 60
    for name in ("killed", "whole"):
        fit(dataset, tmp_path / name, small(), resume=True)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    assert len(list((tmp_path / "killed").glob("checkpoint-*"))) == 1


@pytest.mark.slow
def test_more_epochs_under_any_placement_equal_a_longer_run(dataset, tmp_path):
    fit(dataset, tmp_path / "whole", small(epochs=4, skip=OFF))
    for epochs, placement in enumerate(("fae", "hybrid", "resident", "staged"), start=1):
        fit(dataset, tmp_path / "resumed", small(epochs=epochs, placement=placement, skip=OFF), resume=True)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


def test_a_new_budget_keeps_the_checkpoint(dataset, run, tmp_path):
    rebudgeted = write_dataset(tmp_path / "rebudgeted", split_by=(4, 30, 12))
    for name, source in (("before", dataset), ("after", rebudgeted)):
        predict(run, source, tmp_path / name, device="cpu")
    assert pq.read_table(tmp_path / "before").equals(pq.read_table(tmp_path / "after"))
    notes = " ".join(fit(rebudgeted, run, small(), resume=True)["notes"])
    assert "unfinished epoch starts over" in notes
    assert "skipping warms up again" in notes


def test_tables_in_many_files_save_as_plain_arrays(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(numbering, "PIECE_ROWS", 7)
    monkeypatch.setattr(saved_rows, "_FILE_BYTES", 4000)
    fit(dataset, tmp_path, small())
    assert len(checkpoint.read_index(tmp_path).files) > 3
    weights, paths = weights_of(tmp_path), save_tables(tmp_path, tmp_path / "tables")
    assert [path.name for path in paths] == ["C1.npy", "C2.npy", "C3.npy"]
    expected = torch.cat([weights[f"rows/2/{first}"] for first in range(0, 300, 7)])
    np.testing.assert_array_equal(np.load(paths[2]), expected.numpy(), strict=True)
    with pytest.raises(RunError, match=r"C1\.npy exists"):
        save_tables(tmp_path, tmp_path / "tables")


def test_the_first_format_opens_whole(tmp_path):
    """The fixture is `half_done` and its dataset, as the first release wrote them. They must never be regenerated."""
    dataset = FIXTURE / "dataset"
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    saved = checkpoint.read_index(run)
    assert {name.split("/")[0] for name in tensors_of(run)} == {"model", "optimizer", "rows", "skipper"}
    predict(run, dataset, tmp_path / "scores", device="cpu")
    expected = json.loads((FIXTURE / "first-predictions.json").read_text())
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores")["probability"][:8], expected, atol=1e-5)
    metrics = fit(dataset, run, saved.settings, resume=True)
    assert not [note for note in metrics["notes"] if "starts over" in note or "warms up again" in note]
    assert metrics["samples_trained"] + metrics["samples_skipped"] == 2000
    assert metrics["skipping"]["history"][0] == json.loads(saved.skipper)["history"][0]


def test_the_second_format_opens_whole(tmp_path):
    """A TBSM with lists, stopped by --patience, and its generated dataset. They must never be regenerated."""
    run = shutil.copytree(FIXTURE.with_name("checkpoint-v2"), tmp_path / "run")
    saved = checkpoint.read_index(run)
    assert (saved.format_version, saved.best.checks_since, list(saved.list_columns)) == (2, 2, ["seen", "tags"])
    predict(run, run / "dataset", tmp_path / "scores", device="cpu")
    expected = json.loads((run / "first-predictions.json").read_text())
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores")["probability"][:8], expected, atol=1e-5)
    metrics = fit(run / "dataset", run, dataclasses.replace(saved.settings, patience=3), resume=True)
    assert not [note for note in metrics["notes"] if "starts over" in note or "warms up again" in note]
    assert metrics["samples_trained"] > saved.samples_trained


@pytest.mark.parametrize(("lists", "options", "version"), [(False, {}, 1), (False, {"top": (9,)}, 2), (True, {}, 2)])
def test_format_1_is_written_only_if_its_readers_get_it_right(
    short_dataset, list_dataset, tmp_path, lists, options, version
):
    fit(list_dataset if lists else short_dataset, tmp_path, small(**options))
    assert checkpoint.read_index(tmp_path).format_version == version


def test_failures_leave_the_last_checkpoint_intact(dataset, run, half_done, tmp_path, monkeypatch):
    def refused(error, message, source=dataset, **changes):
        with pytest.raises(error, match=message):
            fit(source, run, small(**changes), resume=True, checkpoint_seconds=0)
        torch.testing.assert_close(tensors_of(run), tensors_of(half_done), rtol=0, atol=0)
        assert len(list(run.glob("checkpoint-*"))) == 1

    def full_disk(path, content, *more):
        path.write_bytes(content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    refused(RunError, "no longer finite", lr=1e30)
    refused(RunError, "another id space", write_dataset(tmp_path / "other", table_rows=(5, 40, 301)))
    refused(RunError, "--optimizer adagrad, not sgd", optimizer="sgd")
    refused(RunError, "--batch-size 24, not 25", batch_size=25)
    refused(RunError, "--model small and --embedding-dim 4, not 8", embedding_dim=8)
    damaged = shutil.copytree(dataset, tmp_path / "damaged")
    (damaged / "test/hot/part-00000.parquet").unlink()
    refused(DatasetError, "test/hot/part-00000.parquet is missing", damaged)
    monkeypatch.setattr(checkpoint, "_write_through", full_disk)
    refused(RunError, "cannot be written: No space left")


def test_an_overwrite_keeps_the_old_run_until_the_new_one_has_a_checkpoint(dataset, tmp_path):
    def files():
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != journal.NEW_LOG}

    run = tmp_path / "run"
    fit(dataset, run, small(skip=OFF))
    before = files()
    with pytest.raises(RunError, match="no longer finite"):
        fit(dataset, run, small(lr=1e30), overwrite=True)
    assert files() == before
    metrics = fit(dataset, run, small(skip=OFF, epochs=2), resume=True)
    assert (metrics["samples_trained"], "resumes the run before it" in metrics["notes"][0]) == (4000, True)

    interrupted(dataset, run, small(seed=1), after_steps=5, how="overwrite")
    assert "starts at the beginning" in fit(dataset, run, small(seed=1), resume=True)["notes"][0]
    fit(dataset, tmp_path / "whole", small(seed=1))
    assert_same_run(run, tmp_path / "whole")

    interrupted(dataset, run, small(seed=2), after_steps=30, how="overwrite")
    assert checkpoint.read_index(run).settings.seed == 2
    assert {path.name for path in run.glob("*.json*")} == {"checkpoint.json", "log.jsonl"}
    assert json.loads((run / "log.jsonl").read_text().splitlines()[0])["settings"]["seed"] == 2


def test_a_checkpoint_holds_its_shape_whatever_becomes_of_the_preset(dataset, run, tmp_path, monkeypatch):
    for name, source, folder in (("ours", dataset, run), ("first", FIXTURE / "dataset", FIXTURE)):
        predict(folder, source, tmp_path / "before", device="cpu")
        with monkeypatch.context() as patch:
            patch.setitem(PRESETS, "small", Shape(8, (3,), (3, 3)))
            predict(folder, source, tmp_path / name, device="cpu")
        assert pq.read_table(tmp_path / name).equals(pq.read_table(tmp_path / "before"))


def test_a_damaged_or_newer_checkpoint_is_refused(dataset, run, tmp_path):
    def refused(message):
        with pytest.raises(RunError, match=message):
            predict(run, dataset, tmp_path / "scores")

    saved = checkpoint.read_index(run)
    part = run / next(iter(saved.files))
    part.write_bytes(part.read_bytes()[:-1] + b"?")
    refused("part-00000.safetensors is damaged")
    part.unlink()
    refused("cannot be read")
    for change, message in (({"files": {}}, "only a part of the model"), ({"format_version": 3}, "Upgrade")):
        checkpoint.commit(run, dataclasses.replace(saved, **change))
        refused(message)
    (run / "checkpoint.json").write_text("{")
    refused("checkpoint.json is damaged")


def test_a_folder_in_use_is_left_alone(dataset, run, tmp_path):
    with pytest.raises(RunError, match="already holds a run"):
        fit(dataset, run, small())
    with journal.claimed(run, resume=True, overwrite=False), pytest.raises(RunError, match="Another run"):
        fit(dataset, run, small(), resume=True)
    mine = [tmp_path / "metrics.json", run / "notes.txt", next(run.glob("checkpoint-*")) / "notes.txt"]
    for path in mine:
        path.write_text("mine")
    with pytest.raises(RunError, match="that hotset did not write"):
        fit(dataset, tmp_path, small(), overwrite=True)
    with pytest.raises(RunError, match="holds no predictions"):
        predict(run, dataset, mine[0])
    assert fit(dataset, run, small(skip=OFF), overwrite=True)["samples_trained"] == 2000
    assert [path.read_text() for path in mine] == ["mine"] * 3
