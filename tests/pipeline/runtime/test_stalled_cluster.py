"""A real Dask cluster whose workers are gone, paused, or bound to pause."""

import threading

import pytest

from hotset.pipeline import preprocess
from hotset.pipeline.runtime import cluster
from hotset.pipeline.runtime.build import Build
from hotset.schemas import SettingsError
from tests.pipeline.audit import data_files
from tests.pipeline.runtime.test_remote import Cluster, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def dask(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.mark.slow
def test_a_run_says_that_it_waits_for_workers(dask, log, dataset, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cluster, "WATCH_SECONDS", 0.05, raising=False)
    worker, claim, said = dask.add_worker(), Build.claim, []
    monkeypatch.setattr(Build, "claim", lambda build: (worker.kill(), claim(build)))

    def has_said(words):
        said.append(capsys.readouterr().err)
        return words in "".join(said)

    def bring_workers():
        try:
            wait_until(lambda: has_said("All workers are gone"), seconds=40)
            dask.add_worker(memory="10MiB")
            wait_until(lambda: has_said("Every worker is paused for lack of memory"), seconds=40)
        finally:
            dask.add_worker()

    helper = threading.Thread(target=bring_workers)
    helper.start()
    preprocess(log, tmp_path / "out", hot_budget="40%", scheduler=dask.address)
    helper.join()
    assert has_said("A worker is running again")
    assert (
        "".join(said).count(f"All workers are gone. Waiting for one: start it with `dask worker {dask.address}`") == 1
    )
    assert has_said("Every worker is paused")
    assert data_files(tmp_path / "out") == data_files(dataset)


@pytest.mark.slow
def test_memory_counts_only_up_to_where_a_worker_pauses(dask, log, tmp_path):
    """900 MiB would hold a process and a thread, of 384 MiB each. 80% of it does not."""
    dask.add_worker(memory="900MiB", DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE="False")
    preprocess(log, tmp_path / "out", scheduler=dask.address)
    dask.add_worker(memory="900MiB")
    dask.wait_for_workers(2)
    with pytest.raises(SettingsError, match=r"Too little memory: .* Dask pauses a worker at 80%"):
        preprocess(log, tmp_path / "never", scheduler=dask.address)
