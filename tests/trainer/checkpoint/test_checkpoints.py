import contextlib
import json
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

from hotset.schemas import DatasetError
from hotset.schemas.models import PRESETS, Shape
from hotset.trainer import RunError, Settings, Skipping, fit, predict, save_tables
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    assert_same_run,
    before_each_step,
    finished,
    index_of,
    interrupted,
    python,
    rows_of,
    small,
    tensors_of,
)

FIXTURE = Path(__file__).parents[2] / "fixtures" / "checkpoint-v1"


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
        {"placement": "hybrid", "recipe": "paper"},
        {"weight_decay": 0.3, "dropout": 0.2, "top_vectors": True, "plateau": 1},
    ],
)
@pytest.mark.slow
def test_resumed_equals_uninterrupted(dataset, tmp_path, options):
    settings = small(epochs=2, **options)
    fit(dataset, tmp_path / "whole", settings)
    interrupted(dataset, tmp_path / "resumed", settings, after_steps=5)
    for steps, epoch in ((55, 0), (60, 1)):
        interrupted(dataset, tmp_path / "resumed", settings, after_steps=steps)
        position = index_of(tmp_path / "resumed")["position"]
        assert (position["epoch"], position["step"] > 0) == (epoch, True)
    fit(dataset, tmp_path / "resumed", settings, resume=True)
    assert_same_run(tmp_path / "resumed", tmp_path / "whole")


@pytest.mark.slow
def test_killed_while_writing_a_checkpoint(dataset, tmp_path):
    script = f"""
import os
import safetensors.torch
from hotset.trainer import fit
from tests.trainer.reference import small
save_file, calls = safetensors.torch.save_file, iter(range(3))

def save_or_die(tensors, path):
    save_file(tensors, path)
    if next(calls, None) is None:
        path.with_name(".tmpa1B2c3").touch()
        os.kill(os.getpid(), 9)

safetensors.torch.save_file = save_or_die
fit({str(dataset)!r}, {str(tmp_path / "killed")!r}, small(), checkpoint_seconds=0)
"""
    assert finished(python("-c", script, OMP_NUM_THREADS=str(torch.get_num_threads()))) == (
        -signal.SIGKILL,
        "",
    )
    assert 40 < index_of(tmp_path / "killed")["position"]["step"] <= 60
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


@contextlib.contextmanager
def files_limited_to(size):
    """As a full disk does, it fails a write midway."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def settings_of(run, **changes):
    saved = index_of(run)["settings"]
    return Settings(**{**saved, "skip": Skipping(**saved["skip"]), **changes})


@pytest.mark.slow
def test_tables_in_many_files_save_as_plain_arrays(tmp_path):
    dataset = write_dataset(tmp_path / "dataset", train=50, table_rows=(5, 40, 700_000))
    fit(dataset, tmp_path, small(embedding_dim=32, staging_rows=100, skip=OFF))
    assert len(index_of(tmp_path)["files"]) == 2
    paths = save_tables(tmp_path, tmp_path / "tables")
    assert sorted(paths[0].parent.iterdir()) == paths
    assert [path.name for path in paths] == ["C1.npy", "C2.npy", "C3.npy"]
    np.testing.assert_array_equal(np.load(paths[2]), rows_of(tensors_of(tmp_path), 2)[:, :32].numpy(), strict=True)
    with pytest.raises(RunError, match=r"C1\.npy exists"):
        save_tables(tmp_path, tmp_path / "tables")


def test_tables_that_were_cut_off_do_not_block_their_rerun(half_done, tmp_path, monkeypatch):
    with files_limited_to(2000), pytest.raises(RunError, match="cannot be written: File too large"):
        save_tables(half_done, tmp_path)
    assert not list(tmp_path.iterdir())

    def move_one(draft, path, replace=Path.replace):
        replace(draft, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", move_one)
        with pytest.raises(KeyboardInterrupt):
            save_tables(half_done, tmp_path)
    assert save_tables(half_done, tmp_path) == sorted(tmp_path.iterdir())


def test_others_may_read_a_checkpoint_as_they_may_its_index(half_done):
    (part,) = index_of(half_done)["files"]
    assert (half_done / part).stat().st_mode == (half_done / "checkpoint.json").stat().st_mode


def test_the_first_format_opens_whole(tmp_path):
    """The fixture is `half_done` and its dataset, as the first release wrote them. They must never be regenerated."""
    dataset = FIXTURE / "dataset"
    run = shutil.copytree(FIXTURE, tmp_path / "run")
    saved = index_of(run)
    assert {name.split("/")[0] for name in tensors_of(run)} == {"model", "optimizer", "rows", "skipper"}
    predict(run, dataset, tmp_path / "scores", device="cpu")
    expected = json.loads((FIXTURE / "first-predictions.json").read_text())
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores")["probability"][:8], expected, atol=1e-5)
    metrics = fit(dataset, run, settings_of(run), resume=True)
    assert not [note for note in metrics["notes"] if "starts over" in note or "warms up again" in note]
    assert metrics["samples_trained"] + metrics["samples_skipped"] == 2000
    assert metrics["skipping"]["history"][0] == json.loads(saved["skipper"])["history"][0]


def test_the_second_format_opens_whole(tmp_path):
    """A TBSM with lists, stopped by --patience, and its generated dataset. They must never be regenerated."""
    run = shutil.copytree(FIXTURE.with_name("checkpoint-v2"), tmp_path / "run")
    saved = index_of(run)
    assert (saved["format_version"], saved["best"]["checks_since"], list(saved["list_columns"])) == (
        2,
        2,
        ["seen", "tags"],
    )
    predict(run, run / "dataset", tmp_path / "scores", device="cpu")
    expected = json.loads((run / "first-predictions.json").read_text())
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores")["probability"][:8], expected, atol=1e-5)
    metrics = fit(run / "dataset", run, settings_of(run, patience=3), resume=True)
    assert not [note for note in metrics["notes"] if "starts over" in note or "warms up again" in note]
    assert metrics["samples_trained"] > saved["samples_trained"]
    assert (metrics["settings"]["recipe"], metrics["settings"]["mlp_lr"]) == ("paper", saved["settings"]["lr"])


def test_the_third_format_opens_whole(tmp_path):
    """The robust recipe with weight decay, on the second format's dataset. It must never be regenerated."""
    dataset = FIXTURE.with_name("checkpoint-v2") / "dataset"
    run = shutil.copytree(FIXTURE.with_name("checkpoint-v3"), tmp_path / "run")
    saved = index_of(run)
    assert (saved["format_version"], "decay/clock" in tensors_of(run)) == (3, True)
    predict(run, dataset, tmp_path / "scores", device="cpu")
    expected = json.loads((run / "first-predictions.json").read_text())
    np.testing.assert_allclose(pq.read_table(tmp_path / "scores")["probability"][:8], expected, atol=1e-5)
    metrics = fit(dataset, run, settings_of(run, epochs=3), resume=True)
    assert not [note for note in metrics["notes"] if "starts over" in note or "warms up again" in note]
    assert metrics["samples_trained"] > saved["samples_trained"]


