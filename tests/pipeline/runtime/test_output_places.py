"""No command writes into a dataset, and an export that was killed can be run again."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from hotset.pipeline import export, preprocess, rebudget, synth, verify
from hotset.schemas import DatasetError, SettingsError, storage
from hotset.schemas.outputs import locked
from tests.pipeline.runtime.test_runs import everything


@pytest.fixture
def copy(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "train" / "dataset")


@pytest.mark.parametrize("place", ["train/hot/new", "test/new", "vocab/C1/new", "report/rejected.jsonl", "../link/new"])
def test_no_command_writes_into_a_dataset(dataset, copy, log, tmp_path, place):
    (copy.parent / "link").symlink_to(copy / "train")
    out, before = copy / place, sorted(tmp_path.rglob("*"))
    for command in (
        lambda: export(copy, out, format="hugectr"),
        lambda: export(dataset, out, format="torchrec"),
        lambda: synth(out, rows=1),
        lambda: preprocess(log, out),
        lambda: preprocess(log, tmp_path / "out", scratch=out),
        lambda: rebudget(dataset, out, hot_budget="50%"),
    ):
        with pytest.raises(SettingsError, match="is part of a dataset"):
            command()
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["manifest.json", "README.md", "train/hot/part-00000.parquet"])
def test_overwrite_does_not_reach_a_datasets_files(dataset, copy, name):
    with pytest.raises(SettingsError, match="is part of a dataset"):
        synth(copy / name, rows=1, overwrite=True)
    assert everything(copy) == everything(dataset)


def test_a_dataset_on_a_store_is_kept_too(dataset, tmp_path):
    storage.write(f"memory://{tmp_path.name}/manifest.json", (dataset / "manifest.json").read_bytes())
    with pytest.raises(SettingsError, match="is part of a dataset"):
        synth(f"memory://{tmp_path.name}/test/hot/log", rows=1)


def test_other_places_are_free(copy, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web page"}')
    for out in (copy / "exported", copy / "exports/train", tmp_path / "test/exported"):
        export(copy, out, format="hugectr")
        assert (out / "train/_file_list.txt").exists()
    assert verify(copy) == []


KILLED_EXPORT = """
import os, pathlib, signal, sys
import pyarrow.parquet
from hotset.pipeline import export

dataset, out, step = sys.argv[1:]
owner, name = (pyarrow.parquet, "write_table") if step == "writing" else (pathlib.Path, "rename")
real = getattr(owner, name)
setattr(owner, name, lambda *given, **named: (real(*given, **named), os.kill(os.getpid(), signal.SIGKILL)))
export(dataset, out, format="hugectr")
"""


@pytest.mark.parametrize("step", ["writing", "moving"])
def test_a_killed_export_runs_again(dataset, tmp_path, step):
    out = tmp_path / "out"
    export(dataset, out, format="hugectr")
    expected = everything(out)
    shutil.rmtree(out)
    assert subprocess.run([sys.executable, "-c", KILLED_EXPORT, dataset, out, step]).returncode == -signal.SIGKILL
    assert everything(out)

    (out / "notes.txt").write_text("mine")
    with pytest.raises(SettingsError, match="not an empty folder"):
        export(dataset, out, format="hugectr")
    assert (out / "notes.txt").read_text() == "mine"
    (out / "notes.txt").unlink()
    export(dataset, out, format="hugectr")
    assert everything(out) == expected
    assert sorted(os.listdir(out)) == ["test", "train", "validation"]


def test_an_export_leaves_a_running_one_alone(dataset, tmp_path):
    storage.write(f"{tmp_path}/.hotset-export/draft/train_dense.npy", b"so far")
    with locked(tmp_path / ".hotset-export/lock", "out"), pytest.raises(DatasetError, match="Another run"):
        export(dataset, tmp_path, format="torchrec")
    assert list(everything(tmp_path).values()) == [b"so far"]
