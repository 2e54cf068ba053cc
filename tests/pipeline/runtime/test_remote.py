"""A real Dask cluster and a real S3 server, both on loopback."""

import contextlib
import gzip
import json
import os
import socket
import subprocess
import sys
import threading
import time

import fsspec
import pytest
from moto.server import ThreadedMotoServer

from hotset.pipeline import preprocess, rebudget, verify
from hotset.pipeline.runtime import cluster, resources
from hotset.schemas import DatasetError, HotsetError, InputError, SettingsError
from hotset.trainer import ShardReader
from tests.pipeline import ads, invented
from tests.pipeline.audit import data_files


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, file = folder, folder / "scheduler.json"
        self.start("scheduler", "--port", "0", "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, *arguments, **environment):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *loopback], env=os.environ | environment, cwd=self.folder
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def add_worker(self, memory="2GiB", **environment):
        options = ["--nthreads", "1", "--no-nanny", "--memory-limit", memory, "--local-directory", self.folder]
        return self.start("worker", self.address, *options, **environment)

    def wait_for_workers(self, count):
        with cluster.distributed.Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)


@pytest.fixture
def dask(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask")) as started:
        yield started


@pytest.fixture
def s3(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}", "key": "dummy", "secret": "dummy"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    environment = {f"FSSPEC_S3_{name.upper()}": value for name, value in options.items()}
    for name, value in (
        environment | {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1", "no_proxy": "*"}
    ).items():
        monkeypatch.setenv(name, value)
    store = fsspec.filesystem("s3", use_listings_cache=False)
    store.mkdir("bucket")
    yield store
    store.rm("bucket", recursive=True)
    server.stop()


@pytest.mark.usefixtures("small_tasks", "small_files")
@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_writes_the_same_bytes(dask, log, tmp_path, capsys):
    preprocess(log, tmp_path / "local", hot_budget="40%")
    doomed, _ = dask.add_worker(), dask.add_worker()
    dask.wait_for_workers(2)

    def kill_mid_run():
        wait_until(lambda: list(tmp_path.glob(".out.hotset-work/scratch/*/count/*.json")))
        doomed.kill()

    killer = threading.Thread(target=kill_mid_run)
    killer.start()
    preprocess(log, tmp_path / "out", hot_budget="40%", scheduler=dask.address, progress=True)
    assert doomed.poll() == -9
    killer.join()
    assert "Working with 2 threads" in capsys.readouterr().err
    assert data_files(tmp_path / "out") == data_files(tmp_path / "local")
    assert verify(tmp_path / "out") == []

    columns = invented.random_columns(seed=1)
    logs = [invented.write_log(tmp_path / str(n), invented.random_samples(columns, 300, n)) for n in range(2)]
    preprocess(logs[0], tmp_path / "old", schema=invented.write_schema(tmp_path / "schema.toml", columns))
    for name, scheduler in (("here", None), ("there", dask.address)):
        options = {"extends": tmp_path / "old", "holdout_by": "timestamp", "max_table_rows": 99}
        preprocess(logs[1], tmp_path / name, scheduler=scheduler, **options)
    assert data_files(tmp_path / "there") == data_files(tmp_path / "here")

    ad_log, ad_schema = ads.write(tmp_path / "ads")
    for name, scheduler in (("joined here", None), ("joined there", dask.address)):
        preprocess(ad_log, tmp_path / name, schema=ad_schema, scheduler=scheduler)
    assert data_files(tmp_path / "joined there") == data_files(tmp_path / "joined here")

    (tmp_path / "bad").write_bytes(log.read_bytes() + b"oops\n")
    with pytest.raises(InputError, match="line 2101: it has 1 field"):
        preprocess(tmp_path / "bad", tmp_path / "never", scheduler=dask.address)


def test_an_unreachable_scheduler(log, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(SettingsError, match="No Dask scheduler answers"):
            preprocess(log, tmp_path / "out", scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    assert not os.listdir(tmp_path)


def test_unfit_workers(dask, log, tmp_path, monkeypatch):
    def refusal(source=log, **options):
        with pytest.raises(SettingsError) as raised:
            preprocess(source, tmp_path / "out", scheduler=dask.address, **options)
        return str(raised.value)

    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    assert "has no workers" in refusal()

    dask.add_worker()
    dask.wait_for_workers(1)
    fsspec.filesystem("memory").pipe_file("/here-only.tsv", log.read_bytes())
    assert "cannot see memory://here-only.tsv" in refusal("memory://here-only.tsv")
    assert "cannot see memory://scratch" in refusal(scratch="memory://scratch")
    with monkeypatch.context() as patch:
        patch.setattr(resources, "THREAD_BYTES", 3 << 30)
        assert "Too little memory" in refusal()

    (tmp_path / "old/hotset-0.0.1.dist-info").mkdir(parents=True)
    (tmp_path / "old/hotset-0.0.1.dist-info/METADATA").write_text("Name: hotset\nVersion: 0.0.1\n")
    dask.add_worker(PYTHONPATH=str(tmp_path / "old"))
    dask.wait_for_workers(2)
    assert "has hotset 0.0.1" in refusal()


@pytest.fixture
def narrow(log, tmp_path):
    """Three tables make for few requests, each of which takes the test server some milliseconds."""
    columns = [
        '{name = "y", role = "label"}',
        *(f'{{name = "{name}", role = "categorical", type = "hex"}}' for name in "abc"),
    ]
    (tmp_path / "schema.toml").write_text(f"columns = [{', '.join(columns)}]")
    rows = [line.split("\t") for line in log.read_text().splitlines()]
    (tmp_path / "narrow.tsv").write_text("".join("\t".join([row[0], *row[14:17]]) + "\n" for row in rows))
    options = {"schema": tmp_path / "schema.toml", "hot_budget": "40%"}
    preprocess(tmp_path / "narrow.tsv", tmp_path / "local", **options)
    return options


@pytest.mark.slow
def test_from_s3_to_s3(s3, dask, narrow, tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "GEOMETRY", resources.Geometry(piece_bytes=20_000))
    content = (tmp_path / "narrow.tsv").read_bytes()
    middle = content.index(b"\n", len(content) // 2) + 1
    s3.pipe(
        {
            "bucket/logs/day_2": content[:middle],
            "bucket/logs/day_10": gzip.compress(content[middle:]),
            "bucket/logs/_SUCCESS": b"",
        }
    )
    dask.add_worker()
    manifest = preprocess(
        "s3://bucket/logs", "s3://bucket/out", scheduler=dask.address, scratch="s3://bucket/scratch", **narrow
    )

    s3.get("bucket/out", str(tmp_path / "fetched"), recursive=True)
    assert data_files(tmp_path / "fetched") == data_files(tmp_path / "local")
    assert not s3.find("bucket/scratch")
    assert verify("s3://bucket/out") == []
    assert sorted(row for batch in ShardReader("s3://bucket/out") for row in batch.rows) == list(range(1800))

    assert preprocess("s3://bucket/logs/day_*", "s3://bucket/out", **narrow) == manifest
    with pytest.raises(SettingsError, match="--overwrite is refused"):
        preprocess("s3://bucket/logs", "s3://bucket/out", overwrite=True, **narrow)
    rebudget("s3://bucket/out", "s3://bucket/wider", hot_budget="60%")
    s3.rm("bucket/wider/manifest.json")
    with pytest.raises(DatasetError, match="claimed by a run with other"):
        rebudget("s3://bucket/out", "s3://bucket/wider", hot_budget="70%")
    rebudget("s3://bucket/out", "s3://bucket/wider", hot_budget="60%")
    assert verify("s3://bucket/wider") == []
    with pytest.raises(HotsetError, match="no-such-bucket"):
        preprocess("s3://bucket/logs", "s3://no-such-bucket/out", **narrow)


def test_an_unreachable_store(tmp_path, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = {"endpoint_url": f"http://127.0.0.1:{unused.getsockname()[1]}", "key": "dummy", "secret": "dummy"}
        once = {"retries": {"total_max_attempts": 1}, "proxies": {}}
        monkeypatch.setitem(fsspec.config.conf, "s3", options | {"config_kwargs": once})
        monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
        with pytest.raises(InputError, match="s3://bucket/day_0 cannot be reached"):
            preprocess("s3://bucket/day_0", tmp_path / "out")