def test_failures_leave_the_last_checkpoint_intact(dataset, run, half_done, tmp_path):
    def refused(error, message, source=dataset, **changes):
        with pytest.raises(error, match=message):
            fit(source, run, small(**changes), resume=True, checkpoint_seconds=0)
        torch.testing.assert_close(tensors_of(run), tensors_of(half_done), rtol=0, atol=0)
        assert len(list(run.glob("checkpoint-*"))) == 1

    refused(RunError, "no longer finite", lr=1e30)
    refused(RunError, "another id space", write_dataset(tmp_path / "other", table_rows=(5, 40, 301)))
    refused(RunError, "--optimizer adagrad, not sgd", optimizer="sgd")
    refused(RunError, "--batch-size 24, not 25", batch_size=25)
    refused(RunError, "--model small and --embedding-dim 4, not 8", embedding_dim=8)
    damaged = shutil.copytree(dataset, tmp_path / "damaged")
    (damaged / "test/hot/part-00000.parquet").unlink()
    refused(DatasetError, "test/hot/part-00000.parquet is missing", damaged)
    with files_limited_to(14_000):
        refused(RunError, "A checkpoint in .* cannot be written: .*File too large")


def test_an_overwrite_keeps_the_old_run_until_the_new_one_has_a_checkpoint(dataset, tmp_path):
    def files():
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file() and path.name != "log.new.jsonl"}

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
    assert index_of(run)["settings"]["seed"] == 2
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

    saved = index_of(run)
    part = run / next(iter(saved["files"]))
    part.write_bytes(part.read_bytes()[:-1] + b"?")
    refused("part-00000.safetensors is damaged")
    part.unlink()
    refused("cannot be read")
    for change, message in (({"files": {}}, "only a part of the model"), ({"format_version": 4}, "Upgrade")):
        (run / "checkpoint.json").write_text(json.dumps(saved | change))
        refused(message)
    (run / "checkpoint.json").write_text("{")
    refused("checkpoint.json is damaged")


def test_a_folder_in_use_is_left_alone(dataset, run, tmp_path):
    with pytest.raises(RunError, match="already holds a run"):
        fit(dataset, run, small())
    second_run = before_each_step(lambda batch: fit(dataset, run, small(), resume=True))
    with second_run, pytest.raises(RunError, match="Another run"):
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
