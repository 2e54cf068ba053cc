"""Streams, events and graphs under the stand-in for `torch.cuda`; and that the stand-in can tell."""

import pytest
import torch

from hotset.trainer import RunError, ShardReader, Skipper, Skipping, fit
from hotset.trainer import device as devices
from hotset.trainer.streams import Branches, Graph
from tests.trainer.generated import write_dataset
from tests.trainer.reference import OFF, assert_equals_plain_pytorch, layer, needs_stand_in, on_a_gpu, small
from tests.trainer.stand_in import standing_in


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Ten cold rows, so every window shares some with each of the two before it."""
    shape = {"train": 90, "validation": 0, "test": 0, "hot_share": 0.3, "table_rows": (5, 24, 36)}
    return write_dataset(tmp_path_factory.mktemp("crowded"), **shape)


def train_staged(dataset, run, *, hasty=None, ignoring=None, **options):
    with standing_in(hasty=hasty, ignoring=ignoring) as cuda:
        settings = small(
            **{"device": "cuda", "order": "mixed", "batch_size": 7, "staging_rows": 9, **options}, skip=OFF
        )
        assert_equals_plain_pytorch(dataset, run, settings)
    return cuda


@needs_stand_in
@pytest.mark.parametrize("hasty", [None, "main", "side"])
def test_staging_is_right_however_the_streams_run(crowded, tmp_path, hasty):
    train_staged(crowded, tmp_path, hasty=hasty)


@needs_stand_in
@pytest.mark.slow
@pytest.mark.parametrize(("hasty", "options"), [("side", {}), (None, {"staging_rows": 1})], ids=["graph", "eager"])
def test_and_so_are_the_branches_of_a_fused_step(tmp_path, hasty, options):
    pytest.importorskip("triton")
    dataset = write_dataset(tmp_path / "dataset", train=20, validation=0, test=0, hot_share=0.3)
    train_staged(dataset, tmp_path / "run", hasty=hasty, kernels="fused", **options)


@needs_stand_in
@pytest.mark.parametrize(
    ("wait", "hasty"), [("Stream.wait_event", "main"), ("Event.synchronize", None), ("Stream.wait_stream", "side")]
)
def test_the_stand_in_notices_a_wait_that_is_left_out(crowded, tmp_path, wait, hasty):
    with pytest.raises((AssertionError, IndexError, RunError), match=r"not close|out of|no longer finite"):
        train_staged(crowded, tmp_path, hasty=hasty, ignoring=wait)


@needs_stand_in
@pytest.mark.parametrize("ignoring", [None, "Tensor.record_stream"])
def test_a_windows_memory_is_not_reused_while_the_device_reads_it(crowded, ignoring):
    with standing_in(ignoring=ignoring):
        embedding = layer(crowded, device="cuda", placement="resident")
        batches = embedding.prefetch(ShardReader(crowded, batch_size=7), window_samples=7)
        dense = torch.cat([batch.dense.clone() for batch in batches]).cpu()
    assert dense.isnan().any() == bool(ignoring)


@needs_stand_in
def test_no_context_is_opened_on_another_gpu(crowded, tmp_path, monkeypatch):
    assert train_staged(crowded, tmp_path / "run", device="cuda:1").contexts == {1}
    monkeypatch.setattr("hotset.trainer.embedding.feed.set_for_thread", lambda device: None)
    assert train_staged(crowded, tmp_path / "careless", device="cuda:1").contexts == {0, 1}


@needs_stand_in
@pytest.mark.parametrize("prefetching", [False, True])
def test_the_layers_step_does_not_wait_for_the_device(crowded, prefetching):
    with standing_in() as cuda:
        embedding = layer(crowded, device="cuda", placement="staged" if prefetching else "resident")
        Skipper(embedding, Skipping(mode="stale-updates"))
        reader = ShardReader(crowded, batch_size=7)
        for batch in embedding.prefetch(reader) if prefetching else reader:
            done = cuda.current_stream().done
            embedding(batch).sum().backward()
            embedding.clip_grad_norm_(1.0)
            embedding.step()
            assert cuda.current_stream().done == done < cuda.current_stream().issued


@on_a_gpu
def test_and_still_tells_of_a_step_that_it_left_out(crowded, device):
    embedding = layer(crowded, device=device)
    (batch,) = ShardReader(crowded, order="mixed")

    def step_twice():
        for factor in (torch.inf, 0):
            (embedding(batch).sum() * factor).backward()
            embedding.step()
            torch.cuda.synchronize()

    with pytest.warns(UserWarning, match="not finite"):
        step_twice()
    torch.testing.assert_close(embedding.state_dict(), layer(crowded).state_dict(), rtol=0, atol=0)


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
def test_a_graph_refuses_a_read_back_an_unjoined_branch_and_memory_that_a_branch_still_reads():
    def unjoined(values):
        with branches.fork():
            values.add_(1)

    def reusing(values):
        doubled = 2 * values
        with branches.fork():
            values.add_(doubled)
        del doubled
        values.new_ones(1)
        branches.join()

    for work, message in ((torch.Tensor.item, "is capturing"), (unjoined, "unjoined work"), (reusing, "reuses memory")):
        with standing_in():
            branches = Branches(torch.device("cuda", 0))
            with pytest.raises(RuntimeError, match=message):
                Graph(work, [torch.ones(1, device="cuda")], [0])


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this torch has only the older setting")
@on_a_gpu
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
