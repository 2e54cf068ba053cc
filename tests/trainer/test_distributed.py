import contextlib
import dataclasses
import functools
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from hotset.schemas import Manifest, SettingsError
from hotset.trainer import RunError, ShardReader, Skipper, Skipping, evaluate, fit
from tests.trainer.generated import write_dataset
from tests.trainer.reference import (
    OFF,
    assert_same_to_rounding,
    before_each_step,
    concatenate,
    finished,
    free_port,
    index_of,
    python,
    recording_batches,
    rows_of,
    run_ranks,
    small,
    tensors_of,
    train_plainly,
    weights_of,
)
from tests.trainer.stand_in import standing_in

pytestmark = pytest.mark.slow

RUNS = {
    "resident": (
        "plain",
        {"placement": "resident", "recipe": "paper", "optimizer": "sgd", "skip": OFF, "kernels": "plain"},
    ),
    "staged": ("plain", {"weight_decay": 0.1, "staging_rows": 60, "optimizer": "rowwise-adagrad", "skip": OFF}),
    "skipping": ("plain", {}),
    "freezing": ("plain", {"skip": Skipping(mode="stale-updates")}),
    "lists": (
        "lists",
        {"staging_rows": 150, "order": "mixed", "skip": Skipping(mode="random"), "optimizer": "rowwise-adagrad"},
    ),
    "overflowing": ("short", {"staging_rows": 12, "order": "mixed", "skip": OFF}),
    "tiny": ("tiny", {}),
    "patient": ("lists", {"lr": 0.3, "epochs": 20, "patience": 2}),
}
WORKER = "import sys; from tests.trainer.test_distributed import work; work(*sys.argv[1:])"


