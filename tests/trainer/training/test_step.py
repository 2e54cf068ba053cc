import dataclasses
import gc
import shutil
import weakref

import pytest
import torch

from hotset.schemas import Manifest
from hotset.trainer import RunError, Settings, ShardReader, fit
from hotset.trainer.embedding.ranks import Ranks
from hotset.trainer.training.journal import Journal
from hotset.trainer.training.state import TrainingState
from hotset.trainer.training.step import Step
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    PLACEMENTS,
    assert_equals_plain_pytorch,
    finished,
    needs_gpu,
    needs_stand_in,
    python,
    small,
)
from tests.trainer.stand_in import standing_in


def state_of(dataset, settings):
    reader = ShardReader(dataset, batch_size=settings.batch_size, order="mixed")
    device = torch.device("cpu") if settings.device == "cpu" else torch.device("cuda", 0)
    return TrainingState(dataset, reader, settings.resolved(), device, Ranks(), Journal(None, progress=False))


@pytest.fixture(scope="module")
def kaggle_columns(tmp_path_factory):
    shape = {"table_rows": [50] * 26, "hot_rows": [10] * 26, "dense_columns": 13}
    return write_dataset(tmp_path_factory.mktemp("columns"), train=4096, **shape)


@needs_stand_in
@pytest.mark.slow
def test_the_kaggle_step_has_at_most_50_launches(kaggle_columns):
    """Each of torch's operations counts as one, and each Triton kernel. None of them needs to run for that."""
    pytest.importorskip("triton")
    launches = {}
    for kernels in ("fused", "plain"):
        with standing_in() as cuda:
            state = state_of(kaggle_columns, Settings(device="cuda", batch_size=2, kernels=kernels))
            batches = state.embedding.prefetch([next(iter(state.reader))])
            batch = next(batches)
            cuda.launches.clear()
            state.step(batch)
            launches[kernels] = len(cuda.launches)
            batches.close()
    assert launches["fused"] <= 50 < launches["plain"]


@pytest.mark.parametrize("kernels", [pytest.param("fused", marks=needs_gpu)])
def test_and_so_the_profiler_finds_on_a_gpu(kaggle_columns, kernels):
    state = state_of(kaggle_columns, Settings(device="cuda", kernels=kernels))
    batches = state.embedding.prefetch([next(iter(state.reader))])
    batch = next(batches)
    torch.cuda.synchronize()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        state.step(batch)
        torch.cuda.synchronize()
    batches.close()
    launches = [event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    assert 20 < len(launches) <= 50, launches


def test_a_captured_step_follows_the_learning_rate(short_dataset, device):
    state = state_of(short_dataset, small(device=device, skip=OFF, batch_size=150))

    def moved(lr):
        state.embedding.lr = lr
        modules = torch.nn.ModuleList([state.model, state.embedding])
        before = {name: tensor.to("cpu", copy=True) for name, tensor in modules.state_dict().items()}
        for batch in state.embedding.prefetch(state.reader):
            state.step(batch)
        return {name for name, tensor in modules.state_dict().items() if not tensor.cpu().equal(before[name])}

    assert moved(0.0) == {"1.C1.squares", "1.C2.squares", "1.C3.squares"}
    assert {"0.top.0.weight", "1.C3.weight"} < moved(0.1)


@pytest.mark.parametrize("placement", PLACEMENTS)
def test_tables_and_step_are_freed_without_the_garbage_collector(short_dataset, tmp_path, monkeypatch, placement):
    held = []
    build = Step.__init__

    def build_and_hold(step, learner, tables, *others):
        held.extend(map(weakref.ref, (step, learner, tables, tables.on_device.records)))
        build(step, learner, tables, *others)

    monkeypatch.setattr(Step, "__init__", build_and_hold)
    fit(short_dataset, tmp_path / "first", small(placement=placement))  # compiling leaves cycles that hold frames
    held.clear()
    gc.disable()
    try:
        fit(short_dataset, tmp_path / "second", small(placement=placement))
        assert [reference() for reference in held] == [None] * 4
    finally:
        gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize("kernels", ["fused", "plain"])
def test_a_compiled_step_equals_plain_pytorch(short_dataset, tmp_path, kernels):
    before = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert_equals_plain_pytorch(short_dataset, tmp_path, small(compile=True, kernels=kernels, skip=OFF))
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > before


@pytest.mark.slow
def test_compile_without_a_compiler_gets_one_line(short_dataset, tmp_path):
    command = ["-m", "hotset.trainer", "fit", short_dataset, "--out", tmp_path, "--device", "cpu", "--compile"]
    code, output = finished(
        python(*command, CXX=str(tmp_path / "none"), TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "cache"))
    )
    assert (code, output.count("\n")) == (1, 2), "what the run needs, and the error: " + output
    assert "It needs a C++ compiler" in output


def test_running_out_of_memory_is_no_lost_rank(short_dataset, tmp_path, monkeypatch):
    def exhausted(*tensors):
        torch.empty(1 << 60, dtype=torch.uint8)

    monkeypatch.setattr(torch.distributed, "all_gather", exhausted)
    monkeypatch.setattr(Step, "__call__", lambda step, batch: Ranks().exchange(*torch.zeros(2, 1)))
    with pytest.raises(RunError, match=r"ran out of memory\. Lower --batch-size"):
        fit(short_dataset, tmp_path, small())


def test_two_id_columns_can_share_a_table(short_dataset, tmp_path):
    copy = shutil.copytree(short_dataset, tmp_path / "dataset")
    manifest = Manifest.load(copy)
    columns = tuple(dataclasses.replace(c, table="C3") if c.name == "C2" else c for c in manifest.columns)
    tables = (manifest.tables[2], manifest.tables[0])
    dataclasses.replace(manifest, requires=("shared_tables",), columns=columns, tables=tables).save(copy)
    assert_equals_plain_pytorch(copy, tmp_path / "run", small(skip=OFF, staging_rows=48))
