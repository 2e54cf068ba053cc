"""Each placement from Parquet to updated weights, against the textbook model, on generated shards.

    python -m tests.benchmarks.train [--samples N] [--batch-size 1024 --batch-size 8192] [--device cuda]

The tables have Kaggle's sizes and a 256 MiB hot set, and need 5 GB of host memory; --scale shrinks both.
"Feed" is all that `staged` does but the step: the most that this host could give a device.
"""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Annotated
from unittest import mock

import torch
import typer
from torch import nn

from hotset.trainer import Settings, ShardReader, Skipping, fit
from hotset.trainer import device as devices
from hotset.trainer.models import dlrm as model
from hotset.trainer.settings import learning_rate
from hotset.trainer.training.state import Run
from hotset.trainer.training.step import Step
from tests.trainer.generated import write_kaggle_like

WARM_UP_STEPS, TEXTBOOK_STEPS = 5, 100


def textbook(dataset, settings):
    """An eager, sparse EmbeddingBag on the host for each table, and the MLPs on the device."""
    reader, device = (
        ShardReader(dataset, batch_size=settings.batch_size, order="mixed"),
        devices.choose(settings.device),
    )
    bags = nn.ModuleList(
        nn.EmbeddingBag(table.num_embeddings, settings.shape.dim, mode="sum", sparse=True)
        for table in reader.manifest.tables
    )
    for bag in bags:
        nn.init.uniform_(bag.weight, -(bag.num_embeddings**-0.5), bag.num_embeddings**-0.5)
    dlrm = model.build(reader.manifest, settings).to(device)
    kind = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}[settings.optimizer]
    optimizer = kind([{"params": m.parameters()} for m in (bags, dlrm)], lr=learning_rate(settings.optimizer, None))
    with devices.selected(device, settings.precision), torch.sparse.check_sparse_tensor_invariants(False):
        for step, batch in enumerate(itertools.islice(reader, WARM_UP_STEPS + TEXTBOOK_STEPS)):
            if step <= WARM_UP_STEPS:
                devices.finish(device)
                start, samples = time.perf_counter(), 0
            ids = torch.from_numpy(batch.ids.T.copy()).long()
            vectors = torch.stack([bag(ids[t, :, None]) for t, bag in enumerate(bags)], dim=1)
            logits = dlrm(torch.from_numpy(batch.dense).to(device), vectors.to(device))
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(batch.labels).to(device)).backward()
            optimizer.step()
            samples += len(batch)
        devices.finish(device)
    return samples / (time.perf_counter() - start)


def trained(dataset, settings):
    """Checkpoints are outside the rate, so none is written."""
    with tempfile.TemporaryDirectory() as run, mock.patch.object(Run, "save"):
        return fit(dataset, run, settings)


def feed(dataset, settings):
    def no_step(self, batch):
        """Not a mock, which would keep every batch."""

    with mock.patch.object(Step, "__call__", no_step):
        return trained(dataset, settings)


def main(
    samples: Annotated[int | None, typer.Option(show_default="20M on a GPU, 0.5M on the CPU")] = None,
    batch_size: Annotated[list[int] | None, typer.Option(show_default="1024")] = None,
    device: str = "auto",
    model: str = "kaggle",
    optimizer: str = "adagrad",
    precision: str = "tf32",
    compile: bool = False,
    scale: float = 1.0,
    feed_samples: int = 10_000_000,
):
    samples = samples or (20_000_000 if devices.choose(device).type == "cuda" else 500_000)
    shared = {
        "device": device,
        "model": model,
        "optimizer": optimizer,
        "precision": precision,
        "compile": compile,
    }
    off = Skipping(mode="off")
    with tempfile.TemporaryDirectory() as scratch:
        datasets = {n: write_kaggle_like(Path(scratch) / str(n), n, scale=scale) for n in {samples, feed_samples}}
        tiny = write_kaggle_like(Path(scratch) / "tiny", 5000, scale=0.01)
        for mode in ("off", "stale"):  # compiles the host's kernels
            trained(tiny, Settings(batch_size=32, model="small", device=device, skip=Skipping(mode=mode)))
        print("| Batch | Program | Samples/s | Rows on the device, MiB | Peak on the GPU, MiB | Moved, MiB |")
        print("|--:|---|--:|--:|--:|--:|")
        for size in batch_size or [1024]:
            rate = textbook(datasets[samples], Settings(batch_size=size, **shared))
            print(f"| {size:,} | textbook | {rate:,.0f} | 0 | | |")
            programs = [
                (p, trained, samples, {"placement": p, "skip": off}) for p in ("hybrid", "fae", "staged", "resident")
            ]
            programs += [("feed", feed, feed_samples, {"skip": off})]
            programs += [("feed, skipping at random", feed, feed_samples, {"skip": Skipping(mode="random")})]
            for name, program, count, options in programs:
                metrics = program(datasets[count], Settings(batch_size=size, **shared, **options))
                sizes = (
                    metrics["embedding_bytes"]["device"],
                    metrics["peak_device_bytes"],
                    sum(metrics["bytes_moved"].values()),
                )
                cells = " | ".join("" if n is None else f"{n / 2**20:,.0f}" for n in sizes)
                print(f"| {size:,} | {name} | {metrics['samples_per_second']:,.0f} | {cells} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
