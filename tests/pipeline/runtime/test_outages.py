"""An S3 server on loopback that goes down at a chosen request, and names that it could take for globs."""

import gc
import gzip
import logging
import re
import socket
import threading

import fsspec
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from hotset.pipeline import export, preprocess, synth, verify
from hotset.schemas import HotsetError, storage
from hotset.trainer import ShardReader
from tests.pipeline.audit import data_files

pytestmark = pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")


class Store:
    """From the request that `down_at` names on, it hangs up, or answers 503 if it is `busy`."""

    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.busy = False
        self.down_at(None)

    def down_at(self, pattern, *, after=0):
        self.pattern = pattern
        self.left = after

    def __call__(self, request, respond):
        if self.pattern and re.search(self.pattern, f"{request['REQUEST_METHOD']} {request['RAW_URI']}"):
            self.left -= 1
        if self.left >= 0:
            return self.moto(request, respond)
        if not self.busy:
            request["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
        respond("503 Service Unavailable", [])
        return [b"<Error><Code>ServiceUnavailable</Code><Message>Try later</Message></Error>"]


@pytest.fixture
def store(monkeypatch, caplog):
    caplog.set_level(logging.ERROR, "werkzeug")
    store = Store()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,)).start()
    options = {"endpoint_url": f"http://127.0.0.1:{server.port}", "key": "dummy", "secret": "dummy"}
    once = {"retries": {"total_max_attempts": 1}, "proxies": {}}
    monkeypatch.setitem(fsspec.config.conf, "s3", options | {"config_kwargs": once})
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    client = fsspec.filesystem("s3", use_listings_cache=False)
    client.mkdir("outage")
    yield store
    store.down_at(None)
    for name in client.find("outage"):
        client.rm_file(name)
    client.rmdir("outage")
    server.shutdown()


@pytest.fixture
def run(store, tmp_path):
    """From the store to the store, with scratch there too. The log has one table, for few requests."""
    schema = tmp_path / "schema.toml"
    schema.write_text('columns = [{name = "y", role = "label"}, {name = "a", role = "categorical", type = "hex"}]')
    lines = "".join(f"{n % 2}\t{n % 23:08x}\n" for n in range(100)).encode()
    storage.write("s3://outage/log.gz", gzip.compress(lines))

    def run(out="s3://outage/out", scratch="s3://outage/scratch"):
        preprocess("s3://outage/log.gz", out, schema=schema, scratch=scratch, holdout=0, workers=1)

    return run


def assert_one_message(command, store):
    with pytest.raises(HotsetError, match=r"s3://outage\S* cannot be reached") as raised:
        command()
    assert "damaged" not in str(raised.value)
    assert len(str(raised.value).splitlines()) == 1
    del raised
    gc.collect()  # a file that was left open would try again now
    store.down_at(None)


@pytest.mark.slow
@pytest.mark.parametrize("busy", [False, True])
def test_a_run_through_one_outage_after_another(store, run, tmp_path, busy):
    store.busy = busy
    outages = [
        (r"GET .*log\.gz", 0),
        (r"GET .*log\.gz", 1),
        (r"PUT .*\.spill", 0),
        (r"GET .*\.spill", 1),
        (r"PUT .*/count/0\.json", 0),
        (r"DELETE .*\.spill", 0),
        (r"PUT .*\.hotset-claim", 0),
        (r"GET .*/vocab/", 0),
        (r"PUT .*/train/", 0),
        (r"PUT .*manifest\.json", 0),
        (r"DELETE .*\.json", 3),
    ]
    for request, after in outages[1::3] if busy else outages:  # a busy store fails in the same places
        store.down_at(request, after=after)
        assert_one_message(run, store)
    run()

    assert not storage.list_files("s3://outage/scratch")
    run(tmp_path / "local", None)
    fsspec.filesystem("s3").get("outage/out", str(tmp_path / "fetched"), recursive=True)
    assert data_files(tmp_path / "fetched") == data_files(tmp_path / "local")


@pytest.mark.slow
def test_reading_a_dataset(store, run, tmp_path):
    run(scratch=tmp_path / "scratch")
    for command in (
        lambda: list(ShardReader("s3://outage/out")),
        lambda: export("s3://outage/out", tmp_path / "exported", format="hugectr"),
        lambda: verify("s3://outage/out"),
    ):
        store.down_at(r"GET .*/train/.*parquet")
        assert_one_message(command, store)
    store.down_at(r"GET .*/train/.*parquet", after=1)
    assert_one_message(lambda: verify("s3://outage/out"), store)


@pytest.mark.parametrize("request_", [r"POST .*uploads", r"PUT .*partNumber=2", r"POST .*uploadId"])
def test_an_upload_in_parts(store, request_):
    store.down_at(request_)
    assert_one_message(lambda: synth("s3://outage/log.tsv", rows=70_000), store)
    assert not storage.exists("s3://outage/log.tsv")


@pytest.mark.parametrize("folder", ["d[1]", "d?", "d*"])
def test_a_folder_is_removed_by_its_name_alone(store, folder):
    for name in (f"{folder}/keep", f"{folder}/deep/[k]eep", "d1/keep", "d1/deep/keep", f"{folder}2/keep"):
        storage.write(f"s3://outage/{name}", b"")
    storage.remove_folder(f"s3://outage/{folder}")
    assert set(storage.list_files("s3://outage")) == {"d1/keep", "d1/deep/keep", f"{folder}2/keep"}
