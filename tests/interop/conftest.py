"""Recipes and other people's libraries, on a dataset that the pipeline made."""

import importlib
import os

import pytest


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    pytest.importorskip("dask")
    from hotset.pipeline import preprocess, synth

    folder = tmp_path_factory.mktemp("interop")
    synth(folder / "log.tsv", rows=14_000)
    preprocess([folder / "log.tsv"], folder / "dataset", hot_budget="30%", workers=1)
    return folder / "dataset"


@pytest.fixture
def need(monkeypatch, tmp_path):
    """Import a library of the interop group. Its absence is a failure in CI, and a skip elsewhere."""
    for name, value in {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    return importlib.import_module if os.environ.get("CI") else pytest.importorskip
