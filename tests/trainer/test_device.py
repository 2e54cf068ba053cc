"""Streams, events and graphs under the stand-in for `torch.cuda`; and that the stand-in can tell."""

import inspect
import sys
import textwrap

import pytest
import torch

from hotset.trainer import RunError, ShardReader, fit
from hotset.trainer import device as devices
from hotset.trainer.device import Link, Transfer
from hotset.trainer.embedding import feed
from hotset.trainer.embedding.staging import Staging
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, assert_equals_plain_pytorch, layer, needs_stand_in, small
from tests.trainer.stand_in import standing_in


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Ten cold rows, so every window shares some with each of the two before it."""
    shape = {"train": 90, "validation": 0, "test": 0, "hot_share": 0.3, "table_rows": (5, 24, 36)}
    return write_dataset(tmp_path_factory.mktemp("crowded"), **shape)


def train_staged(dataset, run, *, hasty, device="cuda"):
    with standing_in(hasty=hasty) as cuda:
        settings = small(device=device, order="mixed", batch_size=7, staging_rows=9, skip=OFF)
        assert_equals_plain_pytorch(dataset, run, settings)
    return cuda


def remove_line(monkeypatch, owner, name, line):
    method = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(method))
    assert source.count(line) == 1
    scope = dict(vars(sys.modules[method.__module__]))
    exec("from __future__ import annotations\n" + source.replace(line, "pass"), scope)
    monkeypatch.setattr(owner, name, scope[name])


@needs_stand_in
@pytest.mark.parametrize("hasty", [None, "main", "side"])
def test_staging_is_right_however_the_streams_run(crowded, tmp_path, hasty):
    train_staged(crowded, tmp_path, hasty=hasty)


@needs_stand_in
@pytest.mark.parametrize(
    ("owner", "name", "line", "hasty"),
    [
        (Transfer, "result", "stream.wait_event(self._done)", "main"),
        (Transfer, "result", "self._done.synchronize()", None),
        (Link, "download", "self._side.wait_stream(torch.cuda.current_stream(self.device))", "side"),
        (Staging, "enter", "stage.records.result()", "main"),
        (Staging, "plan", "self._land()", None),
    ],
)
def test_the_stand_in_catches_a_removed_wait(crowded, tmp_path, monkeypatch, owner, name, line, hasty):
    remove_line(monkeypatch, owner, name, line)
    with pytest.raises((AssertionError, IndexError, RunError), match=r"not close|out of|no longer finite"):
        train_staged(crowded, tmp_path, hasty=hasty)


@needs_stand_in
def test_a_windows_memory_is_not_reused_while_the_device_reads_it(crowded, monkeypatch):
    def dense_values():
        with standing_in():
            embedding = layer(crowded, device="cuda", placement="resident")
            batches = embedding.prefetch(ShardReader(crowded, batch_size=7), window_samples=7)
            return torch.cat([batch.dense.clone() for batch in batches]).cpu()

    assert dense_values().isfinite().all()
    remove_line(monkeypatch, Transfer, "result", "self._tensor.record_stream(stream)")
    assert dense_values().isnan().any()


@needs_stand_in
def test_no_context_is_opened_on_another_gpu(crowded, tmp_path, monkeypatch):
    assert train_staged(crowded, tmp_path / "run", hasty=None, device="cuda:1").contexts == {1}
    monkeypatch.setattr(feed, "adopt", lambda device: None)
    assert train_staged(crowded, tmp_path / "careless", hasty=None, device="cuda:1").contexts == {0, 1}


@needs_stand_in
def test_fused_kernels_follow_a_layer_to_a_gpu_that_is_not_the_current_one(crowded):
    pytest.importorskip("triton")
    with standing_in() as cuda:
        embedding = layer(crowded, device="cuda:1", kernels="fused")
        for batch in embedding.prefetch(ShardReader(crowded)):
            embedding(batch).sum().backward()
            cuda.launches.clear()
            embedding.step()
            assert "_apply" in cuda.launches


@needs_stand_in
def test_a_graph_refuses_to_read_back():
    with standing_in(), pytest.raises(RuntimeError, match="stream is capturing"):
        devices.capture(torch.device("cuda", 0), torch.ones(1, device="cuda").item)


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this torch has only the older setting")
@pytest.mark.parametrize("device", [pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("owner", [torch.backends, torch.backends.cuda.matmul], ids=["all", "matmul"])
def test_a_callers_newer_precision_setting_is_overridden_and_put_back(crowded, tmp_path, device, owner):
    matmul = torch.backends.cuda.matmul
    owner.fp32_precision = "tf32"
    try:
        with devices.selected(devices.choose(device), "fp32"):
            assert (matmul.fp32_precision, torch.get_float32_matmul_precision()) == ("ieee", "highest")
        fit(crowded, tmp_path, small(device=device, skip=OFF))
        assert matmul.fp32_precision == "tf32"
    finally:
        owner.fp32_precision = "none"
    assert (matmul.fp32_precision, torch.get_float32_matmul_precision()) == ("none", "highest")
