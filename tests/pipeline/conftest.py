import pytest

from hotset.pipeline import preprocess, synth
from tests.pipeline import miniature


@pytest.fixture
def small_tasks(monkeypatch):
    """Many pieces, chunks, partitions and ranges from a small log. No result may depend on these."""
    miniature.shrink_tasks(monkeypatch)


@pytest.fixture
def small_files(monkeypatch):
    """Several shards and vocabulary parts from a small log."""
    miniature.shrink_files(monkeypatch)


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log.tsv"
    synth(path, rows=2100, seed=1)
    return path


@pytest.fixture(scope="session")
def lines(log):
    """A short log's lines, without their newlines."""
    return tuple(log.read_text().splitlines()[:70])


@pytest.fixture(scope="session")
def dataset(log, tmp_path_factory):
    """Shared between tests: copy it to change it."""
    out = tmp_path_factory.mktemp("dataset") / "dataset"
    preprocess(log, out, hot_budget="40%")
    return out
