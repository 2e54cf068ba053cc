import json
import socket

import pytest
import torch

from hotset.schemas import Manifest, SettingsError
from hotset.trainer import RunError, ShardReader, fit
from hotset.trainer.reader.batch import concatenate
from hotset.trainer.reader.window import Window, join
from hotset.trainer.training import checkpoint
from hotset.trainer.training.ranks import Ranks
from tests.trainer.reference import (
    assert_same_to_rounding,
    finished,
    python,
    small,
    tensors_of,
    train_plainly,
    weights_of,
)

WORKER = """
import os, sys
import torch
from hotset.trainer import fit
from hotset.trainer.training.step import Step
from tests.trainer.reference import OFF, small

dataset, with_lists, out, device = sys.argv[1:]
torch.distributed.init_process_group("gloo" if device == "cpu" else "nccl")
fit(dataset, f"{out}/resident", small(placement="resident", batch_size=12, skip=OFF, device=device))
fit(dataset, f"{out}/staged", small(batch_size=12, staging_rows=48, skip=OFF, device=device))
fit(dataset, f"{out}/skipping", small(batch_size=12, device=device))
fit(with_lists, f"{out}/lists", small(batch_size=12, staging_rows=100, skip=OFF, device=device))
fit(with_lists, f"{out}/patient", small(batch_size=12, lr=0.3, epochs=20, patience=2, device=device))

real, steps, doomed = Step.__call__, iter(range(55)), os.environ["RANK"] == "1"
Step.__call__ = lambda *a: os._exit(3) if next(steps, None) is None and doomed else real(*a)
fit(dataset, f"{out}/killed", small(batch_size=12, device=device), checkpoint_seconds=0)
"""
two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are not two GPUs")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def pooled(dataset):
    readers = [ShardReader(dataset, batch_size=12, rank=rank, world_size=2) for rank in range(2)]
    return map(concatenate, zip(*readers, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, two_gpus])])
def test_two_processes_equal_one_and_resume_after_one_dies(dataset, list_dataset, tmp_path, monkeypatch, device):
    # Started by hand, since torchrun would end the survivor whether or not it hangs.
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    ranks = [
        python("-c", WORKER, dataset, list_dataset, tmp_path, device, RANK=r, LOCAL_RANK=r, **meeting) for r in "01"
    ]
    (code, output), (other_code, _) = map(finished, ranks)
    assert (code != 0, other_code) == (True, 3), output
    assert device == "cuda" or "RunError: The other ranks cannot be reached" in output
    assert 0 < checkpoint.read_index(tmp_path / "killed").position.step < 70

    expected = train_plainly(Manifest.load(dataset), small(batch_size=12), pooled(dataset), world_size=2)
    for placement in ("resident", "staged"):
        assert_same_to_rounding(weights_of(tmp_path / placement), expected)

    expected = train_plainly(Manifest.load(list_dataset), small(batch_size=12), pooled(list_dataset), world_size=2)
    assert_same_to_rounding(weights_of(tmp_path / "lists"), expected)
    patient = json.loads((tmp_path / "patient/metrics.json").read_text())
    assert (patient["best"]["checks_since"], patient["samples_skipped"] > 0) == (2, True)
    assert patient["validation"]["log_loss"] == pytest.approx(patient["best"]["validation_loss"], abs=1e-6)

    with pytest.raises(RunError, match="world size of 2, not 1"):
        fit(dataset, tmp_path / "killed", small(batch_size=12), resume=True)
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    torchrun += ["--local-addr", "127.0.0.1", "--master-port", free_port()]
    options = "--model small --embedding-dim 4 --batch-size 12 --order interleaved --precision fp32 --resume"
    options += f" --device {device}"
    command = ["-m", "hotset.trainer", "fit", dataset, "--out", tmp_path / "killed", *options.split()]
    code, output = finished(python(*torchrun, *command))
    assert (code, output.count("Trained on")) == (0, 1), output
    if device == "cuda":
        return  # rounding can tip a row over the threshold
    torch.testing.assert_close(tensors_of(tmp_path / "killed"), tensors_of(tmp_path / "skipping"), rtol=0, atol=0)

    # One process, fed the two ranks' batches, skips the same samples and reports the same metrics.
    batches = pooled(dataset)
    monkeypatch.setattr(Ranks, "pool", lambda self, ours: join([Window.of(next(batches)) for _ in range(len(ours))]))
    one, two = (
        fit(dataset, tmp_path / "one", small()),
        json.loads((tmp_path / "killed/metrics.json").read_text()),
    )
    assert_same_to_rounding(weights_of(tmp_path / "killed"), weights_of(tmp_path / "one"))
    assert (two["world_size"], two["test"]["samples"]) == (2, 300)
    assert two["samples_skipped"] == one["samples_skipped"] == 2000 - two["samples_trained"] > 0
    assert two["test"]["log_loss"] == pytest.approx(one["test"]["log_loss"], abs=1e-5)


def test_placements_that_update_on_the_host_run_alone(dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(SettingsError, match="fae runs in one process"):
        fit(dataset, tmp_path, small(placement="fae"))