def settings_of(name, size, **more):
    return small(batch_size=(12 if name == "lists" else 24) // size, **RUNS[name][1], **more)


def on_gpus(out, real):
    """One GPU is enough, since gloo takes its tensors too. Two take NCCL, in `work`."""
    settings = {"batch_size": 12, "staging_rows": 60, "skip": OFF, "optimizer": "sgd"}
    fit(out / "datasets/short", out / "cpu", small(**settings))
    with contextlib.nullcontext() if real else standing_in():
        fit(out / "datasets/short", out / "gpu", small(**settings, device="cuda:0"))


def work(out, device):
    """One rank's part in every run. It notes the batches that it trains on, and in the last run one rank dies."""
    torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
    out = Path(out)
    rank = torch.distributed.get_rank()
    size = torch.distributed.get_world_size()
    for name, (dataset, _) in RUNS.items():
        settings = settings_of(name, size, device=device, cold_storage=out / "cold" if name == "staged" else None)
        with recording_batches() as batches:
            fit(out / "datasets" / dataset, out / name, settings)
        (out / f"{name}-{rank}.pickle").write_bytes(pickle.dumps(batches))
    if size == 2:
        on_gpus(out, real=torch.cuda.is_available())
    settings = settings_of("skipping", size, device=device)
    with (
        mock.patch("hotset.trainer.embedding.numbering.PIECE_ROWS", 7),
        mock.patch("hotset.trainer.checkpoint.files._FILE_BYTES", 1000),
    ):
        fit(out / "datasets/plain", out / "from-one", dataclasses.replace(settings, epochs=1), resume=True)
        fit(out / "datasets/plain", out / "many-files", settings, warm_start=out / "from-one")
    fit(out / "datasets/plain", out / "one-file", settings, warm_start=out / "from-one")
    steps = itertools.count()
    with before_each_step(lambda batch: os._exit(3) if rank == 1 and next(steps) == 55 else None):
        fit(out / "datasets/plain", out / "killed", settings, checkpoint_seconds=0)


@dataclasses.dataclass
class Runs:
    size: int
    device: str
    out: Path
    endings: list

    def dataset(self, name):
        return self.out / "datasets" / RUNS[name][0]

    def metrics(self, name):
        return json.loads((self.out / name / "metrics.json").read_text())

    def batches(self, name):
        by_rank = [pickle.loads((self.out / f"{name}-{rank}.pickle").read_bytes()) for rank in range(self.size)]
        return [concatenate(step) for step in zip(*by_rank, strict=True)]


RANKS = [pytest.param((2, "cpu"), marks=pytest.mark.gpu), (3, "cpu")]
if torch.cuda.device_count() > 1:
    RANKS.append(pytest.param((2, "cuda"), marks=pytest.mark.gpu))


@pytest.fixture(scope="module", params=RANKS, ids=str)
def runs(request, dataset, short_dataset, list_dataset, tmp_path_factory):
    size, device = request.param
    out = tmp_path_factory.mktemp("ranks")
    shutil.copytree(dataset, out / "datasets/plain")
    shutil.copytree(short_dataset, out / "datasets/short")
    shutil.copytree(list_dataset, out / "datasets/lists")
    write_dataset(out / "datasets/tiny", train=3, validation=1, test=2, seed=2)  # so some ranks have no sample at all
    fit(dataset, out / "from-one", small())
    endings = run_ranks(size, WORKER, out, device)
    assert endings[1][0] == 3, "\n".join(output for _, output in endings)
    return Runs(size, device, out, endings)


@pytest.mark.parametrize("name", ["resident", "staged", "skipping", "lists", "overflowing", "tiny"])
def test_ranks_end_with_the_weights_of_plain_pytorch_on_their_batches(runs, name):
    batches = runs.batches(name)
    manifest = Manifest.load(runs.dataset(name))
    expected = train_plainly(manifest, settings_of(name, runs.size), batches, world_size=runs.size)
    assert_same_to_rounding(weights_of(runs.out / name), expected)

    metrics = runs.metrics(name)
    rows = np.concatenate([batch.rows for batch in batches])
    samples = manifest.splits["train"].samples
    assert len(rows) == len(set(rows)) == metrics["samples_trained"] == samples - metrics["samples_skipped"]
    assert (metrics["samples_skipped"] > 0) == (name in ("skipping", "lists"))
    alone = evaluate(runs.out / name, runs.dataset(name), device="cpu")
    assert metrics["test"]["samples"] == alone["samples"]
    assert metrics["test"]["log_loss"] == pytest.approx(alone["log_loss"], abs=1e-5)


def test_the_gpu_path_ends_as_the_cpus_does(runs):
    if runs.size > 2:
        pytest.skip("two ranks are enough for that")
    assert runs.metrics("gpu")["device"] == "cuda:0"
    assert_same_to_rounding(tensors_of(runs.out / "gpu"), tensors_of(runs.out / "cpu"))


def test_each_cold_row_is_held_once(runs):
    cold_rows = 290
    assert runs.metrics("skipping")["embedding_bytes"]["host"] == -(-cold_rows // runs.size) * 8 * 4


@pytest.mark.parametrize("name", ["skipping", "freezing"])
def test_one_process_on_the_joined_batches_finds_the_same_rows_stale(runs, name, tmp_path, monkeypatch):
    if runs.device == "cuda":
        pytest.skip("rounding can tip a row over the threshold")
    reader = functools.partial(ShardReader, runs.dataset(name), batch_size=24 // runs.size, world_size=runs.size)
    batches = map(concatenate, zip(*(reader(rank=rank) for rank in range(runs.size)), strict=True))
    real_filter = Skipper.filter

    def filter_joined(skipper, stretch, batch_size):
        return real_filter(skipper, [next(batches) for _ in stretch], batch_size=batch_size)

    monkeypatch.setattr(Skipper, "filter", filter_joined)
    one = fit(runs.dataset(name), tmp_path, settings_of(name, 1))["skipping"]
    many = runs.metrics(name)["skipping"]
    assert many["history"][0]["stale_rows"] == one["history"][0]["stale_rows"]
    assert many["history"][0]["threshold"] == pytest.approx(one["history"][0]["threshold"], rel=1e-3)
    if name == "freezing":  # dropped samples leave other batches than one process would refill
        assert many["updates_skipped"] == one["updates_skipped"] > 0
        assert_same_to_rounding(weights_of(runs.out / name), weights_of(tmp_path))


def test_patience_ends_with_the_best_weights(runs):
    patient = runs.metrics("patient")
    assert (patient["best"]["checks_since"], patient["samples_skipped"] > 0) == (2, True)
    assert patient["validation"]["log_loss"] == pytest.approx(patient["best"]["validation_loss"], abs=1e-6)


def test_checkpoints_pass_between_numbers_of_ranks(runs):
    alone = evaluate(runs.out / "from-one", runs.dataset("skipping"), device="cpu")
    assert runs.metrics("from-one")["world_size"] == runs.size
    assert runs.metrics("from-one")["test"]["log_loss"] == pytest.approx(alone["log_loss"], abs=1e-6)

    assert len(index_of(runs.out / "many-files")["files"]) > 2 * runs.size
    whole = rows_of(tensors_of(runs.out / "many-files"), 2)
    assert_same_to_rounding(whole, tensors_of(runs.out / "one-file")["rows/2/0"])
    more = fit(runs.dataset("skipping"), runs.out / "many-files", small(epochs=2), resume=True)
    assert more["samples_trained"] + more["samples_skipped"] == 4000


def test_when_a_rank_dies_the_others_exit_and_the_run_resumes(runs):
    dataset = runs.dataset("skipping")
    killed = runs.out / "killed"
    for code, output in runs.endings[::2]:
        assert code != 0
        assert runs.device == "cuda" or "RunError: The other ranks cannot be reached" in output
    assert 0 < index_of(killed)["position"]["step"] < 70
    if runs.size > 2:
        return
    with pytest.raises(RunError, match="world size of 2, not 1"):
        fit(dataset, killed, small(batch_size=12), resume=True)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    torchrun += ["--local-addr", "127.0.0.1", "--master-port", free_port()]
    options = "--model small --embedding-dim 4 --batch-size 12 --order interleaved --precision fp32 --resume"
    command = ["-m", "hotset.trainer", "fit", dataset, "--out", killed, *options.split(), "--device", runs.device]
    code, output = finished(python(*torchrun, *command))
    assert (code, output.count("Trained on")) == (0, 1), output
    if runs.device == "cpu":
        torch.testing.assert_close(tensors_of(killed), tensors_of(runs.out / "skipping"), rtol=0, atol=0)


def test_placements_that_update_on_the_host_run_alone(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SettingsError, match="fae runs in one process"):
        fit(dataset, tmp_path, small(placement="fae"))
